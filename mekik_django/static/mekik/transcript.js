/** Turns frames into the items on screen. Live frames and replayed ones take the same path. */

import { Bubbles } from "./bubbles.js";
import { h, list, t, text } from "./dom.js";
import { ACCEPTED, ComponentEvents } from "./events.js";
import { Files } from "./files.js";
import { reopenChoices, spendChoices } from "./genui.js";
import { Mount } from "./mount.js";
import { Pause } from "./pause.js";
import { skillTrace, stopNote, toolTrace } from "./traces.js";
import { Turn } from "./turn.js";

export class Transcript {
  // `aria-live` is off, or a screen reader would read each token. The chat announces whole replies itself.
  element = h("div.transcript", { role: "log", "aria-live": "off", "aria-label": t("Conversation") });
  #client;
  #registry;
  #actions;
  #bubbles;
  #events;
  #files;
  #turn = new Turn();
  #lastStreamed = "";
  #lastItem = null;
  /**
   * The note that ended the last stopped run, or the pause if that was withdrawn. It keeps a note from being repeated.
   */
  #stoppedAt = null;
  #own = new Map();
  #messages = new Map();
  #traces = new Map();
  #pauses = new Map();
  #mounts = new Map();
  /** The item that each frame of a component or a rich message went to, by the frame's `seq`. */
  #itemsBySeq = new Map();
  /** The keys of the traces that this run has begun, and the `data` of the answers with which it began. */
  #run = { calls: new Set(), answers: [] };
  #unspoken = new Set();
  #history = false;
  /** Whether a message has been queued since the last message that began its turn at once. */
  #hasQueued = false;
  #replaysRuns = false;

  /** `actions` has `send(text, id?, files?)` and `emit(event)`. */
  constructor(client, registry, actions) {
    this.#client = client;
    this.#registry = registry;
    this.#actions = actions;
    this.#bubbles = new Bubbles(registry);
    this.#events = new ComponentEvents(this.element, actions.emit);
    this.#files = new Files(client);
  }

  add(frame, history) {
    this.#history = history;
    const { type, id, data } = frame;
    if (type === "welcome") this.#welcome(list(data.extensions));
    else if (type === "run" || (type === "past_run" && !frame.seq)) this.#runStatus(data, type === "past_run");
    else if (type === "genui" && frame.chunk.name === ACCEPTED) this.#accepted(frame.chunk.payload);
    else if (type === "genui") this.#chunk(frame);
    else if (type === "tool_call" || type === "skill") this.#trace(type, data);
    else if (type === "interrupt") this.#pause(id, data);
    else if (type === "interrupt_resolved") {
      this.#pauses.get(id)?.resolve(data ?? {});
      this.#run.answers.push(data ?? {});
      if (data?.aborted) this.#endTurn();
      else this.#turn.nextPass();
    } else if (frame.from === "user") this.#userText(frame);
    else if (frame.posted) this.#post(frame);
    else if (frame.seq) this.#message(frame);
  }

  /** Bring the pauses in line with the client, and show any that the replay did not hold. */
  update() {
    if (this.#client.status === "open") {
      for (const [id, data] of this.#client.pending) if (!this.#pauses.has(id)) this.#pause(id, data);
    }
    for (const pause of this.#pauses.values()) pause.update();
    this.#files.link();
  }

  /** Show one of this tab's messages as "queued", "sending", "sent" or, with a reason, "refused". */
  showOwn({ id, text: words, files, state, handling }, reason) {
    if (!this.#own.has(id)) this.#own.set(id, this.#userItem(words, files));
    const item = this.#own.get(id);
    if (!item.isConnected) this.element.append(item);
    const onclick = () => this.#actions.send(words, id, files);
    const retry = h("button.retry", { type: "button", onclick }, t("Try again"));
    if (state === "sent" && item.dataset.state === "sent") return;
    item.querySelector(".note")?.remove();
    if (state === "refused") {
      item.append(h("p.note", null, t("Not sent."), " ", reason, " ", retry));
      reopenChoices(this.element);
    }
    if (state === "queued") {
      item.append(h("p.note", null, t("Waiting to send")));
      if (item.dataset.state !== "sending") this.element.append(item);
    }
    if (state === "sent") this.#placeStored(item, handling);
    item.dataset.state = state;
  }

  /** Show a refusal at the form or the component that it is about. False if there is none. */
  showErrors(error, reason) {
    const { id, errors } = error;
    return Boolean(errors && this.#pauses.get(id)?.showErrors(errors)) || this.#events.refused(error, reason);
  }

  /** Draw again what is shown under a name whose renderer has changed. */
  redraw(name) {
    for (const mount of this.#mounts.values()) if (mount.name === name) mount.draw();
    for (const pause of this.#pauses.values()) if (pause.component === name) pause.draw();
  }

  /** The text of what has come in live since the last call, for a screen reader. */
  takeUnspoken() {
    this.#bubbles.paint();
    const read = (item) => [item.innerText, item.querySelector(".defined")?.shadowRoot.textContent ?? ""];
    const spoken = [...this.#unspoken].filter((item) => !item.querySelector(":scope > [hidden]")).flatMap(read);
    this.#unspoken.clear();
    return spoken.join(" ").trim();
  }

  #welcome(extensions) {
    this.#replaysRuns = extensions.includes("runs");
    this.#events.welcome(extensions.includes("events"));
  }

  /** Messages that wait to be sent stay below whatever arrives meanwhile. */
  #place(item) {
    const waiting = this.#client.outbox.map(({ id }) => this.#own.get(id)).find((own) => own?.isConnected);
    this.#lastItem = this.element.insertBefore(item, waiting ?? null);
    return item;
  }

  #botItem() {
    const item = this.#place(h("div.item.bot"));
    if (!this.#history) this.#unspoken.add(item);
    return item;
  }

  #userItem(words, files) {
    const speaker = h("span.visually-hidden", null, t("You:"), " ");
    const attached = this.#files.draw(files);
    const bubble = (text(words) || !attached) && h("p.bubble", { dir: "auto" }, text(words));
    return h("div.item.user", null, speaker, attached, bubble);
  }

  #userText({ id, data, handling }) {
    if (!this.#own.has(id)) this.#placeStored(this.#userItem(data?.text, data?.files), handling);
    else this.showOwn({ id, state: "sent", handling });
  }

  /** A message with a `handling` starts no turn, so the turn that runs or is paused goes on. */
  #placeStored(item, handling) {
    if (!handling) this.#nextTurn();
    else if (handling !== "answer") item.append(h("p.note", null, t("Delivered")));
    this.#hasQueued = Boolean(handling) && (this.#hasQueued || handling === "queued");
    spendChoices(this.element, item.querySelector(".bubble")?.textContent);
    this.#place(item);
  }

  /** Handle a `run` or a `past_run` frame. After a reconnect, the replay may repeat the last few of them. */
  #runStatus({ status, messageId }, isPast) {
    if (messageId) this.#nextTurn();
    if (status === "started") return;
    if (status === "finished") this.#endPass();
    if (status !== "interrupted") this.#endTurn();
    if (status === "aborted") this.#markStopped(isPast);
    this.#run = { calls: new Set(), answers: [] };
  }

  #markStopped(isPast) {
    const { calls, answers } = this.#run;
    const isWithdrawn = answers.length > 0 && answers.every(({ withdrawn, aborted }) => withdrawn && aborted);
    // A withdrawn pause says so itself, and needs no note. If the replay repeats the end of that run, we no longer have
    // its answers, but can tell the repeat because nothing was added since.
    if (isWithdrawn) this.#stoppedAt = this.#lastItem;
    if (this.#lastItem && this.#stoppedAt === this.#lastItem) return;
    const traces = [...calls].map((key) => this.#traces.get(key).data);
    this.#stoppedAt = this.#place(h("div.item", null, stopNote(traces, answers.length > 0)));
    if (!isPast) this.#unspoken.add(this.#stoppedAt);
  }

  /** The stream came to its end or to a pause, so what it has shown is whole. */
  #endPass() {
    this.#endRun();
    for (const item of this.#turn.items.values()) this.#mounts.get(item).settle();
    this.#bubbles.finish();
  }

  #nextTurn() {
    this.#endTurn();
    this.#lastStreamed = "";
  }

  #endTurn() {
    this.#endRun();
    this.#bubbles.cut();
    this.#turn = new Turn();
    for (const { data, completed } of this.#traces.values()) {
      if (data.status === "running") this.#trace("tool_call", completed ?? { ...data, status: "stopped" });
    }
  }

  #contextFor(item, { streamId, name, seq }) {
    const send = (event) => this.#events.send(item, { streamId, component: name, ...event });
    const submit = (eventType, payload, value) => {
      const keep = value === undefined || !seq ? undefined : { seq, value };
      const sent = send({ eventType, payload, keep });
      // An older server does not confirm events, so we count this one as accepted once it is sent.
      if (sent && keep && !this.#events.isConfirming) this.#accepted({ eventType, keep });
      return sent;
    };
    const choose = (value) => {
      const isWaiting = this.#client.outbox.some((message) => message.text === text(value));
      return !isWaiting && !this.#events.isRepeatedClick && Boolean(this.#actions.send(text(value)));
    };
    return { emit: (eventType, payload, scope) => send({ eventType, payload, scope }), submit, choose };
  }

  #accepted({ eventType, keep }) {
    const item = this.#itemsBySeq.get(keep?.seq);
    if (!item) return;
    this.#events.accepted(item);
    this.#mounts.get(item).accept(eventType, keep);
  }

  #mount(item, version, pass) {
    const render = (shown) => this.#registry.render(shown.kind, shown.name, shown.props, this.#contextFor(item, shown));
    if (!this.#mounts.has(item)) this.#mounts.set(item, new Mount(item, render));
    this.#itemsBySeq.set(version.seq, item);
    if (this.#mounts.get(item).show(version, pass) && !this.#history) this.#unspoken.add(item);
  }

  #message({ type, id, data, seq }) {
    this.#endRun();
    const repeatsStream = type === "text" && !data?.urls && text(data?.text).trim() === this.#lastStreamed;
    this.#lastStreamed = "";
    if (repeatsStream) return;
    const create = () => this.#botItem();
    // A plain text is never taken for a repeat of an earlier pass, because it may be the turn's reply.
    const known = this.#messages.get(id);
    const item = known ?? (type === "text" ? create() : this.#turn.itemFor([type, data], create));
    this.#messages.set(id, item);
    const version = { kind: "message", name: type, props: data, streamId: id, seq };
    this.#mount(item, version, known ? undefined : this.#turn.pass);
  }

  /** A message from outside the graph, such as from staff. It is no part of the turn during which it arrives. */
  #post({ type, id, data, seq, author }) {
    const item = this.#messages.get(id) ?? this.#botItem();
    this.#messages.set(id, item);
    this.#mount(item, { kind: "message", name: type, props: data, streamId: id, seq, author });
  }

  #chunk({ streamId, chunk, done, seq }) {
    // An older server replays no `run` frames. So in its replay, a stream that follows a cut-off one may be either the
    // same turn after a crash or a queued message's turn. We take it for a new turn, because showing output twice does
    // less harm than hiding it.
    const mayBeQueuedTurn = this.#hasQueued && !this.#replaysRuns && this.#client.status !== "open";
    if (mayBeQueuedTurn && this.#turn.isCutOffBy(streamId)) this.#nextTurn();
    const turn = this.#turn;
    // A numeric id is unique only within its stream. A string id lasts for the turn, so a resumed node can reuse it.
    const key = typeof chunk.id === "string" ? `chunk:${chunk.id}` : `${streamId}:${chunk.id}`;
    if (turn.isCutOffBy(streamId)) this.#bubbles.cut();
    turn.enterStream(streamId);
    if (chunk.type === "text") {
      if (turn.run?.key !== `${streamId}:${key}`) {
        this.#endRun();
        turn.startRun(`${streamId}:${key}`, typeof chunk.id === "string");
      }
      this.#showRun(turn.grow(text(chunk.content), this.#lastItem));
    } else if (chunk.type === "ui") {
      const create = () => this.#botItem();
      if (!turn.items.has(key)) {
        this.#endRun();
        turn.items.set(
          key,
          typeof chunk.id === "string" ? create() : turn.itemFor([chunk.component, chunk.props], create),
        );
      }
      const version = { kind: "component", name: chunk.component, props: chunk.props, streamId, seq };
      this.#mount(turn.items.get(key), version, turn.pass);
    }
    if (done) {
      this.#lastStreamed = turn.streamed.trim();
      this.#endPass();
      this.#endTurn();
    }
  }

  #showRun(words) {
    const { run } = this.#turn;
    if (words.trim()) this.#bubbles.grow((run.item ??= this.#botItem()), words);
  }

  /** End the growing text. If it was held back as a likely repeat but stopped short of one, it is new, and is shown. */
  #endRun() {
    const { run } = this.#turn;
    if (run && !run.item) this.#showRun(run.text.slice(run.skipped));
    this.#turn.run = null;
  }

  #trace(type, update) {
    const key = `${type}:${update.id}`;
    const known = this.#traces.get(key);
    // Text that follows a trace belongs below it, although it shares its chunk id with the text above.
    // A repeated trace splits the text too, or a resumed node's text would not match its first pass.
    if (!known || type === "skill" || update.status === "running") this.#endRun();
    const item = known?.item ?? this.#place(h("div.item.trace-item"));
    const data = { params: known?.data.params, ...update };
    // A call that completed before a pause is only being replayed, so it does not count among this run's calls.
    if (type === "tool_call" && !known?.completed) this.#run.calls.add(key);
    this.#traces.set(key, { item, data, completed: data.status === "completed" ? data : known?.completed });
    item.replaceChildren(type === "skill" ? skillTrace(data) : toolTrace(data, Boolean(item.firstChild?.open)));
  }

  #pause(id, data) {
    this.#endPass();
    for (const shown of this.#turn.items.values()) this.#mounts.get(shown).askAgain(data?.event);
    const item = this.#botItem();
    const pause = new Pause(id, data ?? {}, {
      client: this.#client,
      registry: this.#registry,
      context: this.#contextFor(item, { streamId: id, name: data?.ui?.component }),
      isRepeatedClick: () => this.#events.isRepeatedClick,
    });
    this.#pauses.set(id, pause);
    item.append(pause.element);
  }
}
