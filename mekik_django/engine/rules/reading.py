"""What can be read from a storage. Every method blocks, so on an event loop, go through `Storage.read`."""

from collections.abc import Collection
from typing import Protocol

from mekik_django.engine.rules.questions import Pause
from mekik_django.engine.rules.records import (
    Batch,
    ConversationRecord,
    Cursor,
    Head,
    Revisions,
    TaskFilter,
    TaskRecord,
    TurnRecord,
)
from mekik_django.ilmek.checkpoint import Entry


class HistoryStore(Protocol):
    def after(self, conversation_id: str, cursor: Cursor, limit: int) -> list[Batch]:
        """The first batches with a later revision, and a `last_seq` of at least the cursor's."""


class ConversationStore(Protocol):
    def get(self, conversation_id: str) -> ConversationRecord | None: ...

    def heads(self, conversation_ids: Collection[str]) -> dict[str, Head]:
        """One query, however many ids. A deleted conversation is left out."""

    def moved(self, revisions: Revisions) -> dict[str, int | None]:
        """The revision of each conversation that is past the given one, or `None` if deleted. One query."""

    def due(self, apps: Collection[str], limit: int) -> list[tuple[str, str]]:
        """The id and app of conversations whose `due` has passed, the longest overdue first."""

    def turn(self, conversation_id: str, number: int) -> TurnRecord: ...

    def accepted(self, conversation_id: str, client_key: str) -> bool:
        """Whether a turn was started by a `text` with this client id."""

    def pauses(self, conversation_id: str) -> list[Pause]:
        """Those not yet closed, in the order that they opened."""

    def last_pause(self, conversation_id: str, source_id: str) -> Pause | None:
        """The latest that had this id of the runtime's, open or closed."""

    def occurrences(self, conversation_id: str, source_id: str) -> int:
        """How many pauses have had this id of the runtime's."""


class CheckpointStore(Protocol):
    def latest(self, conversation_id: str) -> str | None: ...

    def journal(self, conversation_id: str) -> list[Entry]: ...


class TaskStore(Protocol):
    def get(self, task_id: str) -> TaskRecord | None: ...

    def page(
        self, wanted: TaskFilter, before: tuple[int, str] | None, limit: int
    ) -> tuple[list[TaskRecord], int]:
        """The matches below an `(updated, id)`, the newest first, and the number of all matches."""


class Stores(Protocol):
    @property
    def history(self) -> HistoryStore: ...

    @property
    def conversations(self) -> ConversationStore: ...

    @property
    def checkpoints(self) -> CheckpointStore: ...

    @property
    def tasks(self) -> TaskStore: ...
