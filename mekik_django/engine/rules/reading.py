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

#: The transcript is read in pages of at most PAGE batches. A page ends early with the batch that takes it
#: past PAGE_CHARACTERS.
PAGE, PAGE_CHARACTERS = 200, 1_000_000


class HistoryStore(Protocol):
    def after(self, conversation_id: str, cursor: Cursor, limit: int) -> list[Batch]:
        """The page of batches that follows the cursor.

        These have a later revision than the cursor, and a `last_seq` of at least its `seq`.
        """

    def up_to(self, conversation_id: str, cursor: Cursor, limit: int) -> list[Batch]:
        """The page of batches that ends at the cursor, the oldest first.

        Neither their revision nor their `last_seq` is past the cursor's.
        """


class ConversationStore(Protocol):
    def get(self, conversation_id: str) -> ConversationRecord | None: ...

    def listed(
        self, app: str, owner: Owner, among: Collection[str] | None, limit: int
    ) -> list[tuple[ConversationRecord, int]]:
        """The owner's conversations that are not empty, each with the time of its last activity.

        If `among` is given, only those ids are looked at. Conversations that are paused or with staff come
        first, and then the most recent.
        """

    def heads(self, conversation_ids: Collection[str]) -> dict[str, Head]:
        """The head of each conversation that still exists, by id. It takes one query, however many ids."""

    def moved(self, revisions: Revisions) -> dict[str, int | None]:
        """The new revision of each conversation that is past the given one, in one query.

        A conversation that has been deleted gets `None`.
        """

    def due(self, apps: Collection[str], limit: int) -> list[Due]:
        """The conversations of these apps that need a worker now, in one query.

        It gives at most `limit` for each of the `DUE_FIELDS`, and prefers those that have waited longest.
        """

    def turn(self, conversation_id: str, number: int) -> TurnRecord: ...

    def accepted(self, conversation_id: str, client_key: str) -> bool:
        """Whether a `text` with this client id has started a turn, or is in the mailbox. One query."""

    def pauses(self, conversation_id: str) -> list[Pause]:
        """The pauses that have not closed, in the order that they opened."""

    def last_pause(self, conversation_id: str, source_id: str) -> Pause | None:
        """The latest pause, open or closed, to which the runtime gave this id."""

    def occurrences(self, conversation_id: str, source_id: str) -> int:
        """The `occurrence` of the latest pause to which the runtime gave this id, or 0 if there is none."""


class CheckpointStore(Protocol):
    def latest(self, conversation_id: str) -> str | None: ...

    def journal(self, conversation_id: str) -> list[Entry]: ...


class TaskStore(Protocol):
    def get(self, task_id: str) -> TaskRecord | None: ...

    def page(
        self, wanted: TaskFilter, before: tuple[int, str] | None, limit: int
    ) -> tuple[list[TaskRecord], int]:
        """A page of the matching tasks, the newest first, and the number of all matches.

        `before` is the `(updated, id)` of the last task on the previous page.
        """


class MailboxStore(Protocol):
    def get(self, key: str) -> Mail | None: ...

    def waiting(self, conversation_id: str, kinds: Collection[MailKind]) -> list[Mail]:
        """The conversation's mail of these kinds, in the order that it came."""


class OutboxStore(Protocol):
    def get(self, key: str) -> Delivery | None: ...

    def next_up(self, conversation_id: str) -> list[Delivery]:
        """The conversation's oldest delivery for each target."""


class UsageStore(Protocol):
    def spent(self, usage_key: str, since: int) -> int:
        """The input and output tokens used under this key since that time."""


class AttachmentStore(Protocol):
    """An upload is no change to its conversation, so `add` and `discard` write without a draft."""

    def find(
        self, conversation_id: str, ids: Collection[str], *, unsent: bool = False
    ) -> dict[str, Attachment]:
        """The conversation's files that have these ids. With `unsent`, only those that are in no message."""

    def unsent(self, usage_key: str) -> list[Unsent]:
        """The unsent files in all of one owner's conversations, the oldest first."""

    def add(
        self, conversation: ConversationRecord, name: str, content_type: str, size: int, content: IO[bytes]
    ) -> Attachment: ...

    def discard(self, conversation_id: str, id: str) -> bool:
        """Delete the file unless it has been sent, and return whether it was deleted."""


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
    """How many batches to ask for after this page.

    If its batches were large, the next ones probably are too. Asking for few then saves work, because most
    databases read a whole row to tell its size, even one that will not fit the page.
    """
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
