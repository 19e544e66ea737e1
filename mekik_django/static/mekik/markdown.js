/**
 * Markdown, as models write it, to DOM nodes. No HTML is parsed, so HTML in the source shows as text. An image
 * becomes a link: loading a URL that a model chose could leak the conversation to its host.
 */

import { h, link } from "./dom.js";
import { flattened, readBlocks } from "./markdown-blocks.js";
import { Inline, referenceKey } from "./markdown-inline.js";

const RIGHT_TO_LEFT = /^[\p{sc=Hebrew}\p{sc=Arabic}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;

/** The page's own headings come first, so a reply's start at `h3`. */
export const headingTag = (level) => `h${Math.min(level + 2, 6)}`;

class Drawing {
  #references = new Map();
  #definitions = [];

  constructor(blocks) {
    for (const { type, label, url } of flattened(blocks).reverse()) {
      if (type === "footnote") this.#references.set(`^${label}`, {});
      if (type === "definition") this.#references.set(referenceKey(label), { url, anchor: link(url) });
    }
    this.element = h("div.markdown", null, this.#all(blocks));
    // A link's definition that no link uses is shown, since a model means it as a line in a list of sources.
    for (const [{ label, url, text }, element] of this.#definitions) {
      const reference = this.#references.get(referenceKey(label));
      if (reference.isUsed && reference.url === url) element.remove();
      else element.replaceWith(h("p", null, new Inline(text).nodes));
    }
  }

  #all(blocks) {
    return blocks.map((block) => this[block.type](block));
  }

  #inline(text) {
    return new Inline(text, this.#references).nodes;
  }

  paragraph({ text }) {
    return h("p", null, this.#inline(text));
  }

  heading({ level, text }) {
    return h(headingTag(level), null, this.#inline(text));
  }

  code({ text }) {
    return h("pre", null, h("code", null, text));
  }

  formula({ text }) {
    return h("pre.formula", null, text);
  }

  rule() {
    return h("hr");
  }

  quote({ blocks }) {
    return h("blockquote", null, this.#all(blocks));
  }

  footnote({ label, text }) {
    return h("p.muted", null, `[${label}]`, this.#inline(text));
  }

  definition(block) {
    this.#definitions.push([block, h("p")]);
    return this.#definitions.at(-1)[1];
  }

  list({ ordered, items }) {
    const item = ({ number, checked, blocks }, at) => {
      // The browser counts items whose numbers repeat ("1. 1. 1.") or rise by one. Any other is shown as written.
      const isCounted = !at || !ordered || [0, 1].includes(number - items[at - 1].number);
      const box = checked !== undefined && h("span.box", null, checked ? "☑" : "☐");
      return h(box ? "li.task" : "li", { value: isCounted ? null : number }, box, this.#all(blocks));
    };
    return h(ordered ? "ol" : "ul", { start: items[0].number }, items.map(item));
  }

  table({ align, rows: [head, ...rows] }) {
    const cell = (tag) => (text, at) => h(tag, { style: { "text-align": align[at] ?? "start" } }, this.#inline(text));
    const row = (tag) => (cells) => h("tr", null, cells.map(cell(tag)));
    const body = h("tbody", null, rows.map(row("td")));
    return h("div.scroll", null, h("table", null, h("thead", null, row("th")(head)), body));
  }
}

function prose(node) {
  if (node instanceof Text) return node.data;
  return node.matches?.("pre, code, .formula") ? "" : Array.from(node.childNodes, prose).join(" ");
}

/** Unlike `dir="auto"`, this is not misled by a Hebrew sentence that starts with an order's id or a brand. */
function directionOf(node) {
  const words = prose(node)
    .replace(/https?:\S+/g, "")
    .match(/\p{L}[\p{L}\p{M}]*/gu);
  if (!words) return null;
  const rightToLeft = words.filter((word) => RIGHT_TO_LEFT.test(word));
  return RIGHT_TO_LEFT.test(words[0]) || rightToLeft.length * 2 >= words.length ? "rtl" : "ltr";
}

/** A whole list or table has one direction. A block with no words follows the message. */
export function setDirections(message) {
  for (const element of [message, ...message.children]) {
    const direction = directionOf(element);
    if (direction) element.dir = direction;
  }
  return message;
}

export const markdown = (source) => setDirections(new Drawing(readBlocks(source)).element);
