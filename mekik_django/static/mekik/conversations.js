/** The list of earlier conversations, and the button that opens it. Titles are never stored in the browser. */

import { h, iconButton, language, t } from "./dom.js";

const REFRESH_MS = 30000;

/** The time of day if the date is today, and otherwise the date. */
function when(date) {
  const now = new Date();
  if (date.toDateString() === now.toDateString()) return date.toLocaleTimeString(language(), { timeStyle: "short" });
  const year = date.getFullYear() === now.getFullYear() ? undefined : "numeric";
  return date.toLocaleDateString(language(), { day: "numeric", month: "short", year });
}

export class ConversationList {
  element;
  button = iconButton("button.button.earlier", t("Conversations"), "list", () => this.toggle(!this.isOpen));
  #client;
  #page;
  #badge = h("span.count", { id: "needing-attention", hidden: true });
  #rows = h("ul");
  #note = h("p.muted", { role: "status" });
  /** Null until the server has answered for this person. */
  #conversations = null;
  #hasFailed = false;
  #drawn = "";
  #status;
  #timer;

  /** `page` has `toggled()`, and `open(id)` for the conversation that is chosen. */
  constructor(client, page) {
    this.#client = client;
    this.#page = page;
    const onkeydown = ({ key }) => {
      if (key !== "Escape" || !this.isOpen) return;
      this.toggle(false);
      this.button.focus();
    };
    const attributes = { "aria-label": t("Conversations"), lang: language(), tabindex: -1, hidden: true, onkeydown };
    this.element = h("nav.conversations", attributes, h("h3", null, t("Conversations")), this.#note, this.#rows);
    this.button.append(h("span.label", null, t("Conversations")), this.#badge);
    this.button.setAttribute("aria-describedby", this.#badge.id);
    this.button.ariaExpanded = "false";
    this.button.addEventListener("keydown", onkeydown);
    // After a reset someone else may be logged in, so the list is cleared.
    client.addEventListener("reset", () => this.#show(null));
  }

  get isOpen() {
    return !this.element.hidden;
  }

  toggle(isOpen) {
    if (isOpen === this.isOpen) return;
    this.element.hidden = !isOpen;
    this.button.ariaExpanded = String(isOpen);
    this.#page.toggled();
    if (!isOpen) return;
    this.element.focus();
    this.refresh();
  }

  update() {
    const { status, canList } = this.#client;
    this.button.hidden = !canList || status === "unauthorized";
    if (this.button.hidden) this.toggle(false);
    if (status === this.#status) return;
    this.#status = status;
    if (status === "unauthorized") this.#show(null);
    clearInterval(this.#timer);
    // The list is polled, because the server does not tell us when another conversation changes.
    if (status === "open" && canList) this.#timer = setInterval(() => document.hidden || this.refresh(), REFRESH_MS);
    if (status === "open") this.refresh();
  }

  async refresh() {
    if (!this.#client.canList) return;
    try {
      this.#show(await this.#client.listConversations());
    } catch {
      this.#show(this.#conversations, true);
    }
  }

  #show(conversations, hasFailed = false) {
    this.#conversations = conversations;
    this.#hasFailed = hasFailed;
    const others = (conversations ?? []).filter(({ id }) => id !== this.#client.conversationId);
    const count = others.filter(({ unread, waiting }) => unread || waiting === "customer").length;
    const explanation = h("span.visually-hidden", null, " ", t("unread or waiting for you"));
    this.#badge.replaceChildren(...(count ? [String(count), explanation] : []));
    this.#badge.hidden = !count;
    this.#note.textContent = this.#noteText;
    const drawn = JSON.stringify([conversations, new Date().toDateString()]);
    if (drawn !== this.#drawn) this.#drawRows();
    this.#drawn = drawn;
  }

  get #noteText() {
    if (this.#hasFailed) return t("Not connected. Try again in a moment.");
    if (!this.#conversations) return t("Loading…");
    return this.#conversations.length ? "" : t("No conversations yet.");
  }

  #drawRows() {
    const focused = this.#rows.querySelector(":focus")?.value;
    this.#rows.replaceChildren(...(this.#conversations ?? []).map((conversation) => h("li", null, this.#row(conversation))));
    if (focused) ([...this.#rows.querySelectorAll("button")].find(({ value }) => value === focused) ?? this.element).focus();
  }

  #row({ id, title, updatedAt, waiting, unread }) {
    const isCurrent = id === this.#client.conversationId;
    const date = new Date(updatedAt);
    const waitsFor = { customer: t("Waiting for you"), staff: t("Waiting for staff"), event: t("In progress") }[waiting];
    const tags = [
      unread && !isCurrent && h("span.tag.unread", null, t("Unread")),
      waitsFor && h("span.tag", { "data-tone": waiting === "customer" ? "warning" : "info" }, waitsFor),
    ];
    return h(
      "button",
      { type: "button", value: id, "aria-current": isCurrent && "true", onclick: () => this.#page.open(id) },
      h("bdi.subject", null, title || t("Conversation")),
      h("time", { datetime: date.toISOString() }, when(date)),
      h("span.tags", null, tags),
    );
  }
}
