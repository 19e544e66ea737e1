/**
 * Sends components' events, each only once, and puts a note under a component whose event did not get through
 * (PROTOCOL.md §10).
 */

import { h, t } from "./dom.js";

/** The name of the event chunk which says that the server accepted a component's event. */
export const ACCEPTED = "mekik:accepted";

export class ComponentEvents {
  #emit;
  #isConfirming = false;
  #prefix = `event-${Math.random().toString(36).slice(2)}`;
  #count = 0;
  /** The item from which each event of this connection came, by the event's id. */
  #sources = new Map();
  /** By item, the id of the event for whose acceptance it waits. */
  #waiting = new Map();
  #lastClick = null;

  /** `emit(event)` sends one, and returns false if it could not. */
  constructor(transcript, emit) {
    this.#emit = emit;
    const onclick = (event) => {
      this.#lastClick = event;
      if (event.detail > 1 && event.composedPath().some((node) => node.type === "submit" && node.form)) {
        event.preventDefault();
      }
    };
    transcript.addEventListener("click", onclick, { capture: true });
  }

  /** Whether the second click of a double click is being handled. By then, another button may be under it. */
  get isRepeatedClick() {
    return this.#lastClick?.detail > 1 && this.#lastClick.eventPhase !== Event.NONE;
  }

  /** Whether the server says which events it has accepted. */
  get isConfirming() {
    return this.#isConfirming;
  }

  /**
   * A new connection has begun. The server will not reply to the events of the last one, so they are shown as not sent.
   * If it did accept one, the replay holds that acceptance, which removes the note.
   */
  welcome(isConfirming) {
    this.#isConfirming = isConfirming;
    for (const item of this.#waiting.keys()) this.#settle(item, t("Not connected. Try again in a moment."));
    this.#sources.clear();
  }

  /** Returns whether it was sent. With `keep`, the item sends no other such event until the server has replied. */
  send(item, { keep, ...event }) {
    if (this.isRepeatedClick || (keep && this.#waiting.has(item))) return false;
    const id = `${this.#prefix}-${++this.#count}`;
    const sent = this.#emit(this.#isConfirming ? { ...event, id, keep } : event);
    showNote(item, sent ? "" : t("Not connected. Try again in a moment."));
    if (!sent || !this.#isConfirming) return sent;
    this.#sources.set(id, item);
    if (keep) {
      this.#waiting.set(item, id);
      item.setAttribute("aria-busy", "true");
    }
    return true;
  }

  accepted(item) {
    this.#settle(item, "");
  }

  /** Returns false if the error is not about one of these events. */
  refused({ eventId, code, message }, reason) {
    const item = this.#sources.get(eventId);
    // `incomplete_resume` is no failure: the server kept the event as an answer, and other pauses are still open.
    if (!item || code === "incomplete_resume") return Boolean(item);
    // The app refused it with a `UserError`, whose text is meant for the customer.
    if (code === "internal" && !message.startsWith("the server failed")) reason = message;
    this.#settle(item, reason);
    return true;
  }

  #settle(item, reason) {
    this.#waiting.delete(item);
    item.removeAttribute("aria-busy");
    showNote(item, reason);
  }
}

function showNote(item, reason) {
  item.querySelector(":scope > .refusal")?.remove();
  if (reason) item.append(h("p.note.refusal", { role: "alert" }, t("Not sent."), " ", reason));
}
