"""One change to one conversation, while it is being decided.

A storage locks the conversation, hands a draft to a change function, and then writes all of the draft
or, if the function raised, none of it. A change function may be called again after a failed attempt,
so it changes nothing but its draft.
"""

from asyncio import AbstractEventLoop
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mekik_django.engine.rules.questions import Pause
from mekik_django.engine.rules.reading import Stores
from mekik_django.engine.rules.records import (
    Batch,
    ConversationRecord,
    Delivery,
    Mail,
    Notice,
    Status,
    TaskRecord,
    TurnRecord,
    Usage,
    numbered,
)
from mekik_django.ilmek.checkpoint import Entry
from mekik_django.protocol.frames import Frame
from mekik_django.protocol.wire import encode

#: A batch ends with the frame that takes it past this size. It is always read whole.
BATCH_CHARACTERS = 64_000
#: The ORM storage keeps a checkpoint of more bytes than this in pieces, which the next one can share.
LARGE_CHECKPOINT = 16_000


@dataclass(slots=True)
class Grant:
    """The lease on a turn, with all that is needed to run it."""

    conversation: ConversationRecord
    turn: TurnRecord
    journal: list[Entry]
    #: The latest one. The storage fills it in as it saves the draft, so that many grants share one query.
    checkpoint: str | None = None
    #: Earlier checkpoints are kept too, and any of them may be large.
    has_earlier_checkpoints: bool = False


class News(NamedTuple):
    """What a storage's listeners hear of one conversation's commit. The fields are those of `Draft`."""

    conversation_id: str
    batches: Sequence[Batch]
    revision: int
    wake: bool = False
    created: bool = False
    notices: Sequence[Notice] = ()
    committer: AbstractEventLoop | None = None


@dataclass(slots=True)
class Draft:
    #: For reading. It shows what was committed before this draft.
    storage: Stores
    conversation: ConversationRecord
    #: The database's clock.
    now: int
    created: bool = False
    #: The place in a trace of the request that this change serves. A turn that it begins is stored with it.
    cause: Mapping[str, str] | None = None
    #: A client key that the storage has looked up under this lock, and found not to be accepted yet.
    new_client_key: str | None = None

    batches: list[Batch] = field(default_factory=list)
    new_turn: TurnRecord | None = None
    #: New values for fields of the latest turn.
    turn_changes: dict[str, Any] = field(default_factory=dict)
    opened: list[Pause] = field(default_factory=list)
    #: Pauses with a new vote or decision, or that are now closed.
    decided: list[Pause] = field(default_factory=list)
    #: Pauses with a new `use` or deadline.
    amended: list[Pause] = field(default_factory=list)
    checkpoints: list[str] = field(default_factory=list)
    keep_checkpoints: bool = False
    #: A checkpoint before these may be large. Without this, a small one would leave its pieces behind.
    replaces_pieces: bool = False
    #: The stored journal is emptied before `entries` are written.
    drop_journal: bool = False
    entries: list[Entry] = field(default_factory=list)
    #: Some entry's key is stored already. Without this, a key that is written twice breaks a constraint.
    replaces_entries: bool = False
    #: For the tables of the LangGraph runtime, in order. Only that runtime and the ORM storage look inside.
    langgraph_rows: list[Any] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    #: The ids of the uploads that go with this change's message.
    sent_files: list[str] = field(default_factory=list)
    tasks: list[TaskRecord] = field(default_factory=list)
    task_statuses: dict[str, str] = field(default_factory=dict)
    #: By key, mail that joins the end of the mailbox in place of any with that key, or `None` to remove it.
    mail: dict[str, Mail | None] = field(default_factory=dict)
    new_deliveries: list[Delivery] = field(default_factory=list)
    #: By key, the new state of a stored delivery, or `None` to remove it.
    deliveries: dict[str, Delivery | None] = field(default_factory=dict)
    #: More changed than a turn's progress, so the conversation's time of last activity moves.
    active: bool = False

    # The rest is not stored: it tells the committer what to do next.
    #: The event loop that asked for the commit. Its worker sends the signals for `notices`.
    committer: AbstractEventLoop | None = None
    grant: Grant | None = None
    #: The pauses that lack an answer, if this change opened or answered any.
    unanswered: list[Pause] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    #: There is a turn to take or to abort, or mail or an event to see to, so the workers should poll now.
    wake: bool = False

    _lines: list[str] = field(default_factory=list)
    _characters: int = 0

    @property
    def turn_status(self) -> Status | None:
        """The status that this change gives the latest turn, if it begins or ends it."""
        status: Status | None = self.turn_changes.get("status", self.new_turn and self.new_turn.status)
        return status

    def latest_turn(self) -> TurnRecord:
        return self.new_turn or self.storage.conversations.turn(self.conversation.id, self.conversation.turn)

    def append(self, bodies: Iterable[str]) -> None:
        """Add persistent frames, already encoded, giving each the next `seq`."""
        conversation = self.conversation
        for body in bodies:
            conversation.last_seq += 1
            self._lines.append(numbered(body, conversation.last_seq))
            self._characters += len(body)
            if self._characters > BATCH_CHARACTERS:
                self.close_batch()

    def append_transient(self, frame: Frame) -> None:
        self._lines.append(encode(frame))

    def notify(self, name: str, **details: Any) -> None:
        about = {"app": self.conversation.app, "conversation_id": self.conversation.id}
        self.notices.append(Notice(name, about | details))

    def close_batch(self) -> None:
        if self._lines:
            self.conversation.revision += 1
            self.batches.append(
                Batch(self.conversation.revision, self.conversation.last_seq, tuple(self._lines))
            )
            self._lines, self._characters = [], 0

    def news(self) -> News:
        id, revision = self.conversation.id, self.conversation.revision
        return News(id, self.batches, revision, self.wake, self.created, self.notices, self.committer)


Change = Callable[[Draft], None]


class Append(NamedTuple):
    """A change that only adds frames to a running turn. It needs no draft, which makes it far cheaper."""

    conversation_id: str
    holder: str
    #: The conversation's `writes` after it.
    number: int
    #: Encoded persistent frames, no more than fit one batch.
    bodies: Sequence[str]

    def allowed(self, holder: str, abort: bool) -> bool:
        return holder == self.holder and not abort

    def batch(self, last_seq: int, revision: int) -> Batch:
        """The frames as the batch that follows this place in the transcript."""
        lines = tuple([numbered(body, seq) for seq, body in enumerate(self.bodies, last_seq + 1)])
        return Batch(revision + 1, last_seq + len(lines), lines)
