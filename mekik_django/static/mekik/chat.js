/** The element `<mekik-chat url="/ws/">`: the frame around the transcript, and the methods that a page may call. */

import { MekikClient } from "./client.js";
import { Composer } from "./composer.js";
import { ConversationList } from "./conversations.js";
import { addTranslations, h, icon, iconButton, language, t } from "./dom.js";
import { ACCEPTED } from "./events.js";
import { explain } from "./problems.js";
import { Registry } from "./registry.js";
import { Transcript } from "./transcript.js";

const STYLE_SHEETS = ["chat.css", "components.css"];
const NEAR_BOTTOM_PX = 48;
// The protocol uses the event chunks of these names itself, so the page gets no `mekik-event` for them.
const RESERVED_EVENTS = ["stream_done", "client_tool", ACCEPTED];

export class MekikChat extends HTMLElement {
  #client;
  #registry = new Registry();
  #transcript;
  #composer;
  #list;
  #parts;
  #following = true;
  #catalog = null;

  /** The protocol client. It exists from the moment that the element has its `url`. */
  get client() {
    if (!this.#client) {
      const storageKey = this.getAttribute("storage-key") ?? undefined;
      const token = this.getAttribute("token") ?? undefined;
      this.#client = new MekikClient(this.getAttribute("url") ?? "/ws/", { storageKey, token });
    }
    return this.#client;
  }

  connectedCallback() {
    if (!this.#parts) this.#build();
    document.addEventListener("visibilitychange", this.#lookAgain);
    // We connect only at DOMContentLoaded. The page's own modules have run by then, so the first `hello` carries the
    // token and the tools that they set.
    const start = () => this.isConnected && this.client.status === "closed" && this.client.connect();
    if (performance.getEntriesByType("navigation")[0]?.domContentLoadedEventStart === 0) {
      document.addEventListener("DOMContentLoaded", start, { once: true });
    } else queueMicrotask(start);
  }

  disconnectedCallback() {
    document.removeEventListener("visibilitychange", this.#lookAgain);
    this.client.close();
  }

  /** Send a message as if it had been typed. Returns its id. */
  send(words, id, files) {
    this.#list?.toggle(false);
    this.#following = true;
    this.#showError("");
    return this.client.send(words, { id, files });
  }

  registerComponent(name, render) {
    this.#registry.register("component", name, render);
    this.#transcript?.redraw(name);
  }

  registerMessage(type, render) {
    this.#registry.register("message", type, render);
    this.#transcript?.redraw(type);
  }

  registerMarkdown(render) {
    this.#registry.registerMarkdown(render);
    if (this.shadowRoot) this.#registry.redrawMarkdown(this.shadowRoot);
  }

  registerTool(tool) {
    this.client.registerTool(tool);
  }

  #build() {
    addTranslations(JSON.parse(this.getAttribute("strings") ?? "{}"), this.getAttribute("language"));
    const lang = language();
    this.#composer = new Composer(this.client, this.getAttribute("placeholder") ?? t("Write a message"), {
      send: (...message) => this.send(...message),
      announce: (message) => this.#announce(message),
    });
    this.#list = new ConversationList(this.client, {
      toggled: () => this.#update(),
      open: (id) => this.#goToBox(() => this.client.open(id)),
    });
    const startAfresh = () => this.#goToBox(() => this.client.newConversation());
    const parts = (this.#parts = {
      status: h("p.status", { role: "status", lang }),
      column: h("div.column"),
      working: h("div.working", { role: "img", "aria-label": t("Working") }, h("i"), h("i"), h("i")),
      error: h("p.error", { role: "alert", lang }),
      announcer: h("div.visually-hidden.announcer", { "aria-live": "polite" }),
      fresh: iconButton("button.button.fresh", t("New conversation"), "plus", startAfresh),
    });
    parts.fresh.append(h("span.label", null, t("New conversation")));
    parts.scroller = h("div.scroller", { tabindex: 0, role: "group", "aria-label": t("Conversation") }, parts.column);
    // What the page puts inside the element is drawn above the message box, but follows it in the DOM. So Shift+Tab
    // from the box leads straight to the last question.
    parts.footer = h("footer", null, parts.error, this.#composer.problem, this.#composer.element, h("slot"));
    const heading = h("div.heading", null, h("h2", null, this.getAttribute("heading") ?? t("Assistant")), parts.status);
    parts.frame = h(
      "div.frame",
      { hidden: true },
      h("button.button.skip", { type: "button", lang, onclick: () => this.#goToBox() }, t("Skip to the message box")),
      h("header", { part: "header" }, h("span.avatar", null, icon("spark")), heading, this.#list.button, parts.fresh),
      this.#list.element,
      parts.scroller,
      parts.footer,
      parts.announcer,
    );
    parts.fresh.lang = this.#list.button.lang = lang;
    this.#composer.takeDropsOn(parts.frame);
    const sheets = STYLE_SHEETS.map((name) =>
      h("link", { rel: "stylesheet", href: new URL(name, import.meta.url).href }),
    );
    for (const sheet of sheets) sheet.nonce = this.nonce;
    const settled = (sheet) => new Promise((resolve) => (sheet.onload = sheet.onerror = resolve));
    Promise.all(sheets.map(settled)).then(() => (parts.frame.hidden = false));
    this.attachShadow({ mode: "open" }).append(...sheets, parts.frame);
    this.#listen();
    this.#clear();
  }

  #listen() {
    const { scroller, column } = this.#parts;
    // The view follows the newest message until the customer scrolls up. Being far from the end is not enough to stop
    // that, since new content also moves the end away.
    let top = 0;
    // Content that shrinks also scrolls the view up. So a move counts as the customer's only if no size has changed.
    const sizes = () => `${scroller.scrollHeight} ${scroller.clientHeight}`;
    let painted;
    scroller.addEventListener("scroll", () => {
      if (scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_BOTTOM_PX) this.#following = true;
      else if (scroller.scrollTop < top && sizes() === painted) this.#following = false;
      top = scroller.scrollTop;
    });
    // Whoever opens a trace wants to read it; whoever answers a pause wants to see what follows.
    column.addEventListener("click", ({ target }) => {
      if (target.closest("summary")) this.#following = false;
      else if (target.closest(".pause button")) this.#following = true;
    });
    const observer = new ResizeObserver(() => {
      if (this.#following) scroller.scrollTo(0, scroller.scrollHeight);
      painted = sizes();
      top = scroller.scrollTop;
    });
    observer.observe(column);
    observer.observe(scroller);
    // A page may keep the chat hidden until the customer opens it. Its size changes then, and its messages are read.
    new ResizeObserver(() => this.client.running || this.#markRead()).observe(this);

    const on = (type, handle) => this.client.addEventListener(type, (event) => handle(event.detail));
    on("frame", ({ frame, history }) => this.#frame(frame, history));
    on("change", () => this.#update());
    on("reset", () => this.#clear());
    on("error", (error) => {
      const reason = explain(error, this.client.pending);
      if (!this.#transcript.showErrors(error, reason)) this.#showError(reason);
    });
    on("message", (message) => {
      const reason = message.error && explain(message.error, this.client.pending);
      this.#transcript.showOwn(message, reason);
      if (reason) this.#announce(`${t("Not sent.")} ${reason}`);
      if (message.error?.code === "invalid_files") this.#composer.takeBack(message);
    });
  }

  #frame(frame, history) {
    if (frame.type === "genui_components" && frame.components && frame.hash !== this.#catalog) {
      this.#catalog = frame.hash;
      this.#registry.define(frame.components);
      for (const { name } of frame.components) this.#transcript.redraw(name);
    }
    this.#transcript.add(frame, history);
    if (frame.type === "interrupt_resolved" || frame.type === "run") this.#showError("");
    // The page is not told of an event in the history, since it was told when that event first came.
    const { type, name, payload } = frame.chunk ?? {};
    if (type === "event" && !history && !RESERVED_EVENTS.includes(name)) {
      this.dispatchEvent(new CustomEvent("mekik-event", { detail: { name, payload }, bubbles: true }));
    }
  }

  #update() {
    const { status, running } = this.client;
    const { frame, working, fresh, column, scroller, footer } = this.#parts;
    const label = {
      open: t("Online"),
      reconnecting: t("Reconnecting…"),
      unauthorized: t("Not signed in"),
      closed: t("Offline"),
      connecting: t("Connecting…"),
    }[status];
    if (status !== this.getAttribute("status")) {
      this.setAttribute("status", status);
      this.#parts.status.textContent = label;
      this.#showError(status === "unauthorized" ? t("Sign in and reload the page to continue.") : "");
    }
    const active = running && status === "open";
    this.toggleAttribute("running", active);
    working.hidden = !active;
    fresh.disabled = status === "unauthorized";
    // After a logout, whoever is at the browser must not see the transcript. It comes back if the same person is
    // welcomed again. For anyone else, the client's `reset` has replaced it by then.
    if (status === "unauthorized") this.#transcript.element.remove();
    else if (status === "open" && this.#transcript.element.parentNode !== column) column.prepend(this.#transcript.element);
    this.#list.update();
    scroller.inert = footer.inert = this.#list.isOpen;
    this.#composer.update();
    this.#transcript.update();
    if (status === "unauthorized") this.#parts.announcer.replaceChildren();
    else if (!running && !frame.hidden) this.#announce(this.#transcript.takeUnspoken());
    if (!running) this.#markRead();
  }

  #markRead() {
    if (!document.hidden && this.checkVisibility()) this.client.markRead();
  }

  #lookAgain = () => {
    if (document.hidden || this.client.status !== "open") return;
    this.#markRead();
    this.#list.refresh();
  };

  #clear() {
    const emit = (event) => {
      const sent = this.client.sendEvent(event);
      this.#following ||= sent;
      if (sent) this.#showError("");
      return sent;
    };
    this.#transcript = new Transcript(this.client, this.#registry, { send: (...message) => this.send(...message), emit });
    this.#parts.column.replaceChildren(this.#transcript.element, this.#parts.working);
    this.#parts.announcer.replaceChildren();
    this.#following = true;
    this.#showError("");
    for (const message of this.client.outbox) this.#transcript.showOwn({ ...message, state: "queued" });
    this.#update();
  }

  /** Focus the message box. If `move` is given, it is called first, to go to another conversation. */
  #goToBox(move) {
    this.#markRead();
    move?.();
    this.#list.toggle(false);
    this.#composer.focus();
  }

  #showError(message) {
    this.#parts.error.textContent = message;
  }

  #announce(message) {
    if (message) this.#parts.announcer.replaceChildren(h("p", null, message));
  }
}

if (!customElements.get("mekik-chat")) customElements.define("mekik-chat", MekikChat);
