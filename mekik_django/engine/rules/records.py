"""The values that the engine keeps in its storage. Times are milliseconds since the epoch."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

State = Literal["idle", "running", "paused", "failed"]
Status = Literal["running", "finished", "interrupted", "error", "aborted"]


def digest(*parts: str) -> str:
    """A key for any text that every database compares exactly, whatever its collation."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class Owner:
    """Whose conversation it is: a Django user, another verified id, or an id that a client asserted."""

    kind: Literal["user", "verified", "asserted"]
    id: str
    user_pk: str | None = None
    tenant: str = ""

    @property
    def key(self) -> str:
        """Equal for the same id only, in whichever tenant. Ids of different kinds never collide."""
        return digest(self.kind, self.id if self.user_pk is None else self.user_pk)

    @property
    def tenants(self) -> tuple[str, ...]:
        """Those whose conversations this caller may open. One without a tenant becomes the caller's."""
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
    #: The runtime has stored the turn's input or answers, so a takeover continues instead of starting.
    begun: bool = False
    abort: bool = field(default=False, metadata={"column": "abort_requested"})

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.last_seq, self.revision)


class Head(NamedTuple):
    """As much of a conversation as the poller reads."""

    revision: int
    holder: str
    abort: bool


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

    def persistent_after(self, seq: int) -> list[str]:
        """The lines with a higher `seq`. They are numbered without gaps, so none has to be parsed."""
        persistent = [line for line in self.lines if has_seq(line)]
        return persistent[max(0, len(persistent) - (self.last_seq - seq)) :]


def numbered(body: str, seq: int) -> str:
    """Give an encoded frame its `seq`, as its first key."""
    return body.replace("{", f'{{"seq":{seq},', 1)


def has_seq(line: str) -> bool:
    return line.startswith('{"seq":')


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
    #: What a newer release stored beside the fields above. It is written back untouched.
    unknown: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        rest = dict(stored)
        known = {key: rest.pop(key, None) for key in ("meta", "text", "input", "answers")}
        return cls(**known, unknown=rest)

    def as_stored(self) -> dict[str, Any]:
        # The admin's search looks for `text` as the first key.
        known = {"text": self.text, "input": self.input, "answers": self.answers, "meta": self.meta}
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
    #: The caller's `messages`, each with the `turn` that it precedes, and the `first_turn` or the `refusal`.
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
    """Something to tell the Django project once it is committed. The name is that of a signal."""

    name: str
    details: Mapping[str, Any]
