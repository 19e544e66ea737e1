"""The values that the engine keeps in its storage. Times are milliseconds since the epoch."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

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


@dataclass(frozen=True, slots=True, kw_only=True)
class PauseRules:
    """Who may answer a pause, until when, and with what. No client sees them."""

    #: Only staff who have this Django permission may answer.
    permission: str | None = None
    #: After so many seconds, the answer is `default`.
    timeout: float | None = None
    default: Any = None
    #: The dotted path of a Django form that the answer must pass.
    form: str | None = None
    #: A key of `integration.environment.CHECKS`. That function checks the answer against the next two fields.
    check: str | None = None
    decisions: Sequence[str] | None = None
    schema: Mapping[str, Any] | None = None

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        known = {name: value for name, value in stored.items() if name in cls.__dataclass_fields__}
        if "permission" in known:
            # A misshapen permission must keep the customer out, so it is never taken for a missing one.
            known["permission"] = str(known["permission"])
        return cls(**known)

    def as_stored(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        given = {name: value for name, value in values.items() if value is not None}
        return given if self.timeout is None else {**given, "default": self.default}

    def bind(self, answer: Any) -> Any:
        """The answer, marked with the permission and the form that it was given under.

        A node finds its answer by key alone, and after a deploy it may ask something else under that key.
        Without the mark, a customer's yes could then answer a question that is meant for staff.
        """
        return answer if self.mark is None else {"terms": self.mark, "value": answer}

    @property
    def mark(self) -> bytes | None:
        """It is bytes, so that no client can forge it: JSON cannot hold bytes."""
        # Only LangGraph's interrupts have a check. It stores their question, which therefore cannot change.
        marked = (self.permission or self.form) and not self.check
        return json.dumps([self.permission, self.form]).encode() if marked else None


def unbind(answer: Any) -> tuple[bytes | None, Any]:
    """The mark and the answer that `PauseRules.bind` put together."""
    if isinstance(answer, Mapping) and isinstance(answer.get("terms"), bytes):
        return answer["terms"], answer["value"]
    return None, answer


@dataclass(frozen=True, slots=True)
class Decision:
    #: As it was given.
    answer: Any
    #: As the node gets it, after the pause's form or check.
    value: Any
    door: str
    user_pk: str | None = None
    #: The customer may replace their own answer until the pause closes. Every other answer is final.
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
    rules: PauseRules = field(default_factory=PauseRules)
    deadline: int | None = None
    decision: Decision | None = None
    closed: bool = False

    @property
    def id(self) -> str:
        """The id on the wire. It never repeats, or a stale tab could approve the next refund."""
        return self.source_id if self.occurrence == 1 else f"{self.source_id}~{self.occurrence}"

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
        """What the customer sees. Of a pause for staff, that is the question without its buttons or form."""
        for_staff = self.rules.permission
        return {"payload": self.data.get("payload"), "event": STAFF_EVENT} if for_staff else self.data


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


@dataclass(frozen=True, slots=True)
class Notice:
    """Something to tell the Django project once it is committed. The name is that of a signal."""

    name: str
    details: Mapping[str, Any]
