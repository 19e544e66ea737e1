/** The types of client.js, whose own annotations refer to these. PROTOCOL.md describes the frames. */

/** It is "open" once the replay is over. After "unauthorized" the client does not reconnect by itself. */
export type Status = "closed" | "connecting" | "open" | "reconnecting" | "unauthorized";

/** A function is asked before each connection. */
export type Token = string | (() => string | undefined | Promise<string | undefined>);

export type Meta = Record<string, unknown>;

export interface Options {
  token?: Token;
  /** Sent as `hello.meta`. */
  meta?: Meta;
  /** By default `mekik:<url>`. With null, nothing is stored. */
  storageKey?: string | null;
}

/** A frame from the server. An app may define its own types of message, so `data` is left open. */
export interface Frame {
  type: string;
  /** Only stored frames have one. */
  seq?: number;
  id?: string;
  from?: "bot" | "user";
  data?: any;
  timestamp?: number;
  handling?: Handling;
  posted?: boolean;
  author?: string;
  streamId?: string;
  chunk?: Chunk;
  done?: boolean;
  [field: string]: unknown;
}

export interface Chunk {
  type: "text" | "ui" | "event";
  id: string | number;
  content?: string;
  component?: string;
  props?: any;
  name?: string;
  payload?: any;
}

/** The `data` of a `welcome` frame. */
export interface Welcome {
  conversationId: string;
  userId: string;
  watermark: number;
  pending: { id: string; data: Pause }[];
  extensions?: string[];
  anonymous?: boolean;
  uploads?: UploadLimits;
}

/** The `data` of an `interrupt` frame. */
export interface Pause {
  payload: unknown;
  ui?: { component: string; props?: any };
  actions?: { label: string; value?: unknown }[];
  event?: string;
  tool?: ToolCall;
}

/**
 * "queued" waits for a connection, and "sending" for the server. "sent" is kept by the server while other pauses are
 * open. "late" means that the pause has closed with another answer.
 */
export type AnswerState = "queued" | "sending" | "sent" | "late";

/** Why a stored message started no turn at once. */
export type Handling = "staff" | "answer" | "queued";

export interface Refusal {
  code: string;
  message: string;
  /** The pause whose answer is invalid, and the messages for each of its fields. */
  id?: string;
  errors?: Record<string, string[]>;
  /** The `id` of the component event that is refused. */
  eventId?: string;
  /** The files that a message cannot carry. */
  ids?: string[];
}

/** A file that the server has. */
export interface Attachment {
  id: string;
  name: string;
  contentType: string;
  size: number;
}

export interface UploadLimits {
  maxBytes: number;
  /** For one message. */
  maxFiles: number;
  types: string[];
}

export interface UploadTicket {
  url: string;
  ticket: string;
  /** In seconds. */
  expiresIn: number;
}

export interface SendOptions {
  id?: string;
  meta?: Meta;
  files?: Attachment[];
}

export interface Message extends SendOptions {
  id: string;
  text: string;
}

export type MessageState = "queued" | "sending" | "sent" | "refused";

export interface Draft {
  text: string;
  files: Attachment[];
}

export interface Conversation {
  id: string;
  /** Empty if the customer has written nothing in it. */
  title: string;
  /** In milliseconds since the epoch. */
  updatedAt: number;
  /** Whom or what it waits for. */
  waiting: "customer" | "staff" | "event" | null;
  unread: boolean;
}

export interface ComponentEvent {
  streamId: string;
  eventType: string;
  scope?: "component" | "graph";
  component?: string;
  payload?: unknown;
  /** Names the event in the server's acceptance or refusal. */
  id?: string;
  /** Stored with the acceptance, for the component to show. */
  keep?: unknown;
}

export interface Tool {
  name: string;
  /** What it returns or throws is the answer. It may be async. */
  run(params: any): unknown;
  description?: string;
  /** A JSON Schema. */
  parameters?: object;
  tags?: string[];
  mode?: "call" | "notify";
}

export interface ToolCall {
  name: string;
  params?: unknown;
}

/** The `detail` of each event. */
export interface EventDetails {
  /**
   * Once for each frame, except the replies to a ping, a list or a ticket. `history` is true for what was stored before
   * this client first connected to the conversation.
   */
  frame: { frame: Frame; history: boolean };
  /** The progress of one of this client's own messages. */
  message: { id: string; state: MessageState; text?: string; files?: Attachment[]; error?: Refusal; handling?: Handling };
  /** Any refusal, except that of a message, which comes as a `message` event. */
  error: Refusal;
  /** `status`, `running`, `pending`, `draft` or an answer's state may have changed. */
  change: null;
  /** The conversation is a different one now: clear the screen. */
  reset: null;
}

export class MekikClient extends EventTarget {
  constructor(url: string | URL, options?: Options);

  status: Status;
  running: boolean;
  /** The highest `seq` that has come. */
  watermark: number;
  userId: string | undefined;
  conversationId: string | undefined;
  /** The open pauses, by interrupt id. */
  pending: Map<string, Pause>;
  token: Token | undefined;
  meta: Meta | undefined;
  /** Undefined if the app takes no files. */
  uploadLimits: UploadLimits | undefined;
  /** What is being written. Assign to it, and the tab keeps it with the conversation. */
  draft: Draft;
  /** The messages that the server has not confirmed yet. */
  readonly outbox: Message[];
  /** Whether the customer may take the paused request back. */
  readonly canWithdraw: boolean;
  /** Whether the server lists conversations. */
  readonly canList: boolean;

  connect(): void;
  close(): void;
  newConversation(): void;
  /** Go to an earlier conversation. One that is gone, or is someone else's, gives a new one. */
  open(id: string): void;
  /** This person's conversations, the latest first. It rejects when offline, and unless `canList`. */
  listConversations(): Promise<Conversation[]>;
  /** Tell the server that the person has seen this conversation up to the watermark. */
  markRead(): void;
  /** A ticket that allows uploads to this conversation. It rejects when offline, and without `uploadLimits`. */
  uploadTicket(): Promise<UploadTicket>;

  /** Queue a message and return its id. It goes out when the socket is open, and no turn runs or the app queues. */
  send(text: string, options?: SendOptions): string;
  /** Answer an open pause. Returns false if it is not open, or the answer is too large. */
  answer(id: string, value: unknown): boolean;
  isAnswered(id: string): boolean;
  answerState(id: string): AnswerState | undefined;
  /** Send a `genui_event`. It is never queued: false means not sent. */
  sendEvent(event: ComponentEvent): boolean;
  /** Stop the running turn. False means not sent. */
  abort(): boolean;
  /** Take the paused request back, if the pause of this id is still open. False means not sent. */
  withdraw(id: string): boolean;
  registerTool(tool: Tool): void;

  addEventListener<Type extends keyof EventDetails>(
    type: Type,
    listener: (event: CustomEvent<EventDetails[Type]>) => void,
    options?: boolean | AddEventListenerOptions,
  ): void;
  addEventListener(type: string, listener: EventListenerOrEventListenerObject | null, options?: boolean | AddEventListenerOptions): void;
  removeEventListener<Type extends keyof EventDetails>(
    type: Type,
    listener: (event: CustomEvent<EventDetails[Type]>) => void,
    options?: boolean | EventListenerOptions,
  ): void;
  removeEventListener(type: string, listener: EventListenerOrEventListenerObject | null, options?: boolean | EventListenerOptions): void;
}
