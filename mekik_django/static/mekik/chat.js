/** `<mekik-chat url="/ws/">`: the frame around the transcript, and the page's way in. */

import { MekikClient } from "./client.js";
import { addTranslations, h, icon, t, text } from "./dom.js";
import { Registry } from "./registry.js";
import { Transcript } from "./transcript.js";

const STYLE_SHEETS = ["chat.css", "components.css"];
const NEAR_BOTTOM_PX = 48;

/** `pauses` are the open ones. A wait asks nothing, so the customer has nothing to answer first. */
function explain({ code, message }, pauses) {
  const waits = code === "interrupted" && pauses.size > 0 && [...pauses.values()].every(({ event }) => event === "waiting");
  if (code === "busy" || waits) return t("The assistant is still working. Try again in a moment.");
  if (code === "interrupted") return t("An open request has to be answered first.");
  if (code === "rate_limited") return t("Too many messages. Wait a moment and try again.");
  if (code === "over_a_limit") return t("Too many chats or messages at once. Trying again shortly.");
  if (code === "too_large") return t("That is too long to send.");
  if (code === "forbidden") return t("You are not allowed to do that.");
  if (code === "internal") return t("Something went wrong on our side.");
  return text(message) || text(code);
}

export class MekikChat extends HTMLElement {
  #client;
  #registry = new Registry();
  #transcript;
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
    // The page's own modules run before DOMContentLoaded, so what they set is there for the first `hello`.
    const start = () => this.isConnected && this.client.status === "closed" && this.client.connect();
    if (performance.getEntriesByType("navigation")[0]?.domContentLoadedEventStart === 0) {
      document.addEventListener("DOMContentLoaded", start, { once: true });
    } else queueMicrotask(start);
  }

  disconnectedCallback() {
    this.client.close();
  }

  /** Send a message as if it had been typed. Returns its id. */
  send(words, id) {
    this.#following = true;
    this.#showError("");
    return this.client.send(words, { id });
  }

  registerComponent(name, render) {
    this.#registry.register("component", name, render);
    this.#transcript?.redraw(name);
  }

  registerMessage(type, render) {
    this.#registry.register("message", type, render);
    this.#transcript?.redraw(type);
  }

  registerTool(tool) {
    this.client.registerTool(tool);
  }

  #build() {
    addTranslations(JSON.parse(this.getAttribute("strings") ?? "{}"));
    const button = (selector, label, symbol, onclick) =>
      h(
        selector,
        { type: onclick ? "button" : "submit", title: label, "aria-label": label, ...(onclick && { onclick }) },
        icon(symbol),
      );
    const placeholder = this.getAttribute("placeholder") ?? t("Write a message");
    const parts = (this.#parts = {
      status: h("p.status", { role: "status" }),
      column: h("div.column"),
      working: h("div.working", { role: "img", "aria-label": t("Working") }, h("i"), h("i"), h("i")),
      error: h("p.error", { role: "alert" }),
      announcer: h("div.visually-hidden.announcer", { "aria-live": "polite" }),
      input: h("textarea", { rows: 1, dir: "auto", placeholder, "aria-label": placeholder, enterkeyhint: "send" }),
      send: button("button.round.send", t("Send"), "send"),
      stop: button("button.round.stop", t("Stop"), "stop", () => this.client.abort()),
      fresh: button("button.button.fresh", t("New conversation"), "plus", () => this.#startAfresh()),
    });
    parts.fresh.append(h("span", null, t("New conversation")));
    parts.scroller = h("div.scroller", { tabindex: 0, role: "group", "aria-label": t("Conversation") }, parts.column);
    const heading = h("div.heading", null, h("h2", null, this.getAttribute("heading") ?? t("Assistant")), parts.status);
    const composer = h(
      "form.composer",
      { onsubmit: (event) => this.#submit(event) },
      parts.input,
      parts.stop,
      parts.send,
    );
    parts.frame = h(
      "div.frame",
      { hidden: true },
      h("header", { part: "header" }, h("span.avatar", null, icon("spark")), heading, parts.fresh),
      parts.scroller,
      h("footer", null, parts.error, h("slot"), composer),
      parts.announcer,
    );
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
    const { input, scroller, column } = this.#parts;
    input.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && !event.shiftKey && !event.isComposing) this.#submit(event);
    });
    // Only scrolling up lets go of the end: growing content moves the end away too.
    let top = 0;
    scroller.addEventListener("scroll", () => {
      if (scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_BOTTOM_PX) this.#following = true;
      else if (scroller.scrollTop < top) this.#following = false;
      top = scroller.scrollTop;
    });
    // Whoever opens a trace wants to read it; whoever answers a pause wants to see what follows.
    column.addEventListener("click", ({ target }) => {
      if (target.closest("summary")) this.#following = false;
      else if (target.closest(".pause button")) this.#following = true;
    });
    const observer = new ResizeObserver(() => this.#following && scroller.scrollTo(0, scroller.scrollHeight));
    observer.observe(column);
    observer.observe(scroller);

    const on = (type, handle) => this.client.addEventListener(type, (event) => handle(event.detail));
    on("frame", ({ frame, history }) => this.#frame(frame, history));
    on("change", () => this.#update());
    on("reset", () => this.#clear());
    on("error", (error) => this.#transcript.showErrors(error) || this.#showError(explain(error, this.client.pending)));
    on("message", (message) => {
      const reason = message.error && explain(message.error, this.client.pending);
      this.#transcript.showOwn(message, reason);
      if (reason) this.#announce(`${t("Not sent.")} ${reason}`);
    });
  }

  #frame(frame, history) {
    if (frame.type === "genui_components" && frame.components && frame.hash !== this.#catalog) {
      this.#catalog = frame.hash;
      this.#registry.define(frame.components);
      for (const { name } of frame.components) this.#transcript.redraw(name);
    }
    this.#transcript.add(frame, history);
    if (frame.type === "interrupt_resolved" || frame.data?.status === "started") this.#showError("");
    // Reserved chunks are the protocol's own; a replayed one has had its effect.
    const { type, name, payload } = frame.chunk ?? {};
    if (type === "event" && !history && !["stream_done", "client_tool"].includes(name)) {
      this.dispatchEvent(new CustomEvent("mekik-event", { detail: { name, payload }, bubbles: true }));
    }
  }

  #update() {
    const { status, running } = this.client;
    const { frame, stop, send, working, input, fresh } = this.#parts;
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
    if (!active && stop.matches(":focus")) input.focus();
    stop.hidden = working.hidden = !active;
    input.disabled = send.disabled = fresh.disabled = status === "unauthorized";
    this.#transcript.update();
    if (!running && !frame.hidden) this.#announce(this.#transcript.takeUnspoken());
  }

  #clear() {
    const emit = (event) => {
      const sent = this.client.sendEvent(event);
      this.#following ||= sent;
      this.#showError(sent ? "" : t("Not connected. Try again in a moment."));
      return sent;
    };
    this.#transcript = new Transcript(this.client, this.#registry, { send: (words, id) => this.send(words, id), emit });
    this.#parts.column.replaceChildren(this.#transcript.element, this.#parts.working);
    this.#parts.announcer.replaceChildren();
    this.#following = true;
    this.#showError("");
    for (const message of this.client.outbox) this.#transcript.showOwn({ ...message, state: "queued" });
    this.#update();
  }

  #startAfresh() {
    this.client.newConversation();
    this.#parts.input.focus();
  }

  #submit(event) {
    event.preventDefault();
    const { input } = this.#parts;
    if (input.value.trim()) this.send(input.value.trim());
    input.value = "";
    input.focus();
  }

  #showError(message) {
    this.#parts.error.textContent = message;
  }

  #announce(message) {
    if (message) this.#parts.announcer.replaceChildren(h("p", null, message));
  }
}

if (!customElements.get("mekik-chat")) customElements.define("mekik-chat", MekikChat);
