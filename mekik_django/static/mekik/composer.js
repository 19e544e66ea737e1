/** The box in which a message is written. What it holds is the client's draft, which outlasts the page. */

import { Attachments } from "./attachments.js";
import { h, iconButton, language, t } from "./dom.js";

// The `keyCode` of a key that an input method handled. Safari needs this test: for the Enter that ends a composition,
// it has already set `isComposing` to false.
const COMPOSING = 229;

const hasFiles = (transfer) => Boolean(transfer?.types.includes("Files"));

export class Composer {
  element;
  #client;
  #page;
  #attachments;
  #input;
  #picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => this.#pick() });
  #attach = iconButton("button.round.plain.attach", t("Attach a file"), "clip", () => this.#picker.click());
  #stop = iconButton("button.round.stop", t("Stop"), "stop", () => this.#client.abort());
  #send = iconButton("button.round.send", t("Send"), "send");
  /** While a press of Send waits for the uploads, a symbol that identifies that press. Otherwise null. */
  #waiting = null;

  /** `page` has `send(text, id, files)` and `announce(text)`. */
  constructor(client, placeholder, page) {
    this.#client = client;
    this.#page = page;
    this.#attachments = new Attachments(client, { announce: page.announce, focus: () => this.focus() });
    this.#input = h("textarea", {
      rows: 1,
      dir: "auto",
      placeholder,
      "aria-label": placeholder,
      enterkeyhint: "send",
      // Firefox would restore the text after a reload, whoever is logged in by then.
      autocomplete: "off",
      oninput: () => this.#typed(),
      onkeydown: (event) => this.#key(event),
      onpaste: (event) => this.#paste(event),
    });
    const controls = [this.#input, this.#picker, this.#attach, this.#stop, this.#send];
    const onsubmit = (event) => this.#submit(event);
    this.element = h("form.composer", { lang: language(), onsubmit }, this.#attachments.element, controls);
    client.addEventListener("reset", () => this.#setWaiting(null));
  }

  /** The line that says why a file was not taken. */
  get problem() {
    return this.#attachments.problem;
  }

  focus() {
    this.#input.focus();
  }

  /** Take the files that are dropped on this element. A browser would otherwise leave the page to show them. */
  takeDropsOn(zone) {
    zone.dataset.dropHint = t("Drop files to attach them");
    zone.addEventListener("dragover", (event) => {
      if (!hasFiles(event.dataTransfer)) return;
      event.preventDefault();
      zone.classList.toggle("dropping", !this.#attach.hidden);
    });
    zone.addEventListener("dragleave", ({ relatedTarget }) => zone.contains(relatedTarget) || zone.classList.remove("dropping"));
    zone.addEventListener("drop", (event) => {
      zone.classList.remove("dropping");
      if (!hasFiles(event.dataTransfer)) return;
      event.preventDefault();
      if (!this.#input.disabled) this.#attachments.add(event.dataTransfer.files);
    });
  }

  /** Put a message whose files were refused back into an empty box, with those of them that are still good. */
  takeBack({ text, files = [], error: { ids = [] } }) {
    const { draft } = this.#client;
    if (draft.text || draft.files.length) return;
    this.#client.draft = { text, files: files.filter(({ id }) => !ids.includes(id)) };
  }

  update() {
    const { status, running, draft, uploadLimits } = this.#client;
    // After a logout the draft stays hidden until the next welcome, since it may belong to the user who has left.
    const isLockedOut = status === "unauthorized" || (this.#input.disabled && status !== "open");
    const isStoppable = running && status === "open";
    if (!isStoppable && this.#stop.matches(":focus")) this.focus();
    this.#stop.hidden = !isStoppable;
    this.#input.disabled = this.#send.disabled = this.#attachments.element.hidden = this.problem.hidden = isLockedOut;
    this.#attach.hidden = !uploadLimits || isLockedOut;
    this.#picker.accept = uploadLimits?.types.join(",") ?? "";
    const text = isLockedOut ? "" : draft.text;
    if (this.#input.value !== text) this.#input.value = text;
    this.#attachments.update();
  }

  #typed() {
    // Typing cancels a Send that waits for uploads, because the message was not finished after all.
    this.#setWaiting(null);
    this.#client.draft = { ...this.#client.draft, text: this.#input.value };
  }

  #key(event) {
    const isComposing = event.isComposing || event.keyCode === COMPOSING;
    if (event.key === "Enter" && !event.shiftKey && !isComposing) this.#submit(event);
  }

  #pick() {
    this.#attachments.add(this.#picker.files);
    this.#picker.value = "";
    this.focus();
  }

  #paste(event) {
    const { files, types } = event.clipboardData;
    // Text that is copied from a spreadsheet or a word processor comes with a picture of it. Then we paste the text.
    const isText = types.includes("text/plain") && types.includes("text/html");
    if (!files.length || isText || (this.#attach.hidden && types.includes("text/plain"))) return;
    event.preventDefault();
    this.#attachments.add(files);
  }

  async #submit(event) {
    event.preventDefault();
    this.focus();
    if (this.#attachments.isUploading && !(await this.#waitForUploads())) return;
    const [text, { files }] = [this.#input.value.trim(), this.#client.draft];
    this.#client.draft = { text: "", files: [] };
    this.problem.textContent = "";
    if (text || files.length) this.#page.send(text, undefined, files);
  }

  /** Resolves to whether to send the message: false if an upload failed, or if this press of Send was cancelled. */
  async #waitForUploads() {
    const press = Symbol("Send");
    this.#setWaiting(press);
    this.#page.announce(t("The message goes out when its files are uploaded."));
    const areUploaded = await this.#attachments.finish();
    if (this.#waiting !== press) return false;
    this.#setWaiting(null);
    return areUploaded;
  }

  #setWaiting(press) {
    this.#waiting = press;
    this.#send.classList.toggle("waiting", Boolean(press));
    this.#send.title = press ? t("The message goes out when its files are uploaded.") : t("Send");
  }
}
