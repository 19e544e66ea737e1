/**
 * The HTML that a page's own Markdown renderer returns, to DOM nodes that obey the built-in renderer's rules:
 * nothing is active, and nothing is loaded. Only the elements of Markdown are copied; any other leaves its text.
 */

import { h, link } from "./dom.js";
import { headingTag } from "./markdown.js";
import { parseHtml } from "./template.js";

const MAX_DEPTH = 100;
const ELEMENTS = new Set(
  `b blockquote br code dd del div dl dt em hr i ins kbd li mark ol p pre s strong sub sup table tbody td tfoot th
  thead tr u ul`.split(/\s+/),
);
// A form's fields shadow its own properties by their names, so it cannot be read safely.
const DROPPED = "script, style, form";

function copy(source, depth) {
  if (source instanceof Text) return source.data;
  if (!(source instanceof Element)) return null;
  if (depth > MAX_DEPTH) return source.textContent;
  const tag = source.localName;
  const read = (name) => source.getAttribute(name);
  const children = Array.from(source.childNodes, (child) => copy(child, depth + 1));
  if (tag === "a") return link(read("href"), children);
  if (tag === "img") return link(read("src"), read("alt") || read("src"));
  if (/^h[1-6]$/.test(tag)) return h(headingTag(Number(tag[1])), null, children);
  if (!ELEMENTS.has(tag)) return children;
  // `parseHtml` renames the attribute `style`.
  const [side] = (read("mekik-style") ?? read("align"))?.match(/center|right/) ?? [];
  const style = side ? { "text-align": side === "right" ? "end" : side } : {};
  const element = h(tag, { style, start: read("start") }, children);
  return tag === "table" ? h("div.scroll", null, element) : element;
}

export function fromHtml(markup) {
  const parsed = parseHtml(markup);
  for (const element of parsed.querySelectorAll(DROPPED)) Element.prototype.remove.call(element);
  return Array.from(parsed.childNodes, (child) => copy(child, 0));
}
