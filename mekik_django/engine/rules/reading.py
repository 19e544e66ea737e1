"""What can be read from a storage. Every method blocks, so on an event loop, go through `Storage.read`."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import IO, Protocol

from mekik_django.engine.rules.questions import Pause
from mekik_django.engine.rules.records import (
    Batch,
    ConversationRecord,
    Cursor,
    Delivery,
    Due,
    Head,
    Mail,
    MailKind,
    Owner,
    Revisions,
    TaskFilter,
    TaskRecord,
    TurnRecord,
    Unsent,
)
from mekik_django.ilmek.checkpoint import Entry
from mekik_django.protocol.attachments import Attachment
from mekik_django.protocol.frames import Frame

#: How many batches are read at a time. A page also ends with the batch that takes it past so many characters.
PAGE, PAGE_CHARACTERS = 200, 1_000_000


class HistoryStore(Protocol):
    def after(self, conversation_id: str, cursor: Cursor, limit: int) -> list[Batch]:
        """A page of the first batches with a later revision, and a `last_seq` of at least the cursor's."""

    def up_to(self, conversation_id: str, cursor: Cursor, limit: int) -> list[Batch]:
        """A page of the last whose revision and `last_seq` are not past the cursor's, the oldest first."""


class ConversationStore(Protocol):
    def get(self, conversation_id: str) -> ConversationRecord | None: ...

    def listed(
        self, app: str, owner: Owner, among: Collection[str] | None, limit: int
    ) -> list[tuple[ConversationRecord, int]]:
        """The owner's that are not empty, each with the time of its last activity. `among` names the ids.

        Those that are paused or with staff come first, and then the latest.
        """

    def heads(self, conversation_ids: Collection[str]) -> dict[str, Head]:
        """One query, however many ids. A deleted conversation is left out."""

    def moved(self, revisions: Revisions) -> dict[str, int | None]:
        """The revision of each conversation that is past the given one, or `None` if deleted. One query."""

    def due(self, apps: Collection[str], limit: int) -> list[Due]:
        """For each reason, at most `limit` whose time has come, the longest overdue. One query."""

    def turn(self, conversation_id: str, number: int) -> TurnRecord: ...

    def accepted(self, conversation_id: str, client_key: str) -> bool:
        """Whether a `text` with this client id has started a turn, or is in the mailbox. One query."""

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


class MailboxStore(Protocol):
    def get(self, key: str) -> Mail | None: ...

    def waiting(self, conversation_id: str, kinds: Collection[MailKind]) -> list[Mail]:
        """In the order that they came."""


class OutboxStore(Protocol):
    def get(self, key: str) -> Delivery | None: ...

    def next_up(self, conversation_id: str) -> list[Delivery]:
        """The oldest for each target."""


class UsageStore(Protocol):
    def spent(self, usage_key: str, since: int) -> int:
        """The tokens, in and out, from that time on."""


class AttachmentStore(Protocol):
    """An upload is no change to its conversation, so `add` and `discard` write without a draft."""

    def find(
        self, conversation_id: str, ids: Collection[str], *, unsent: bool = False
    ) -> dict[str, Attachment]:
        """By id, those of them that the conversation has. With `unsent`, only if they are in no message."""

    def unsent(self, usage_key: str) -> list[Unsent]:
        """Of all of one owner's conversations, the oldest first."""

    def add(
        self, conversation: ConversationRecord, name: str, content_type: str, size: int, content: IO[bytes]
    ) -> Attachment: ...

    def discard(self, conversation_id: str, id: str) -> bool:
        """Delete it if it is unsent, and say whether it was."""


class Stores(Protocol):
    @property
    def attachments(self) -> AttachmentStore: ...

    @property
    def history(self) -> HistoryStore: ...

    @property
    def conversations(self) -> ConversationStore: ...

    @property
    def checkpoints(self) -> CheckpointStore: ...

    @property
    def tasks(self) -> TaskStore: ...

    @property
    def mailbox(self) -> MailboxStore: ...

    @property
    def outbox(self) -> OutboxStore: ...

    @property
    def usage(self) -> UsageStore: ...


def page_length(sizes: Iterable[int]) -> int:
    """How many batches of these sizes make a page."""
    count = 0
    for count, total in enumerate(accumulate(sizes), 1):
        if total > PAGE_CHARACTERS:
            return count
    return count


def is_full(page: Sequence[Batch], limit: int) -> bool:
    return len(page) == limit or sum(batch.characters for batch in page) > PAGE_CHARACTERS


def next_limit(page: Sequence[Batch]) -> int:
    """Where the batches are large, it asks for few, since most databases read a row to tell its size."""
    return min(PAGE, 2 * len(page)) if sum(batch.characters for batch in page) > PAGE_CHARACTERS else PAGE


def frames_since(store: HistoryStore, turn: TurnRecord, until_revision: int | None = None) -> Iterator[Frame]:
    """All frames from the commit that began the turn, `run` frames too."""
    cursor, limit = turn.start, PAGE
    while page := store.after(turn.conversation_id, cursor, limit):
        for batch in page:
            if until_revision is not None and batch.revision > until_revision:
                return
            yield from map(json.loads, batch.lines)
        cursor, limit = Cursor(page[-1].last_seq, page[-1].revision), next_limit(page)


def frames_before(store: HistoryStore, conversation_id: str, cursor: Cursor) -> Iterator[Frame]:
    """All frames up to the cursor, `run` frames too, the newest first. It reads no more than it must."""
    limit = PAGE
    while page := store.up_to(conversation_id, cursor, limit):
        for batch in reversed(page):
            yield from map(json.loads, reversed(batch.lines))
        cursor, limit = Cursor(page[0].last_seq, page[0].revision - 1), next_limit(page)
