"""The values that the engine keeps in its storage. Times are milliseconds since the epoch."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from mekik_django.protocol.frames import Frame

State = Literal["idle", "running", "paused", "failed"]
Status = Literal["running", "finished", "interrupted", "error", "aborted"]

STAFF_EVENT = "staff_decision"


def digest(*parts: str) -> str:
    """A key for any text that every database compares exactly, whatever its collation."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class Owner:
    """Whose conversation it is: a Django user, another verified id, or an id that a client asserted."""

    kind: Literal["user", "verified", "asserted"]
    id: str
    user_pk: str | None = None

    @property
    def key(self) -> str:
        """Equal for the same owner only. Ids of different kinds never collide."""
        return digest(self.kind, self.id if self.user_pk is None else self.user_pk)


class Cursor(NamedTuple):
    """A place in a transcript. The revision also counts batches that hold only `run` frames."""

    seq: int
    revision: int


@dataclass(slots=True)
class ConversationRecord:
    id: str
    app: str
    owner: Owner
    title: str = ""
    state: State = "idle"
    last_seq: int = 0
    revision: int = 0
    #: The number of the latest turn.
    turn: int = 0
    #: The A2A task that the latest turn belongs to.
    task_id: str = ""
    #: Who holds the lease. A running turn with no holder is waiting for a node.
    holder: str = ""
    #: When a node must step in, by the database's clock: the lease's end, or a pause's deadline.
    due: int | None = None
    #: How often the latest turn was taken over from a holder that went silent.
    attempts: int = 0
    #: The holder's last committed write, so that a write which is sent twice counts once.
    writes: int = 0
    #: The runtime has stored the turn's input or answers, so a takeover continues instead of starting.
    begun: bool = False
    abort: bool = False

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.last_seq, self.revision)


class Head(NamedTuple):
    """As much of a conversation as the poll reads."""

    revision: int
    holder: str
    abort: bool


class Revisions(dict[str, int]):
    """Conversations' ids, each with a revision. It is not changed once it is made."""

    @cached_property
    def as_json(self) -> str:
        return json.dumps(self)


def moved(revisions: Mapping[str, int], heads: Mapping[str, Head]) -> dict[str, int | None]:
    """`ConversationStore.moved`, worked out from the heads of the same conversations."""
    return {
        id: heads[id].revision if id in heads else None
        for id, revision in revisions.items()
        if id not in heads or heads[id].revision > revision
    }


class Batch(NamedTuple):
    """Frames that were committed together, each as the JSON text that goes on the wire.

    `run` frames are kept in their place, so that a socket that missed one can still get it.
    """

    revision: int
    last_seq: int
    lines: tuple[str, ...]


def numbered(body: str, seq: int) -> str:
    """Give an encoded frame its `seq`. It goes first, so that `seq_of` need not parse the line."""
    return f'{{"seq":{seq},{body[1:]}'


def seq_of(line: str) -> int | None:
    return int(line[7 : line.index(",")]) if line.startswith('{"seq":') else None


@dataclass(frozen=True, slots=True)
class TurnRecord:
    conversation_id: str
    number: int
    door: str
    #: One of `text`, `input` and `answers`, and the turn's `meta`: all that a node needs to run it.
    request: Mapping[str, Any]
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
class Decision:
    #: As it was given.
    answer: Any
    #: As the node gets it, after the pause's form or check.
    value: Any
    door: str
    user_pk: str | None = None
    #: The conversation's side may change its mind until the pause closes. Nobody else may.
    final: bool = True
    #: It was read from the storage, so closing its pause leaves the time of the answer as it is.
    stored: bool = field(default=False, compare=False)


@dataclass(frozen=True, slots=True)
class Pause:
    conversation_id: str
    #: The runtime's id, which a later turn may use again.
    source_id: str
    occurrence: int
    turn: int
    #: `payload`, `ui`, `actions`, `event` and `tool`, as the author gave them.
    data: Frame
    #: `permission`, `timeout`, `default`, `form` and `check`.
    rules: Mapping[str, Any] = field(default_factory=dict)
    deadline: int | None = None
    decision: Decision | None = None
    closed: bool = False

    @property
    def id(self) -> str:
        """The id on the wire. It never repeats, or a stale tab could approve the next refund."""
        return self.source_id if self.occurrence == 1 else f"{self.source_id}~{self.occurrence}"

    @property
    def permission(self) -> str:
        return str(self.rules.get("permission", ""))

    @property
    def buttons(self) -> list[tuple[str, Any]]:
        """Each action's label and answer. A graph may write them by hand, so misshapen ones are left out."""
        actions = self.data.get("actions")
        return [
            (str(action["label"]), action.get("value", action["label"]))
            for action in (actions if isinstance(actions, list) else ())
            if isinstance(action, Mapping) and "label" in action
        ]

    @property
    def shown(self) -> Frame:
        """What the conversation's side sees."""
        return {"payload": self.data.get("payload"), "event": STAFF_EVENT} if self.permission else self.data


@dataclass(frozen=True, slots=True)
class Notice:
    """Something to tell the host project once it is committed. The name is that of a signal."""

    name: str
    details: Mapping[str, Any]
