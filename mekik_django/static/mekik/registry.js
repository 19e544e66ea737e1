/** Finds the renderer for a name: the page's own first, then the built-in ones, then the server's. */

import { CARDS, facts } from "./cards.js";
import { h, isObject, list, t, text } from "./dom.js";
import { GENUI } from "./genui.js";
import { markdown, setDirections } from "./markdown.js";
import { fromHtml } from "./markdown-html.js";
import { finished } from "./markdown-unfinished.js";
import { MESSAGES } from "./messages.js";
import { compile } from "./template.js";

const BUILT_IN = {
  component: new Map(Object.entries({ ...GENUI, ...CARDS })),
  message: new Map(Object.entries(MESSAGES)),
};

const plain = (name, props) => h("div.card.unknown", null, h("p.muted", null, text(name)), facts(props));

export class Registry {
  #page = { component: new Map(), message: new Map() };
  #server = new Map();
  #pageMarkdown = null;
  /** The text behind each element of Markdown, for a renderer that is registered later. */
  #sources = new WeakMap();

  /** `kind` is "component" or "message". */
  register(kind, name, render) {
    if (typeof render !== "function") throw new TypeError(`The renderer of ${name} must be a function.`);
    this.#page[kind].set(name, render);
  }

  registerMarkdown(render) {
    if (typeof render !== "function") throw new TypeError("The renderer of Markdown must be a function.");
    this.#pageMarkdown = render;
  }

  /** With `unfinished`, the text is still growing or was cut off, so it may end in the middle of its markup. */
  markdown(given, { unfinished = false } = {}) {
    const source = unfinished ? finished(given) : given;
    const element = this.#drawnByPage(source) ?? markdown(source);
    this.#sources.set(element, source);
    return element;
  }

  redrawMarkdown(root) {
    for (const element of root.querySelectorAll(".markdown")) {
      if (this.#sources.has(element)) element.replaceWith(this.markdown(this.#sources.get(element)));
    }
  }

  #drawnByPage(source) {
    if (!this.#pageMarkdown) return null;
    try {
      const result = this.#pageMarkdown(source);
      if (typeof result !== "string" && !(result instanceof Node))
        throw new TypeError("It must return HTML or a node.");
      return setDirections(h("div.markdown.custom", null, result instanceof Node ? result : fromHtml(result)));
    } catch (error) {
      console.error("mekik: the page's renderer of Markdown failed, so the built-in one is used", error);
      return null;
    }
  }

  define(definitions) {
    this.#server = new Map(list(definitions).map((definition) => [definition.name, compile(definition)]));
  }

  find(kind, name) {
    return this.#page[kind].get(name) ?? BUILT_IN[kind].get(name) ?? this.#server.get(name);
  }

  /** Always gives a node: one renderer's failure must not cost the rest of the conversation. */
  render(kind, name, given, actions) {
    const context = { ...actions, markdown: (source) => this.markdown(text(source)) };
    const props = isObject(given) ? given : {};
    try {
      return h("div.rendered", { "data-name": name }, this.find(kind, name)?.(props, context) ?? plain(name, props));
    } catch (error) {
      console.error(`mekik: ${name} could not be rendered`, error);
      return h("p.note", null, t("This part of the message could not be shown."));
    }
  }
}
