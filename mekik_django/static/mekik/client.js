/**
 * A mekik/1 client with no rendering (PROTOCOL.md §1 to §5, §11). client.d.ts describes its public members.
 *
 * The manual promises that it has no imports, so that a project can copy this one file. That is why its three
 * parts are not modules of their own: `Memory` keeps what must outlast the page, `Watchdog` notices a dead
 * socket, and `MekikClient` speaks the protocol.
 *
 * A message stays in the outbox, and an answer in `#answers`, until the server has confirmed or refused it.
 * Both are safe to send twice, so every new socket sends them again.
 *
 * What an earlier page left unsent is neither shown nor sent until a welcome proves that the same person is here.
 */

/** @import * as api from "./client.d.ts" */
/** @typedef {Omit<api.MekikClient, keyof EventTarget>} Declared */
/**
 * A "place" is a person and one of their conversations. `anonymous` is undefined if the server has not said.
 * @typedef {{userId?: string, conversationId?: string, anonymous?: boolean}} Place
 * @typedef {{messages: api.Message[], draft: api.Draft}} Unsent
 * @typedef {{places?: Place[], unsent?: (Place & Unsent)[], answers?: (Place & {id: string, value: unknown})[], ids?: string[]}} Kept
 */

const UNAUTHORIZED = 4401;
const CONVERSATION_DELETED = 4404;
const OVER_A_LIMIT = 4429;
const FIRST_RETRY_MS = 400;
const LONGEST_RETRY_MS = 15000;
const STABLE_AFTER_MS = 5000;
// daphne closes a socket that sends a frame over 1 MiB. We would reconnect and send the frame again, for ever.
const MOST_BYTES = 1_000_000;
const TOO_LARGE = { code: "too_large", message: "it is too large to send" };
const LIMITED = { code: "over_a_limit", message: "the server closed the socket at one of its limits" };
const NO_UPLOADS = { code: "no_uploads", message: "this server takes no files" };
const ANSWER_ERRORS = ["incomplete_resume", "not_interrupted", "invalid_answer"];
const EXTENSIONS = ["receipts", "queue", "withdraw", "conversations", "heartbeat", "uploads", "runs", "events"];
const REPLIES = ["pong", "conversation_list", "upload_ticket"];
const REPLY_WITHIN_MS = 20000;
const PING_AFTER_SECONDS = 5;
const PONG_WITHIN_SECONDS = 4;
const WELCOME_WITHIN_SECONDS = 15;
// The server reads no more ids than this from an anonymous visitor.
const MOST_IDS = 200;
/** @type {Unsent} */
const NOTHING = { messages: [], draft: { text: "", files: [] } };

/** @param {unknown} value */
const isTooLarge = (value) => new Blob([JSON.stringify(value)]).size > MOST_BYTES;

/** JSON with sorted keys, since the server may store them in another order. @param {unknown} value */
const canonical = (value) =>
  JSON.stringify(value ?? null, (_, part) =>
    part?.constructor === Object ? Object.fromEntries(Object.entries(part).sort(([a], [b]) => (a < b ? -1 : 1))) : part,
  );

/** @type {(earlier: Unsent, later: Unsent) => Unsent} */
const joined = (earlier, later) => ({
  messages: [...earlier.messages.filter(({ id }) => !later.messages.some((other) => other.id === id)), ...later.messages],
  draft: {
    text: [earlier.draft.text, later.draft.text].filter(Boolean).join(" "),
    files: [...earlier.draft.files, ...later.draft.files],
  },
});

/** @type {(one: Place, other: Place) => boolean} */
const isSamePlace = (one, other) => one.userId === other.userId && one.conversationId === other.conversationId;

/**
 * An equal user id is not enough, because an anonymous visitor may claim the id of the user who has just logged out.
 * @type {(before: Place, now: Place) => boolean}
 */
function isSamePerson(before, now) {
  if (!before.userId || isSamePlace(before, now)) return true;
  const canTell = now.anonymous !== undefined || !before.conversationId;
  return canTell && before.userId === now.userId && before.anonymous === now.anonymous;
}

/** One JSON value in the browser's storage. If that is blocked or full, the value lasts as long as the page.
 * @template Value */
class Stored {
  #area;
  #key;
  /** @type {Value | null} */
  #copy = null;

  /** @param {"localStorage" | "sessionStorage"} area @param {string | null} key */
  constructor(area, key) {
    this.#area = area;
    this.#key = key;
  }

  /** @returns {Value | null} */
  read() {
    try {
      return this.#key ? JSON.parse(globalThis[this.#area].getItem(this.#key) ?? "null") : this.#copy;
    } catch {
      return this.#copy;
    }
  }

  /** @param {Value | null} value */
  write(value) {
    this.#copy = value;
    try {
      if (this.#key && value) globalThis[this.#area].setItem(this.#key, JSON.stringify(value));
      else if (this.#key) globalThis[this.#area].removeItem(this.#key);
    } catch {
      this.#key = null;
    }
  }
}

/**
 * What must outlast the page.
 *
 * Each tab keeps, in sessionStorage, its own place and the messages and the draft that it has not sent. All tabs share,
 * in localStorage, the place at which a new tab opens, the unsent answers, and an anonymous visitor's conversation ids.
 * The visitor sends those ids to prove which conversations are theirs.
 *
 * Both storages keep one place for the anonymous visitor and one for the logged-in user, so that logging in or out
 * loses neither conversation.
 */
class Memory {
  /** @type {Stored<Place>} The place last used in any tab. Its key and its shape are those of release 0.1.0. */
  #latest;
  /** @type {Stored<Kept>} */
  #browser;
  /** @type {Stored<Kept>} */
  #tab;

  /** @param {string | null} key */
  constructor(key) {
    this.#latest = new Stored("localStorage", key);
    this.#browser = new Stored("localStorage", key && `${key}#more`);
    this.#tab = new Stored("sessionStorage", key && `${key}#more`);
    const latest = this.#latest.read();
    // A tab that still runs release 0.1.0 may have changed that entry, and the page may have removed it to start
    // afresh. Either way, our other entries follow it.
    if (!latest) {
      this.#browser.write(null);
      this.#change(this.#tab, "places", () => []);
    } else if (!isSamePlace(latest, this.#browser.read()?.places?.[0] ?? {})) this.remember(latest);
    /** @type {Stored<api.Message[]>} The messages that release 0.1.0 left unsent in this tab. */
    const releasedOutbox = new Stored("sessionStorage", key);
    const messages = releasedOutbox.read();
    if (messages?.length) this.keepUnsent(latest ?? {}, { ...NOTHING, messages });
    releasedOutbox.write(null);
  }

  /** The known places: this tab's, and then those that the tabs share. Each list has the latest first. */
  get places() {
    return [this.#tab, this.#browser].flatMap((stored) => stored.read()?.places ?? []);
  }

  get anonymousUserId() {
    const { places } = this;
    return (places.find(({ anonymous }) => anonymous) ?? places.find(({ anonymous }) => anonymous !== false))?.userId;
  }

  get ids() {
    return this.#browser.read()?.ids ?? [];
  }

  /** @param {Place} place */
  remember(place) {
    for (const stored of [this.#tab, this.#browser]) {
      this.#change(stored, "places", (places) => [
        place,
        ...places.filter(({ userId, anonymous }) => userId !== place.userId && anonymous !== place.anonymous),
      ]);
    }
    this.#latest.write({ userId: place.userId, conversationId: place.conversationId });
    if (place.conversationId && place.anonymous !== false) this.rememberIds([place.conversationId]);
  }

  /** @param {string[]} first */
  rememberIds(first) {
    this.#change(this.#browser, "ids", (ids) => [...new Set([...first, ...ids])].slice(0, MOST_IDS));
  }

  /** @param {Place} place @returns {Unsent} */
  unsent(place) {
    const { messages, draft } = this.#tab.read()?.unsent?.find((kept) => isSamePlace(kept, place)) ?? NOTHING;
    return { messages, draft };
  }

  /** @param {Place} place @param {Unsent} unsent */
  keepUnsent(place, { messages, draft }) {
    const kept = messages.length || draft.text || draft.files.length ? [{ ...place, messages, draft }] : [];
    this.#change(this.#tab, "unsent", (all) => [...all.filter((other) => !isSamePlace(other, place)), ...kept]);
  }

  /** @param {Place} place */
  answers(place) {
    return (this.#browser.read()?.answers ?? []).filter((kept) => isSamePlace(kept, place));
  }

  /**
   * Store an unsent answer, or remove it if `value` is undefined.
   * @param {Place} place @param {string} id @param {unknown} value
   */
  keepAnswer(place, id, value) {
    this.#change(this.#browser, "answers", (all) => [
      ...all.filter((kept) => kept.id !== id || !isSamePlace(kept, place)),
      ...(value === undefined ? [] : [{ ...place, id, value }]),
    ]);
  }

  /** Remove what other logged-in users have left unsent. An anonymous visitor's stays. @param {Place} place */
  forgetOtherUsers(place) {
    /** @param {Place} kept */
    const stays = (kept) => kept.anonymous || (kept.userId && isSamePerson(kept, place));
    this.#change(this.#tab, "unsent", (all) => all.filter(stays));
    this.#change(this.#browser, "answers", (all) => all.filter(stays));
  }

  /**
   * Other tabs write too, so each change starts from what is stored now.
   * @template {keyof Kept} Name
   * @param {Stored<Kept>} stored @param {Name} name @param {(list: NonNullable<Kept[Name]>) => Kept[Name]} change
   */
  #change(stored, name, change) {
    const kept = stored.read() ?? {};
    const before = kept[name] ?? [];
    const after = change(before);
    if (JSON.stringify(after) !== JSON.stringify(before)) stored.write({ ...kept, [name]: after });
  }
}

/** Finds out that a socket is dead although it has not closed, as with a frozen server or a lost network. */
class Watchdog {
  #ping;
  #giveUp;
  /** @type {ReturnType<typeof setInterval> | undefined} */
  #timer;
  #quietSeconds = 0;
  /** @type {number | null} Null while no sign of life is due. */
  #secondsLeft = null;
  /**
   * Multiplies the waits. It doubles with each socket that we give up, so that a slow network gets a large frame
   * through in the end.
   */
  #patience = 1;

  /** @param {() => boolean} ping Sends a ping, or returns false if it cannot. @param {() => void} giveUp */
  constructor(ping, giveUp) {
    this.#ping = ping;
    this.#giveUp = giveUp;
  }

  start() {
    this.#secondsLeft = WELCOME_WITHIN_SECONDS * this.#patience;
    this.#timer = setInterval(() => this.#tick(), 1000);
  }

  stop() {
    clearInterval(this.#timer);
  }

  /** @param {string} type The type of the frame that came. */
  heard(type) {
    this.#quietSeconds = 0;
    this.#secondsLeft = null;
    if (type === "pong") this.#patience = 1;
  }

  /** Send a ping, and give the socket up unless some frame comes soon. */
  check() {
    if (this.#secondsLeft === null && this.#ping()) this.#secondsLeft = PONG_WITHIN_SECONDS * this.#patience;
  }

  #tick() {
    this.#quietSeconds++;
    if (this.#secondsLeft === null) {
      if (this.#quietSeconds >= PING_AFTER_SECONDS && !globalThis.document?.hidden) this.check();
    } else if (--this.#secondsLeft <= 0) {
      this.#patience = Math.min(this.#patience * 2, 16);
      this.#giveUp();
    }
  }
}

/** An answer with a password in it is never put into the browser's storage. @param {api.Pause} pause */
const asksForPassword = ({ ui }) => JSON.stringify(ui ?? null).includes('"type":"password"');

// crypto.randomUUID is missing on plain-HTTP pages.
function messageId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return `msg-${Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}

/** @implements {Declared} */
export class MekikClient extends EventTarget {
  /** @type {api.Status} */
  status = "closed";
  running = false;
  watermark = 0;
  /** @type {string | undefined} */
  userId;
  /** @type {string | undefined} */
  conversationId;
  /** @type {Map<string, api.Pause>} */
  pending = new Map();
  /** @type {api.Token | undefined} */
  token;
  /** @type {api.Meta | undefined} */
  meta;
  /** @type {api.UploadLimits | undefined} */
  uploadLimits;

  #url;
  #storageKey;
  #memory;
  #watchdog = new Watchdog(
    () => this.#extensions.has("heartbeat") && this.#post({ type: "ping" }),
    () => this.#closed(),
  );
  /** @type {WebSocket | null} */
  #socket = null;
  /** @type {{userId?: string} | null} */
  #helloSent = null;
  /** @type {boolean | undefined} */
  #anonymous;
  /** @type {Set<string>} Those of EXTENSIONS that the server has. Release 0.1.0 and upstream have none. */
  #extensions = new Set();
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;
  #failures = 0;
  /** @type {number | null} */
  #welcomedAt = null;
  #replayEnd = 0;
  /** @type {number | null} */
  #historyEnd = null;
  #readUpTo = 0;
  #unsent = NOTHING;
  /** What an earlier page left unsent in this conversation. It is held back until a welcome says who is here. */
  #held;
  #everWelcomed = false;
  /** @type {(api.Message & {started?: boolean}) | null} */
  #inFlight = null;
  /** @type {string | null} */
  #lastSentId = null;
  /** @type {Map<string, unknown>} */
  #answers = new Map();
  #answersUnsent = false;
  /** @type {Map<string, unknown>} What the person answered, to compare with how each pause closes. */
  #given = new Map();
  /** @type {Map<string, "sent" | "late">} What became of each answer, as far as the server has told us. */
  #outcomes = new Map();
  /** @type {string[]} The pauses that the last frame we sent answered or withdrew. */
  #lastPauses = [];
  /** Whether the last resume held tool results only, which another tab may have given first. */
  #toolsAnswered = false;
  /** @type {Map<string, api.Tool>} */
  #tools = new Map();
  /** @type {Set<string>} */
  #toolsRun = new Set();
  /** @type {Set<{type: string, resolve: (data: any) => void, reject: (error: Error) => void}>} */
  #awaited = new Set();

  /** @param {string | URL} url @param {api.Options} [options] */
  constructor(url, { token, meta, storageKey = `mekik:${url}` } = {}) {
    super();
    this.#url = new URL(url, globalThis.location?.href).href.replace(/^http/, "ws");
    this.#storageKey = storageKey;
    this.#memory = new Memory(storageKey);
    this.token = token;
    this.meta = meta;
    const [place] = this.#memory.places;
    this.userId = place?.userId;
    this.conversationId = place?.conversationId;
    this.#anonymous = place?.anonymous;
    this.#held = this.#memory.unsent(this.#place);
  }

  get outbox() {
    return [...this.#unsent.messages];
  }

  get draft() {
    return this.#unsent.draft;
  }

  set draft(draft) {
    this.#setUnsent({ draft });
    this.#emit("change");
  }

  connect() {
    this.#drop();
    const socket = (this.#socket = new WebSocket(this.#url));
    socket.onopen = () => this.#hello(socket);
    socket.onmessage = (event) => this.#receive(JSON.parse(event.data));
    socket.onclose = (event) => this.#closed(event.code);
    this.#watchdog.start();
    globalThis.addEventListener?.("storage", this.#followOtherTabs);
    this.#setStatus(this.status === "reconnecting" ? "reconnecting" : "connecting");
  }

  close() {
    this.#drop();
    this.#setStatus("closed");
  }

  newConversation() {
    const { text, files } = this.draft;
    this.draft = { text: "", files };
    this.#moveTo(undefined, { messages: [], draft: { text, files: [] } });
  }

  /** @param {string} id */
  open(id) {
    if (typeof id !== "string" || !id) throw new TypeError("open needs the id of a conversation.");
    if (id !== this.conversationId) this.#moveTo(id, NOTHING);
    else if (this.status !== "open") this.connect();
  }

  get canList() {
    return this.#extensions.has("conversations");
  }

  async listConversations() {
    const ids = this.#anonymous ? this.#memory.ids : undefined;
    /** @type {{conversations: api.Conversation[]}} */
    const { conversations } = await this.#ask("conversations", { type: "list_conversations", ids }, "conversation_list");
    // These go first, so that it is the empty conversations whose ids are pushed out.
    if (ids) this.#memory.rememberIds(conversations.map(({ id }) => id));
    return conversations;
  }

  markRead() {
    if (!this.canList || this.status !== "open" || this.watermark <= this.#readUpTo) return;
    this.#readUpTo = this.watermark;
    this.#post({ type: "read", seq: this.watermark });
  }

  /** @returns {Promise<api.UploadTicket>} */
  async uploadTicket() {
    const ticket = await this.#ask("uploads", { type: "upload_ticket" }, "upload_ticket");
    return { ...ticket, url: new URL(ticket.url, this.#url.replace(/^ws/, "http")).href };
  }

  /** @param {string} text @param {api.SendOptions} [options] */
  send(text, { id = messageId(), meta, files } = {}) {
    const message = { id, text, meta, ...(files?.length ? { files } : {}) };
    if (isTooLarge([text, meta])) {
      this.#tell(message, "refused", TOO_LARGE);
      return id;
    }
    this.#setUnsent({ messages: [...this.outbox.filter((other) => other.id !== id), message] });
    if (this.#everWelcomed) this.#memory.remember(this.#place);
    this.#tell(message, "queued");
    this.#flush();
    return id;
  }

  /** @param {string} id @param {unknown} value */
  answer(id, value) {
    const pause = this.pending.get(id);
    if (!pause) return false;
    if (isTooLarge([...this.#answers, value])) {
      if (pause.tool) value = { ok: false, error: "the result is too large to send" };
      else {
        this.#emit("error", TOO_LARGE);
        return false;
      }
    }
    value ??= null;
    this.#answers.set(id, value);
    this.#outcomes.delete(id);
    if (!pause.tool) {
      this.#given.set(id, value);
      this.#memory.keepAnswer(this.#place, id, asksForPassword(pause) ? undefined : value);
      this.#memory.remember(this.#place);
    }
    this.#answersUnsent = true;
    this.#flush();
    this.#emit("change");
    return true;
  }

  /** @param {string} id */
  isAnswered(id) {
    return this.#answers.has(id);
  }

  /** @param {string} id @returns {api.AnswerState | undefined} */
  answerState(id) {
    if (this.#outcomes.has(id) || !this.#answers.has(id)) return this.#outcomes.get(id);
    return this.status === "open" && !this.#answersUnsent ? "sending" : "queued";
  }

  /** An event is never queued, since the server would act twice on a repeat. @param {api.ComponentEvent} event */
  sendEvent({ streamId, eventType, scope, component, payload, id, keep }) {
    return this.#write({ type: "genui_event", streamId, eventType, scope, component, payload, id, keep });
  }

  abort() {
    return this.#write({ type: "abort" });
  }

  get canWithdraw() {
    const events = [...this.pending.values()].map(({ event }) => event);
    return this.#extensions.has("withdraw") && !events.includes("typed_answer") && !events.includes("waiting");
  }

  /** @param {string} id */
  withdraw(id) {
    return this.#write({ type: "withdraw", id }, [id]);
  }

  /** @param {api.Tool} tool */
  registerTool(tool) {
    if (!tool.name || typeof tool.run !== "function") {
      throw new TypeError("A client tool needs a name and a run function.");
    }
    this.#tools.set(tool.name, tool);
    if (this.#helloSent) {
      this.#socket?.send(JSON.stringify({ type: "client_tools", tools: this.#declared() }));
    }
    this.#flush();
  }

  /** @returns {Place} */
  get #place() {
    return { userId: this.userId, conversationId: this.conversationId, anonymous: this.#anonymous };
  }

  /** When another tab finds someone else logged in, or nobody, this one must not go on showing a user's chat.
   * @param {StorageEvent} event */
  #followOtherTabs = ({ key, newValue }) => {
    const isUsers = this.#anonymous === false && this.#welcomedAt !== null;
    if (isUsers && key === this.#storageKey && JSON.parse(newValue ?? "{}").userId !== this.userId) this.connect();
  };

  #declared() {
    return [...this.#tools.values()].map(({ run, ...declaration }) => declaration);
  }

  /** @param {WebSocket} socket */
  async #hello(socket) {
    let token;
    try {
      token = typeof this.token === "function" ? await this.token() : this.token;
    } catch (error) {
      socket.close();
      throw error;
    }
    if (socket.readyState !== WebSocket.OPEN) return;
    // We send the anonymous visitor's id, which the server ignores if someone is logged in. A logged-in user's id is
    // never sent, because after a logout the server would take it for an anonymous visitor's.
    const userId = (this.#anonymous !== false && this.userId) || this.#memory.anonymousUserId;
    const { conversationId, watermark, meta } = this;
    const tools = this.#tools.size ? this.#declared() : undefined;
    const hello = { type: "hello", userId, conversationId, watermark, token, meta, tools, extensions: EXTENSIONS };
    socket.send(JSON.stringify(hello));
    this.#helloSent = { userId };
  }

  /** @param {api.Frame} frame */
  #receive(frame) {
    const { type, seq, data } = frame;
    this.#watchdog.heard(type);
    // A rich message may have the type of a reply, but it has a `seq`.
    if (seq === undefined && REPLIES.includes(type)) return this.#replied(frame);
    if (type === "welcome") {
      if (!this.#arrive(data)) return;
      this.#welcome(data);
    } else if (type === "run") this.#run(data.status);
    else if (type === "error") this.#error(data);
    else if (type === "text_receipt") this.#receipt(data);
    else if (seq !== undefined && seq <= this.watermark) return;
    else if (seq) this.#persistent(frame, seq);
    const position = seq ?? (type === "past_run" ? this.watermark : Infinity);
    this.#emit("frame", { frame, history: position <= (this.#historyEnd ?? 0) });
    if (this.#welcomedAt !== null && this.watermark >= this.#replayEnd) this.#setStatus("open");
    this.#flush();
    if (type !== "genui") this.#emit("change");
  }

  /**
   * Take the place that a welcome names. Returns false if the client connects again instead, to go elsewhere.
   * @param {api.Welcome} welcome
   */
  #arrive({ userId, conversationId, anonymous }) {
    const asked = this.#place;
    const asserted = this.#helloSent?.userId;
    // The server made up a visitor's id for us, but another tab has been given one meanwhile. We connect again with
    // that one, because under two ids each would list only some of the visitor's conversations.
    if (anonymous && !asserted && this.#memory.anonymousUserId) {
      this.connect();
      return false;
    }
    // An older server does not send `anonymous`. If it replaced the id that we asserted, then someone is logged in.
    const place = { userId, conversationId, anonymous: anonymous ?? (asserted && asserted !== userId ? false : undefined) };
    const isElsewhere = Boolean(asked.conversationId) && conversationId !== asked.conversationId;
    const isNewPerson = !isSamePerson(asked, place);
    let unsent = joined(this.#held, this.#unsent);
    if (isNewPerson) {
      // What one person left unsent must not go out in the next person's name. But what was written on this page before
      // its first welcome was written by whoever is here now, so they keep it.
      if (!this.#everWelcomed) this.#memory.keepUnsent(asked, this.#held);
      unsent = this.#everWelcomed ? NOTHING : this.#unsent;
    } else this.#memory.keepUnsent(asked, NOTHING);
    this.#memory.forgetOtherUsers(place);
    // If a different person was put into a new conversation, we take them back to the one that they used last.
    const last = this.#memory.places.find((known) => known.userId === userId)?.conversationId;
    const goesBack = isNewPerson && isElsewhere && Boolean(last) && last !== asked.conversationId && last !== conversationId;
    const shown = this.outbox.length;
    this.#everWelcomed = true;
    this.userId = userId;
    this.#anonymous = place.anonymous;
    if (goesBack) {
      this.#moveTo(last, unsent);
      return false;
    }
    if (isNewPerson || isElsewhere) this.#enter(conversationId, unsent);
    if (isNewPerson) unsent = joined(this.#held, unsent);
    this.conversationId = conversationId;
    this.#held = NOTHING;
    this.#setUnsent(unsent);
    // Only the first welcome in a conversation makes it the latest place. A background tab that merely reconnects must
    // not change where a new tab opens.
    if (this.#historyEnd === null) this.#memory.remember(place);
    if (isNewPerson || this.outbox.length > shown) for (const message of this.outbox) this.#tell(message, "queued");
    return true;
  }

  /** @param {api.Welcome} welcome */
  #welcome({ watermark, pending, extensions, uploads }) {
    this.#extensions = new Set(extensions);
    this.uploadLimits = uploads;
    this.#welcomedAt = Date.now();
    this.#replayEnd = watermark;
    this.#historyEnd ??= watermark;
    this.#readUpTo = 0;
    this.running = false;
    this.pending = new Map(pending.map(({ id, data }) => [id, data]));
    for (const { id, value } of this.#memory.answers(this.#place)) {
      if (this.#answers.has(id)) continue;
      this.#answers.set(id, value);
      this.#given.set(id, value);
    }
    for (const id of this.#answers.keys()) if (!this.pending.has(id)) this.#dropAnswer(id);
    this.#answersUnsent = true;
  }

  /** @param {string} status */
  #run(status) {
    this.running = status === "started";
    if (!this.#inFlight || this.#extensions.has("receipts")) return;
    // Without receipts, our message counts as stored once a turn has started and ended. The start alone proves nothing:
    // it may be another tab's turn, and our message may yet be refused as `busy`.
    if (this.running) this.#inFlight.started = true;
    else if (this.#inFlight.started) this.#confirm(this.#inFlight.id);
  }

  /** @param {{id: string, seq?: number, handling?: api.Handling}} receipt */
  #receipt({ id, seq = this.watermark, handling }) {
    this.watermark = seq;
    this.#confirm(id, handling);
  }

  /** @param {api.Frame} frame @param {number} seq */
  #persistent({ type, id = "", from, handling, data, chunk }, seq) {
    // A server without receipts does not echo our own message either, so a gap in `seq` means that it stored it.
    const isGap = seq > this.watermark + 1 && !this.#extensions.has("receipts");
    if (isGap && this.#lastSentId) this.#confirm(this.#lastSentId);
    this.watermark = seq;
    if (from === "user" && this.outbox.some((message) => message.id === id)) this.#confirm(id, handling);
    // `welcome.pending` already says which of the replayed pauses are open.
    if (type === "interrupt" && seq > this.#replayEnd) this.pending.set(id, data);
    if (type === "interrupt_resolved") {
      this.pending.delete(id);
      this.#dropAnswer(id);
      if (this.#given.has(id) && canonical(this.#given.get(id)) !== canonical(data?.answer)) this.#outcomes.set(id, "late");
      this.#given.delete(id);
      // The resumed turn's `run{started}` comes next. A message that we sent before it would be refused as `busy`.
      if (seq > this.#replayEnd && !data?.aborted) this.running = true;
    }
    if (type === "genui" && chunk?.name === "client_tool" && seq > (this.#historyEnd ?? 0)) {
      this.#runTool(`notify:${chunk.id}`, chunk.payload)?.then((outcome) => {
        if (!outcome.ok) console.error(`mekik: ${outcome.error}`);
      });
    }
  }

  /** @param {api.Refusal} error */
  #error(error) {
    if (error.code === "unauthorized") return this.#closed(UNAUTHORIZED);
    if (error.code === "incomplete_resume") {
      // The server keeps the answers that it has, and its message names the pauses that lack one.
      for (const id of this.#lastPauses) if (this.#answers.has(id) && !error.message.includes(id)) this.#outcomes.set(id, "sent");
      return;
    }
    // An error before the welcome is about the socket, and one with an `eventId` about a component's event. Neither
    // refuses our message or our answers.
    if (this.#welcomedAt === null || error.eventId) return this.#emit("error", error);
    if (this.#inFlight && !ANSWER_ERRORS.includes(error.code)) {
      const message = this.#inFlight;
      // After a reconnect we learn of a running turn only after the replay, so we may have sent too early. The message
      // goes back into the queue, to be sent when that turn ends.
      if (error.code === "busy" && this.running) {
        this.#inFlight = null;
        return this.#tell(message, "queued");
      }
      this.#release(message.id);
      return this.#tell(message, "refused", error);
    }
    const mayBeLate = error.code === "not_interrupted" || error.code === "busy";
    for (const id of error.id && this.#answers.has(error.id) ? [error.id] : [...this.#answers.keys()]) {
      // A tool's result is kept, because the tool does not run twice. The next resume sends it again.
      if (!this.pending.get(id)?.tool) this.#dropAnswer(id);
      if (!mayBeLate) this.#given.delete(id);
    }
    // If another tab answered first, we report no error, because the transcript shows how the pause was answered.
    const areClosed = this.#lastPauses.length > 0 && !this.#lastPauses.some((id) => this.pending.has(id));
    const lostRace = mayBeLate && (areClosed || this.#toolsAnswered || (error.code !== "busy" && !this.pending.size));
    if (!lostRace) this.#emit("error", error);
  }

  /** @param {string} id */
  #dropAnswer(id) {
    this.#answers.delete(id);
    this.#outcomes.delete(id);
    this.#memory.keepAnswer(this.#place, id, undefined);
  }

  /** @param {string} id @param {api.Handling} [handling] */
  #confirm(id, handling) {
    if (id === this.#lastSentId) this.#lastSentId = null;
    this.#release(id);
    this.#emit("message", { id, state: "sent", handling });
  }

  /** @param {string} id */
  #release(id) {
    if (this.#inFlight?.id === id) this.#inFlight = null;
    this.#setUnsent({ messages: this.outbox.filter((message) => message.id !== id) });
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
      this.#write({ type: "resume", answers: Object.fromEntries(this.#answers) }, [...this.#answers.keys()]);
      this.#answersUnsent = false;
      this.#toolsAnswered = [...this.#answers.keys()].every((id) => this.pending.get(id)?.tool);
    } else if (!aboutToResume) this.#sendNext();
  }

  /** @returns {void} */
  #sendNext() {
    const [message] = this.outbox;
    if (!message || this.#inFlight) return;
    // Release 0.1.0 would store the text, and ignore the files.
    if (message.files && !this.#extensions.has("uploads")) {
      this.#release(message.id);
      this.#tell(message, "refused", NO_UPLOADS);
      return this.#sendNext();
    }
    const { id, text, meta, files } = (this.#inFlight = { ...message });
    this.#lastSentId = id;
    this.#write({ type: "text", id, data: { text, files: files?.map((file) => file.id) }, meta });
    this.#tell(message, "sending");
  }

  /**
   * Run a tool once per call id; resolves to the answer's envelope. Undefined if there is nothing to run.
   * @param {string} callId @param {api.ToolCall} call
   */
  #runTool(callId, call) {
    const tool = this.#tools.get(call?.name);
    if (!tool || this.#toolsRun.has(callId)) return undefined;
    this.#toolsRun.add(callId);
    return Promise.resolve()
      .then(() => tool.run(call.params ?? {}))
      .then((result) => JSON.parse(JSON.stringify({ ok: true, result })))
      .catch((error) => ({ ok: false, error: String(error?.message ?? error) }));
  }

  /** Send a frame that the server may refuse. @param {object} frame @param {string[]} pauses Those that it is about. */
  #write(frame, pauses = []) {
    if (this.status !== "open") return false;
    this.#toolsAnswered = false;
    this.#lastPauses = pauses;
    this.#post(frame);
    this.#watchdog.check();
    return true;
  }

  /** @param {object} frame */
  #post(frame) {
    if (this.#welcomedAt === null) return false;
    this.#socket?.send(JSON.stringify(frame));
    return true;
  }

  /**
   * Resolves to the data of the next frame of that type.
   * @param {string} extension @param {object} frame @param {string} type @returns {Promise<any>}
   */
  #ask(extension, frame, type) {
    return new Promise((resolve, reject) => {
      if (this.#welcomedAt === null) throw new Error("The client is not connected.");
      if (!this.#extensions.has(extension)) throw new Error(`The server does not offer ${extension}.`);
      const awaited = { type, resolve, reject };
      this.#awaited.add(awaited);
      setTimeout(() => this.#awaited.delete(awaited) && reject(new Error("The server did not reply.")), REPLY_WITHIN_MS);
      this.#post(frame);
      this.#watchdog.check();
    });
  }

  /** @param {api.Frame} frame */
  #replied({ type, data }) {
    const first = [...this.#awaited].find((awaited) => awaited.type === type);
    if (first && this.#awaited.delete(first)) first.resolve(data);
  }

  /** @param {number} [code] */
  #closed(code) {
    // A server that welcomes and then closes at once must still be backed off from.
    if (this.#welcomedAt !== null && Date.now() - this.#welcomedAt > STABLE_AFTER_MS) this.#failures = 0;
    const unconfirmed = this.#inFlight;
    this.#drop();
    if (unconfirmed) this.#tell(unconfirmed, "queued");
    if (code === UNAUTHORIZED) {
      this.running = false;
      return this.#setStatus("unauthorized");
    }
    if (code === CONVERSATION_DELETED) {
      this.#memory.keepUnsent(this.#place, NOTHING);
      this.#enter(undefined, this.#unsent);
    }
    const ceiling = Math.min(FIRST_RETRY_MS * 2 ** this.#failures++, LONGEST_RETRY_MS);
    this.#timer = setTimeout(() => this.connect(), ceiling * (0.5 + Math.random() / 2));
    this.#setStatus("reconnecting");
    if (code === OVER_A_LIMIT) this.#emit("error", LIMITED);
  }

  #drop() {
    clearTimeout(this.#timer);
    this.#watchdog.stop();
    globalThis.removeEventListener?.("storage", this.#followOtherTabs);
    for (const { reject } of this.#awaited) reject(new Error("The client is not connected."));
    this.#awaited.clear();
    if (this.#socket) {
      this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
      this.#socket.close();
    }
    this.#socket = this.#welcomedAt = this.#inFlight = this.#lastSentId = this.#helloSent = null;
  }

  /**
   * The old socket is closed first. Otherwise, what a listener of `reset` sends would reach the old conversation.
   * @param {string | undefined} conversationId @param {Unsent} unsent
   */
  #moveTo(conversationId, unsent) {
    this.connect();
    this.#enter(conversationId, unsent);
  }

  /**
   * Leave this conversation for another. What is unsent in the old one stays in the storage, for a return to it.
   * @param {string | undefined} conversationId Undefined for a new one. @param {Unsent} unsent What to take along.
   */
  #enter(conversationId, unsent) {
    this.conversationId = conversationId;
    this.watermark = 0;
    this.running = false;
    this.#historyEnd = null;
    for (const each of [this.pending, this.#answers, this.#given, this.#outcomes, this.#toolsRun]) each.clear();
    this.#held = this.#memory.unsent(this.#place);
    this.#setUnsent(unsent);
    this.#memory.remember(this.#place);
    this.#emit("reset");
  }

  /** @param {Partial<Unsent>} changes */
  #setUnsent(changes) {
    this.#unsent = { ...this.#unsent, ...changes };
    this.#memory.keepUnsent(this.#place, joined(this.#held, this.#unsent));
  }

  /** @param {api.Status} status */
  #setStatus(status) {
    if (status === this.status) return;
    this.status = status;
    this.#emit("change");
  }

  /** @param {api.Message} message @param {api.MessageState} state @param {api.Refusal} [error] */
  #tell({ id, text, files }, state, error) {
    this.#emit("message", { id, text, state, ...(files && { files }), ...(error && { error }) });
  }

  /** @template {keyof api.EventDetails} Type @param {Type} type @param {api.EventDetails[Type]} [detail] */
  #emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}
