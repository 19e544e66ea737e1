/** The files of the message that is being written. Once a file is uploaded, it is kept in the client's draft. */

import { h, icon, iconButton, language, t } from "./dom.js";
import { PICTURES } from "./files.js";
import { fileSize } from "./messages.js";
import { explainFile } from "./problems.js";
import { discardUpload, fileUrl, upload } from "./uploads.js";

const matches = (type, pattern) => pattern === "*/*" || (pattern.endsWith("/*") ? type.startsWith(pattern.slice(0, -1)) : type === pattern);

export class Attachments {
  element = h("ul.uploads", { "aria-label": t("Attached files") });
  /** Why a file was refused. This is not the chat's error line, which is cleared whenever a turn begins or ends. */
  problem = h("p.file-problem", { role: "alert", lang: language() });
  #client;
  #page;
  /** The rows of the draft's files, by id. */
  #rows = new Map();
  /**
   * The files that the server does not have yet, each as `{file, row, stopper, done}`. `done` is the promise of its
   * upload, or null if that failed and may be tried again.
   */
  #uploads = new Set();

  /** `page` has `announce(text)` and `focus()`. */
  constructor(client, page) {
    this.#client = client;
    this.#page = page;
    client.addEventListener("reset", () => {
      for (const each of this.#uploads) this.#stop(each);
      this.#showProblem("");
    });
  }

  get isUploading() {
    return this.#uploads.size > 0;
  }

  add(files) {
    const refusals = new Set();
    for (const file of files) {
      const code = this.#check(file);
      if (code) refusals.add(explainFile(code, file.name, this.#client.uploadLimits));
      else {
        const added = { file, stopper: new AbortController() };
        added.row = this.element.appendChild(this.#row(file.name, () => this.#stop(added)));
        this.#uploads.add(added);
        added.done = this.#upload(added);
        added.row.scrollIntoView({ block: "nearest", inline: "nearest" });
      }
    }
    this.#showProblem([...refusals].join(" "));
  }

  /** Try again what failed, and resolve to whether every file has reached the server. */
  async finish() {
    this.#showProblem("");
    while (this.isUploading) {
      const results = await Promise.all([...this.#uploads].map((each) => (each.done ??= this.#upload(each))));
      if (results.includes(false)) return false;
    }
    return true;
  }

  /** Show the draft's files. */
  update() {
    const { files } = this.#client.draft;
    for (const [id, row] of this.#rows) {
      if (files.some((file) => file.id === id)) continue;
      row.remove();
      this.#rows.delete(id);
    }
    for (const file of files) if (!this.#rows.has(file.id)) this.element.append(this.#finishedRow(file));
  }

  /**
   * The code of the reason to refuse this file at once, if there is one. A file of unknown type is left to the server,
   * which looks at its bytes: a browser tells the type only by the extension.
   */
  #check({ size, type }) {
    const limits = this.#client.uploadLimits;
    const isKnown = type && type !== "application/octet-stream";
    if (!limits || (isKnown && !limits.types.some((pattern) => matches(type, pattern)))) return "file_type";
    if (size > limits.maxBytes) return "file_too_large";
    if (!size) return "file_empty";
    return this.#client.draft.files.length + this.#uploads.size >= limits.maxFiles ? "file_count" : undefined;
  }

  async #upload(added) {
    const { file, row, stopper } = added;
    const progress = h("progress", { "aria-label": t("Uploading %(name)s", { name: file.name }) });
    row.querySelector("small").replaceChildren(progress);
    try {
      const onProgress = (share) => (progress.value = share);
      const stored = await upload(this.#client, file, { onProgress, signal: stopper.signal });
      const hadFocus = row.matches(":focus-within");
      this.#uploads.delete(added);
      row.replaceWith(this.#finishedRow(stored));
      if (hadFocus) this.#page.focus();
      this.#setFiles([...this.#client.draft.files, stored]);
      this.#page.announce(t("%(name)s is attached.", stored));
      return true;
    } catch (error) {
      if (!stopper.signal.aborted) this.#failed(added, error.code);
      return false;
    }
  }

  #failed(added, code) {
    const { name } = added.file;
    const refusal = explainFile(code, name, this.#client.uploadLimits);
    // The message is added to the earlier ones, since several files may fail one after the other.
    this.#showProblem(`${this.problem.textContent} ${refusal ?? t("%(name)s could not be uploaded.", { name })}`.trim());
    if (refusal) return this.#stop(added);
    const retry = () => {
      this.#showProblem("");
      this.#page.focus();
      added.done = this.#upload(added);
    };
    added.done = null;
    added.row.querySelector("small").replaceChildren(h("button.retry", { type: "button", onclick: retry }, t("Try again")));
  }

  #stop(added) {
    added.stopper.abort();
    added.row.remove();
    this.#uploads.delete(added);
  }

  #finishedRow(file) {
    const row = this.#row(file.name, () => {
      this.#setFiles(this.#client.draft.files.filter(({ id }) => id !== file.id));
      discardUpload(this.#client, file).catch(() => {});
    });
    row.querySelector("small").append(fileSize(file.size));
    // The Content-Security-Policy allows no blob: URL, so the picture comes from the server. Failing that, the icon stays.
    const show = (src) => {
      const picture = h("img", { src, alt: "", onload: () => row.querySelector(".preview").replaceChildren(picture) });
    };
    if (PICTURES.includes(file.contentType)) fileUrl(this.#client, file).then(show, () => {});
    this.#rows.set(file.id, row);
    return row;
  }

  #row(name, remove) {
    const onclick = () => {
      remove();
      this.#showProblem("");
      this.#page.focus();
    };
    return h(
      "li",
      null,
      h("span.preview", null, icon("file")),
      h("span.about", null, h("bdi", { title: name }, name), h("small")),
      iconButton("button.round.plain", t("Remove %(name)s", { name }), "cross", onclick),
    );
  }

  #showProblem(message) {
    this.problem.textContent = message;
  }

  #setFiles(files) {
    this.#client.draft = { ...this.#client.draft, files };
  }
}
