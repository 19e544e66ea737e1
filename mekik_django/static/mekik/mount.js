/** One component or rich message in the transcript, and what the server has accepted from it. */

import { optional } from "./dom.js";

export class Mount {
  #item;
  #render;
  /** What is on screen: `{kind, name, props, streamId, seq, author}`. */
  #shown = null;
  /** `{eventType, value}` of the last event that the server accepted from what is on screen. */
  #accepted = null;
  /**
   * The signature of each version that it has had in this turn. A node that runs again makes a new pass (see turn.js),
   * and `#position` says how many of these the present pass has repeated.
   */
  #versions = [];
  #pass = null;
  #position = 0;
  #heldBack = null;

  /** `render(shown)` gives the node. */
  constructor(item, render) {
    this.#item = item;
    this.#render = render;
  }

  get name() {
    return this.#shown.name;
  }

  /** Show a new version. One that only repeats an earlier `pass` is held back, so that nothing plays twice. */
  show(version, pass = this.#pass) {
    if (pass !== this.#pass) this.#position = 0;
    this.#pass = pass;
    const signature = signatureOf(version);
    const repeated = this.#versions.indexOf(signature, this.#position);
    if (repeated >= 0) {
      this.#position = repeated + 1;
      this.#heldBack = this.#position < this.#versions.length ? version : null;
      return false;
    }
    this.#versions.splice(this.#position++, Infinity, signature);
    this.#replace(version);
    return true;
  }

  /** The pass is over. If its last version was held back as a repeat, that version is the final one, so show it now. */
  settle() {
    if (!this.#heldBack) return;
    this.#versions.length = this.#position;
    this.#replace(this.#heldBack);
  }

  draw() {
    const hadFocus = this.#item.matches(":focus-within");
    const byline = this.#shown.author ? [optional("p.author", this.#shown.author)] : [];
    this.#item.replaceChildren(...byline, this.#render(this.#shown));
    if (this.#accepted) this.#tell("mekik-accepted", this.#accepted.value);
    if (hadFocus) Object.assign(this.#item, { tabIndex: -1 }).focus({ preventScroll: true });
  }

  /** The server accepted an event. It is ignored unless `seq` shows that it came from the version on screen. */
  accept(eventType, { seq, value }) {
    if (seq !== this.#shown.seq) return;
    this.#accepted = { eventType, value };
    this.#tell("mekik-accepted", value);
  }

  /** A pause waits for this event, so a form that has sent it may do so again. */
  askAgain(eventType) {
    if (eventType && this.#accepted?.eventType === eventType) this.#tell("mekik-asked-again");
  }

  #replace(version) {
    if (this.#shown && signatureOf(this.#shown) === signatureOf(version)) version = { ...version, seq: this.#shown.seq };
    else this.#accepted = null;
    this.#shown = version;
    this.#heldBack = null;
    this.draw();
  }

  #tell(type, detail) {
    this.#item.querySelector(".rendered > *")?.dispatchEvent(new CustomEvent(type, { detail }));
  }
}

const signatureOf = ({ name, props }) => JSON.stringify([name, props]);
