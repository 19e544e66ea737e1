/** Draws streamed text. It waits a moment before each drawing, so that one drawing shows several deltas. */

import { h } from "./dom.js";

const PAINT_MS = 30;

export class Bubbles {
  #registry;
  #unpainted = new Map();
  /** The text of each bubble whose stream has not ended. It may break off in the middle of its markup. */
  #growing = new Map();

  constructor(registry) {
    this.#registry = registry;
  }

  grow(item, words) {
    this.#growing.set(item, words);
    this.#paintSoon(item, { words, unfinished: true });
  }

  /** The stream came to its end or to a pause, so its text is whole. */
  finish() {
    for (const [item, words] of this.#growing) this.#paintSoon(item, { words, unfinished: false });
    this.#growing.clear();
  }

  /** The stream was cut off, so its text stays unfinished. */
  cut() {
    this.#growing.clear();
  }

  paint() {
    for (const [item, { words, unfinished }] of this.#unpainted) {
      item.replaceChildren(h("div.bubble", null, this.#registry.markdown(words, { unfinished })));
    }
    this.#unpainted.clear();
  }

  #paintSoon(item, content) {
    if (!this.#unpainted.size) setTimeout(() => this.paint(), PAINT_MS);
    this.#unpainted.set(item, content);
  }
}
