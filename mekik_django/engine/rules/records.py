"""The values that the engine keeps in its storage. Times are milliseconds since the epoch."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Self, get_args

State = Literal["idle", "running", "paused", "failed"]
Status = Literal["running", "finished", "interrupted", "error", "aborted"]
#: "asked" lasts from a node's `hand_off` to the end of its turn, when it becomes "wanted".
Takeover = Literal["", "asked", "wanted", "held"]

#: How many messages may wait for a turn in one conversation.
MAX_QUEUED = 20
#: The prefix of a conversation's id that is derived from a client's own name for it. Unlike a random id, such
#: an id comes back if the conversation is deleted and begun again.
NAMED_PREFIX = "conv-named-"


def digest(*parts: str) -> str:
    """A key for any text that every database compares exactly, whatever its collation."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def one_line(text: str, length: int) -> str:
    """The start of any text, fit for a plain column and a log."""
    return "".join(c if c.isprintable() else " " for c in text.strip()[:length])


def error_line(error: BaseException) -> str:
    """An error as it is stored for staff."""
    return one_line(f"{type(error).__name__}: {error}", 2000)


@dataclass(frozen=True, slots=True)
class Owner:
    """Whose conversation it is: a Django user, another verified id, or an id that a client asserted."""

    kind: Literal["user", "verified", "asserted"]
    id: str
    user_pk: str | None = None
    tenant: str = ""

    @property
    def key(self) -> str:
        """Identifies the owner, whatever the tenant. Equal ids of different kinds have different keys."""
        return digest(self.kind, self.id if self.user_pk is None else self.user_pk)

    @property
    def tenants(self) -> tuple[str, ...]:
        """The tenants whose conversations this caller may open.

        The empty one is included, because a conversation without a tenant gets its owner's when they open it.
        """
        return "", self.tenant

    def owns(self, conversation: "ConversationRecord") -> bool:
        return conversation.owner.key == self.key and conversation.owner.tenant in self.tenants


class Cursor(NamedTuple):
    """A place in a transcript. `seq` counts persistent frames, and `revision` counts batches."""

    seq: int
    revision: int


@dataclass(slots=True)
class ConversationRecord:
    """A conversation's row. Each field after `owner` is saved in the model's column of the same name."""

    id: str
    app: str
    owner: Owner
    title: str = ""
    state: State = "idle"
    last_seq: int = 0
    revision: int = 0
    #: The number of the latest turn.
    turn: int = field(default=0, metadata={"column": "turn_number"})
    #: The A2A task that the latest turn belongs to.
    task_id: str = ""
    #: The id of the lease on the running turn. While it is empty, the turn waits for a worker.
    holder: str = ""
    #: When a worker must step in, by the database's clock: the lease's end, or a pause's deadline.
    due: int | None = None
    #: How often the latest turn was taken over from a holder that went silent.
    attempts: int = 0
    #: The number of the holder's last committed write, so that a write which is sent twice counts once.
    writes: int = 0
    #: The runtime has stored the turn's input or answers, so a worker that takes the turn over continues it,
    #: and does not start it again.
    begun: bool = False
    abort: bool = field(default=False, metadata={"column": "abort_requested"})

    # These sum up the mailbox and the outbox, so that a turn reads neither while nothing waits in them.
    #: How many messages wait for a turn.
    queued: int = 0
    #: Something was said that the agent has not been told.
    has_missed: bool = False
    #: When a worker must next look into the mailbox, and into the outbox.
    mailbox_due: int | None = None
    outbox_due: int | None = None
    #: The caller of one of its A2A tasks has asked for push notifications.
    pushes: bool = False

    takeover: Takeover = ""
    #: What the node gave to `hand_off`.
    takeover_reason: str = ""
    #: When `takeover` became "wanted" or "held".
    takeover_since: int | None = None
    #: The primary key of the member of staff who holds the conversation.
    staff_pk: str = ""

    #: The `seq` up to which the owner has read. It is `None` in a conversation from an earlier release, until
    #: a client reports one.
    read_seq: int | None = None
    #: The `seq` of the latest post.
    posted_seq: int | None = None

    def copy(self) -> "ConversationRecord":
        """Several times as fast as `dataclasses.replace`."""
        return ConversationRecord(*_conversation_values(self))

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.last_seq, self.revision)

    @property
    def usage_key(self) -> str:
        """Equal for the conversations that share a budget."""
        return digest(self.app, self.owner.key, self.owner.tenant)

    @property
    def next_attempt(self) -> int:
        """What `attempts` will be once a worker claims the turn, or 0 if no turn is going to run."""
        return self.attempts + bool(self.holder) if self.state == "running" and not self.abort else 0

    @property
    def is_with_staff(self) -> bool:
        return self.takeover in ("wanted", "held")

    @property
    def is_empty(self) -> bool:
        """Whether it holds no more than a greeting."""
        return not (self.title or self.turn or self.posted_seq)

    @property
    def is_free(self) -> bool:
        """Whether a message could have a turn now, if none were ahead of it."""
        return self.state in ("idle", "failed") and not self.is_with_staff


_conversation_values = attrgetter(*(each.name for each in fields(ConversationRecord)))

DueField = Literal["due", "mailbox_due", "outbox_due"]
DUE_FIELDS: tuple[DueField, ...] = get_args(DueField)


class Due(NamedTuple):
    """A conversation that needs a worker."""

    conversation_id: str
    app: str
    #: The field of the conversation whose time has come.
    reason: DueField
    #: For a turn that waits for a worker: what the conversation's `attempts` will be once it is claimed.
    attempt: int = 0


class Unsent(NamedTuple):
    """A file that was uploaded, and is in no message yet."""

    conversation_id: str
    id: str
    #: In seconds since the epoch.
    uploaded: float


class Head(NamedTuple):
    """As much of a conversation as the poller reads."""

    revision: int
    holder: str
    abort: bool
    #: A turn runs, or a message is queued for one.
    is_busy: bool


class Revisions(dict[str, int]):
    """Conversations' ids, each with a revision. It is not changed once it is made."""

    @cached_property
    def as_json(self) -> str:
        return json.dumps(self)

    def passed_by(self, heads: Mapping[str, Head]) -> dict[str, int | None]:
        """The newer revision of each conversation that has one, and `None` for each that has no head."""
        return {
            id: heads[id].revision if id in heads else None
            for id, revision in self.items()
            if id not in heads or heads[id].revision > revision
        }


class Batch(NamedTuple):
    """Frames that were committed together, each as a line of the JSON text that goes on the wire.

    `run` frames have no `seq` and are not replayed, but they are stored, so that no open socket misses one.
    """

    revision: int
    last_seq: int
    lines: tuple[str, ...]

    @property
    def characters(self) -> int:
        """The batch's length as it is stored, with a line end between each two frames."""
        return sum(map(len, self.lines)) + len(self.lines) - 1

    def persistent_after(self, seq: int) -> list[str]:
        """The lines with a higher `seq`. They are numbered without gaps, so none has to be parsed."""
        persistent = [line for line in self.lines if has_seq(line)]
        return persistent[max(0, len(persistent) - (self.last_seq - seq)) :]


def numbered(body: str, seq: int) -> str:
    """Give an encoded frame its `seq`, as its first key."""
    return body.replace("{", f'{{"seq":{seq},', 1)


def has_seq(line: str) -> bool:
    return line.startswith('{"seq":')


#: The keys of a stored request, in the order that they are written. `text` must stay first, because the
#: admin's search looks for it there.
_REQUEST_KEYS = ("text", "input", "answers", "meta", "missed", "files", "cause")


@dataclass(frozen=True, slots=True)
class TurnRequest:
    """All that a worker needs to run a turn. It has exactly one of `text`, `input` and `answers`."""

    #: What the graph's nodes see as `ctx.meta`.
    meta: Mapping[str, Any]
    text: str | None = None
    #: A graph input that `on_genui_event` made.
    input: Any = None
    #: The answers to the open pauses, by the runtime's own ids.
    answers: Mapping[str, Any] | None = None
    #: What was said before `text` without the agent hearing it. Each has `id`, `role`, `text` and `author`,
    #: and `files` if it had any.
    missed: Sequence[Mapping[str, Any]] | None = None
    #: The files that came with `text`, as its frame describes them.
    files: Sequence[dict[str, Any]] | None = None
    #: The place in a trace of the request that caused the turn.
    cause: Mapping[str, str] | None = None
    #: What a newer release stored beside the fields above. It is written back untouched.
    unknown: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        rest = dict(stored)
        known = {key: rest.pop(key, None) for key in _REQUEST_KEYS}
        return cls(**known, unknown=rest)

    def as_stored(self) -> dict[str, Any]:
        known = {key: getattr(self, key) for key in _REQUEST_KEYS}
        return {**{key: value for key, value in known.items() if value is not None}, **self.unknown}


@dataclass(frozen=True, slots=True)
class TurnRecord:
    conversation_id: str
    number: int
    door: str
    request: TurnRequest
    #: Where the transcript stood before the turn.
    start: Cursor
    #: The digest of the id that the client gave its `text`.
    client_key: str | None = None
    task_id: str = ""
    status: Status = "running"
    #: For staff: the full text of a failure.
    error: str = ""
    notes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens that one call to a model used."""

    model: str
    input_tokens: int
    output_tokens: int
    #: The call was cut off before the model reported its usage, so the counts are guessed from the text.
    is_estimate: bool = False


@dataclass(frozen=True, slots=True)
class TaskRecord:
    """An A2A task: a turn, with the turns that resume it."""

    id: str
    conversation_id: str
    app: str
    #: One key for the app and the owner together.
    owner_key: str
    #: A key of `a2a_tasks.STATES`. Every commit keeps it in step with the task's latest turn.
    status: str
    updated: int
    #: `messages` has what the caller sent, each with the `turn` that it precedes. `first_turn` is the number
    #: of the task's first turn, or else `refusal` says why it had none. `push` has the caller's push
    #: configurations, by id.
    data: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class TaskFilter:
    owner_key: str
    conversation_id: str | None = None
    status: str | None = None
    updated_since: int = 0
    tenants: tuple[str, ...] = ("",)


@dataclass(frozen=True, slots=True)
class Notice:
    """Something to tell the Django project once it is committed. The name is a signal's, or "handed_off"."""

    name: str
    details: Mapping[str, Any]


#: A "message" waits for a turn, and an "event" for a `wait_for`. A "post" or a "send" is a timer. "missed" is
#: something that the agent has yet to be told. "spent" mail has been acted on, and only its key is kept, so
#: that a repeat is recognised.
MailKind = Literal["message", "event", "post", "send", "missed", "spent"]


@dataclass(frozen=True, slots=True)
class Mail:
    """An input that waits in a conversation's mailbox."""

    #: From `mail_key`.
    key: str
    kind: MailKind
    #: When it came, or when a timer is due.
    time: int
    data: Mapping[str, Any] = field(default_factory=dict)


def mail_key(conversation_id: str, space: Literal["message", "event", "timer", "post"], name: str) -> str:
    """A key that is unique across conversations. `space` keeps an event's id apart from a timer's name."""
    return digest(conversation_id, space, name)


@dataclass(frozen=True, slots=True)
class Delivery:
    """One event on its way to one target, in a conversation's outbox."""

    key: str
    conversation_id: str
    #: The dotted path of a handler, or what `outbox.push_target` gives.
    target: str
    event_id: str
    name: str
    data: Mapping[str, Any]
    #: When to try it, or when the lease on an attempt ends. `None` once it has been given up.
    due: int | None
    attempts: int = 0
    #: The id of the lease on the attempt that is under way.
    holder: str = ""
    #: Why the last attempt failed.
    error: str = ""
