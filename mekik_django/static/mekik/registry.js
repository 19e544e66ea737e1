/** Finds the renderer for a name: the page's own first, then the built-in ones, then the server's. */

import { CARDS, facts } from "./cards.js";
import { h, isObject, list, t, text } from "./dom.js";
import { GENUI } from "./genui.js";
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

  /** `kind` is "component" or "message". */
  register(kind, name, render) {
    if (typeof render !== "function") throw new TypeError(`The renderer of ${name} must be a function.`);
    this.#page[kind].set(name, render);
  }

  define(definitions) {
    this.#server = new Map(list(definitions).map((definition) => [definition.name, compile(definition)]));
  }

  find(kind, name) {
    return this.#page[kind].get(name) ?? BUILT_IN[kind].get(name) ?? this.#server.get(name);
  }

  /** Always gives a node: one renderer's failure must not cost the rest of the conversation. */
  render(kind, name, given, context) {
    const props = isObject(given) ? given : {};
    try {
      return h("div.rendered", { "data-name": name }, this.find(kind, name)?.(props, context) ?? plain(name, props));
    } catch (error) {
      console.error(`mekik: ${name} could not be rendered`, error);
      return h("p.note", null, t("This part of the message could not be shown."));
    }
  }
}
