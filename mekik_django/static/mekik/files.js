/** The files that are attached to a customer's message. */

import { h, list, text } from "./dom.js";
import { file as fileCard } from "./messages.js";
import { fileUrl } from "./uploads.js";

/** The server has checked that a file of these types is a picture. It serves any other as a download. */
export const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/** A file's URL needs a ticket, and so an open connection. Each file is shown by its name until `link` has its URL. */
export class Files {
  #client;
  #unlinked = new Map();

  constructor(client) {
    this.#client = client;
  }

  draw(files) {
    const items = list(files).map((file) => {
      const item = h("li", null, fileCard({ name: file.name, size: file.size }));
      this.#unlinked.set(item, file);
      return item;
    });
    this.link();
    return items.length > 0 && h("ul.files", null, items);
  }

  link() {
    if (this.#client.status !== "open") return;
    for (const [item, file] of this.#unlinked) {
      this.#unlinked.delete(item);
      fileUrl(this.#client, file).then(
        (url) => show(item, file, url),
        () => this.#unlinked.set(item, file),
      );
    }
  }
}

function show(item, { name, size, contentType }, url) {
  const card = fileCard({ url, name, size });
  item.replaceChildren(card);
  if (!PICTURES.includes(contentType)) return;
  const onload = ({ target }) => {
    card.className = "picture";
    card.replaceChildren(target);
  };
  h("img", { src: url, alt: text(name), title: text(name), onload });
}
