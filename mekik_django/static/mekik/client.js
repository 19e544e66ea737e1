/**
 * A mekik/1 client with no rendering and no imports (PROTOCOL.md §1 to §5, §11).
 *
 * A message stays in the outbox, and an answer in `#answers`, until the server has shown that it has
 * it or has refused it. Both are safe to send twice, so every new socket sends them again.
 */

const UNAUTHORIZED = 4401;
const CONVERSATION_DELETED = 4404;
const OVER_A_LIMIT = 4429;
const FIRST_RETRY_MS = 400;
const LONGEST_RETRY_MS = 15000;
const STABLE_AFTER_MS = 5000;
// daphne drops a socket whose frame is over 1 MiB, and sending it again would never end.
const MOST_BYTES = 1_000_000;
const TOO_LARGE = { code: "too_large", message: "it is too large to send" };
const LIMITED = { code: "over_a_limit", message: "the server closed the socket at one of its limits" };
const isTooLarge = (value) => new Blob([JSON.stringify(value)]).size > MOST_BYTES;
const ANSWER_ERRORS = ["incomplete_resume", "not_interrupted", "invalid_answer"];
const EXTENSIONS = ["receipts", "queue", "withdraw"];

// Storage can be blocked or full; the conversation then lasts as long as the page.
function load(area, key) {
  try {
    return key ? JSON.parse(globalThis[area].getItem(key)) : null;
  } catch {
    return null;
  }
}

function save(area, key, value) {
  try {
    if (key) globalThis[area].setItem(key, JSON.stringify(value));
  } catch {
    // As above.
  }
}

// crypto.randomUUID is missing on plain-HTTP pages.
function messageId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return `msg-${Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}

export class MekikClient extends EventTarget {
  /** "closed", "connecting", "open", "reconnecting" or "unauthorized". */
  status = "closed";
  running = false;
  watermark = 0;
  userId;
  conversationId;
  /** The data of each open pause, by interrupt id. */
  pending = new Map();
  /** A string, or a function (it may be async) that is asked before each connection. */
  token;
  /** Sent as `hello.meta`. */
  meta;

  #url;
  #storageKey;
  #socket = null;
  #helloSent = false;
  /** Those of EXTENSIONS that the server has. Release 0.1.0 and upstream have none. */
  #extensions = new Set();
  #timer;
  #failures = 0;
  #welcomedAt = null;
  #replayEnd = 0;
  #historyEnd = null;
  #outbox;
  /** The ids of what this page sent before any welcome, and so as whoever is logged in now. */
  #sentEarly = new Set();
  #everWelcomed = false;
  #inFlight = null;
  #lastSentId = null;
  #answers = new Map();
  #answersUnsent = false;
  /** Whether the last resume held tool results only, which another tab may have given first. */
  #toolsAnswered = false;
  #tools = new Map();
  #toolsRun = new Set();

  constructor(url, { token, meta, storageKey = `mekik:${url}` } = {}) {
    super();
    this.#url = new URL(url, globalThis.location?.href).href.replace(/^http/, "ws");
    this.#storageKey = storageKey;
    this.token = token;
    this.meta = meta;
    const stored = load("localStorage", storageKey);
    this.userId = stored?.userId;
    this.conversationId = stored?.conversationId;
    this.#outbox = load("sessionStorage", storageKey) ?? [];
  }

  /** The messages that the server has not confirmed yet, as `{id, text, meta}`. */
  get outbox() {
    return [...this.#outbox];
  }

  connect() {
    this.#drop();
    this.#setStatus(this.status === "reconnecting" ? "reconnecting" : "connecting");
    const socket = (this.#socket = new WebSocket(this.#url));
    socket.onopen = () => this.#hello(socket);
    socket.onmessage = (event) => this.#receive(JSON.parse(event.data));
    socket.onclose = (event) => this.#closed(event.code);
  }

  close() {
    this.#drop();
    this.#setStatus("closed");
  }

  newConversation() {
    this.#setOutbox([]);
    this.#forgetConversation();
    this.connect();
  }

  /** Queue a message and return its id. It goes out when the socket is open, and no turn runs or the app queues. */
  send(text, { id = messageId(), meta } = {}) {
    if (isTooLarge([text, meta])) {
      this.#emit("message", { id, text, state: "refused", error: TOO_LARGE });
      return id;
    }
    this.#setOutbox([...this.#outbox.filter((message) => message.id !== id), { id, text, meta }]);
    if (!this.#everWelcomed) this.#sentEarly.add(id);
    this.#emit("message", { id, text, state: "queued" });
    this.#flush();
    return id;
  }

  /** Answer an open pause. Returns false if it is not open, or the answer is too large. */
  answer(id, value) {
    if (!this.pending.has(id)) return false;
    if (isTooLarge([...this.#answers, value])) {
      if (this.pending.get(id).tool) value = { ok: false, error: "the result is too large to send" };
      else {
        this.#emit("error", TOO_LARGE);
        return false;
      }
    }
    this.#answers.set(id, value ?? null);
    this.#answersUnsent = true;
    this.#flush();
    this.#emit("change");
    return true;
  }

  isAnswered(id) {
    return this.#answers.has(id);
  }

  /** Send a `genui_event`. It is not safe to repeat, so it is never queued: false means not sent. */
  sendEvent({ streamId, eventType, scope, component, payload }) {
    return this.#write({ type: "genui_event", streamId, eventType, scope, component, payload });
  }

  abort() {
    return this.#write({ type: "abort" });
  }

  /** Whether the customer may take the paused request back. */
  get canWithdraw() {
    const events = [...this.pending.values()].map(({ event }) => event);
    return this.#extensions.has("withdraw") && !events.includes("typed_answer") && !events.includes("waiting");
  }

  /** Take the paused request back, if the pause of this id is still open. False means not sent. */
  withdraw(id) {
    return this.#write({ type: "withdraw", id });
  }

  /** Declare `{name, run, description?, parameters?, tags?, mode?}`; `run(params)` may be async. */
  registerTool(tool) {
    if (!tool.name || typeof tool.run !== "function") {
      throw new TypeError("A client tool needs a name and a run function.");
    }
    this.#tools.set(tool.name, tool);
    if (this.#helloSent) {
      this.#socket.send(JSON.stringify({ type: "client_tools", tools: this.#declared() }));
    }
    this.#flush();
  }

  #declared() {
    return [...this.#tools.values()].map(({ run, ...declaration }) => declaration);
  }

  async #hello(socket) {
    let token;
    try {
      token = typeof this.token === "function" ? await this.token() : this.token;
    } catch (error) {
      socket.close();
      throw error;
    }
    if (socket.readyState !== WebSocket.OPEN) return;
    const { userId, conversationId, watermark, meta } = this;
    const tools = this.#tools.size ? this.#declared() : undefined;
    const hello = { type: "hello", userId, conversationId, watermark, token, meta, tools, extensions: EXTENSIONS };
    socket.send(JSON.stringify(hello));
    this.#helloSent = true;
  }

  #receive(frame) {
    if (frame.type === "welcome") this.#welcome(frame.data);
    else if (frame.type === "run") this.#run(frame.data.status);
    else if (frame.type === "error") this.#error(frame.data);
    else if (frame.type === "text_receipt") this.#receipt(frame.data);
    else if (frame.seq <= this.watermark) return;
    else if (frame.seq) this.#persistent(frame);
    this.#emit("frame", { frame, history: frame.seq <= this.#historyEnd });
    if (this.#welcomedAt !== null && this.watermark >= this.#replayEnd) this.#setStatus("open");
    this.#flush();
    if (frame.type !== "genui") this.#emit("change");
  }

  #welcome({ conversationId, userId, watermark, pending, extensions }) {
    // What one person left unsent must not go out as the next person to log in.
    const otherUser = this.userId && userId !== this.userId;
    if (otherUser) this.#setOutbox(this.#outbox.filter(({ id }) => this.#sentEarly.has(id)));
    this.#sentEarly.clear();
    this.#everWelcomed = true;
    if (otherUser || (this.conversationId && conversationId !== this.conversationId)) this.#forgetConversation();
    this.userId = userId;
    this.conversationId = conversationId;
    save("localStorage", this.#storageKey, { userId, conversationId });
    this.#extensions = new Set(extensions);
    this.#welcomedAt = Date.now();
    this.#replayEnd = watermark;
    this.#historyEnd ??= watermark;
    this.running = false;
    this.pending = new Map(pending.map(({ id, data }) => [id, data]));
    for (const id of this.#answers.keys()) if (!this.pending.has(id)) this.#answers.delete(id);
    this.#answersUnsent = true;
  }

  #run(status) {
    this.running = status === "started";
    if (!this.#inFlight || this.#extensions.has("receipts")) return;
    // A start alone proves nothing: it may be another tab's turn, with our `busy` still to come.
    if (this.running) this.#inFlight.started = true;
    else if (this.#inFlight.started) this.#confirm(this.#inFlight.id);
  }

  #receipt({ id, seq = this.watermark, handling }) {
    this.watermark = seq;
    this.#confirm(id, handling);
  }

  #persistent(frame) {
    // A server without receipts does not echo our own message either, so a gap in `seq` means that it stored it.
    const isGap = frame.seq > this.watermark + 1 && !this.#extensions.has("receipts");
    if (isGap && this.#lastSentId) this.#confirm(this.#lastSentId);
    this.watermark = frame.seq;
    if (frame.from === "user" && this.#outbox.some(({ id }) => id === frame.id)) this.#confirm(frame.id, frame.handling);
    // `welcome.pending` already says which of the replayed pauses are open.
    if (frame.type === "interrupt" && frame.seq > this.#replayEnd) this.pending.set(frame.id, frame.data);
    if (frame.type === "interrupt_resolved") {
      this.pending.delete(frame.id);
      this.#answers.delete(frame.id);
      // Its `run{started}` follows, and a message sent in between would draw `busy`.
      if (frame.seq > this.#replayEnd && !frame.data?.aborted) this.running = true;
    }
    const chunk = frame.type === "genui" && frame.chunk;
    if (chunk?.name === "client_tool" && frame.seq > this.#historyEnd) {
      this.#runTool(`notify:${chunk.id}`, chunk.payload)?.then((outcome) => {
        if (!outcome.ok) console.error(`mekik: ${outcome.error}`);
      });
    }
  }

  #error(error) {
    if (error.code === "unauthorized") return this.#closed(UNAUTHORIZED);
    if (error.code === "incomplete_resume") return;
    // Before the welcome it is the socket that is refused, and not the answers that wait for one.
    if (this.#welcomedAt === null) return this.#emit("error", error);
    if (this.#inFlight && !ANSWER_ERRORS.includes(error.code)) {
      const { id, text } = this.#inFlight;
      // After a reconnect, news of a running turn comes only after the replay: wait for its end.
      if (error.code === "busy" && this.running) {
        this.#inFlight = null;
        return this.#emit("message", { id, text, state: "queued" });
      }
      this.#release(id);
      return this.#emit("message", { id, text, state: "refused", error });
    }
    const refused = this.#answers.has(error.id) ? [error.id] : [...this.#answers.keys()];
    // A tool's result is kept, since nobody can give it again; the next resume carries it.
    for (const id of refused) if (!this.pending.get(id)?.tool) this.#answers.delete(id);
    // Another tab answered first, and the transcript shows how.
    const late = error.code === "not_interrupted";
    const lostRace = (late && !this.pending.size) || ((late || error.code === "busy") && this.#toolsAnswered);
    if (!lostRace) this.#emit("error", error);
  }

  #confirm(id, handling) {
    if (id === this.#lastSentId) this.#lastSentId = null;
    this.#release(id);
    this.#emit("message", { id, state: "sent", handling });
  }

  #release(id) {
    if (this.#inFlight?.id === id) this.#inFlight = null;
    this.#setOutbox(this.#outbox.filter((message) => message.id !== id));
  }

  #flush() {
    if (this.status !== "open") return;
    if (this.running) return this.#extensions.has("queue") && this.#sendNext();
    for (const [id, { tool }] of this.pending) {
      if (tool) this.#runTool(id, tool)?.then((outcome) => this.answer(id, outcome));
    }
    const aboutToResume =
      this.pending.size > 0 && [...this.pending.keys()].every((id) => this.#answers.has(id) || this.#toolsRun.has(id));
    if (this.#answersUnsent && this.#answers.size) {
      this.#write({ type: "resume", answers: Object.fromEntries(this.#answers) });
      this.#answersUnsent = false;
      this.#toolsAnswered = [...this.#answers.keys()].every((id) => this.pending.get(id)?.tool);
    } else if (!aboutToResume) this.#sendNext();
  }

  #sendNext() {
    if (!this.#outbox.length || this.#inFlight) return;
    const { id, text, meta } = (this.#inFlight = { ...this.#outbox[0] });
    this.#lastSentId = id;
    this.#write({ type: "text", id, data: { text }, meta });
    this.#emit("message", { id, text, state: "sending" });
  }

  /** Run a tool once per call id; resolves to the answer's envelope. Undefined if there is nothing to run. */
  #runTool(callId, call) {
    const tool = this.#tools.get(call?.name);
    if (!tool || this.#toolsRun.has(callId)) return undefined;
    this.#toolsRun.add(callId);
    return Promise.resolve()
      .then(() => tool.run(call.params ?? {}))
      .then((result) => JSON.parse(JSON.stringify({ ok: true, result })))
      .catch((error) => ({ ok: false, error: String(error?.message ?? error) }));
  }

  #write(frame) {
    if (this.status !== "open") return false;
    this.#toolsAnswered = false;
    this.#socket.send(JSON.stringify(frame));
    return true;
  }

  #closed(code) {
    // A server that welcomes and then closes at once must still be backed off from.
    if (this.#welcomedAt !== null && Date.now() - this.#welcomedAt > STABLE_AFTER_MS) this.#failures = 0;
    const unconfirmed = this.#inFlight;
    this.#drop();
    if (unconfirmed) this.#emit("message", { id: unconfirmed.id, text: unconfirmed.text, state: "queued" });
    if (code === UNAUTHORIZED) {
      this.running = false;
      return this.#setStatus("unauthorized");
    }
    if (code === CONVERSATION_DELETED) this.#forgetConversation();
    const ceiling = Math.min(FIRST_RETRY_MS * 2 ** this.#failures++, LONGEST_RETRY_MS);
    this.#timer = setTimeout(() => this.connect(), ceiling * (0.5 + Math.random() / 2));
    this.#setStatus("reconnecting");
    if (code === OVER_A_LIMIT) this.#emit("error", LIMITED);
  }

  #drop() {
    clearTimeout(this.#timer);
    if (this.#socket) {
      this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
      this.#socket.close();
    }
    this.#socket = this.#welcomedAt = this.#inFlight = this.#lastSentId = null;
    this.#helloSent = false;
  }

  #forgetConversation() {
    this.conversationId = undefined;
    this.watermark = 0;
    this.running = false;
    this.#historyEnd = null;
    this.pending.clear();
    this.#answers.clear();
    this.#toolsRun.clear();
    save("localStorage", this.#storageKey, { userId: this.userId });
    this.#emit("reset");
  }

  #setOutbox(messages) {
    this.#outbox = messages;
    save("sessionStorage", this.#storageKey, messages);
  }

  #setStatus(status) {
    if (status === this.status) return;
    this.status = status;
    this.#emit("change");
  }

  #emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}
