"""The in-memory twins of the ORM stores. They last as long as the process, and serve only it."""

import asyncio
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from io import BytesIO
from typing import IO, TypeVar

from mekik_django.conf import mekik_settings
from mekik_django.engine.rules import hooks
from mekik_django.engine.rules.draft import Append, Change, Draft, News
from mekik_django.engine.rules.questions import Pause
from mekik_django.engine.rules.reading import page_length
from mekik_django.engine.rules.records import (
    DUE_FIELDS,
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
    mail_key,
)
from mekik_django.ilmek.checkpoint import Entry
from mekik_django.protocol.attachments import Attachment
from mekik_django.protocol.errors import NotFound
from mekik_django.protocol.ids import mint, now_ms

T = TypeVar("T")


class InMemoryHistoryStore:
    def __init__(self) -> None:
        self._batches: defaultdict[str, list[Batch]] = defaultdict(list)

    def after(self, conversation_id: str, cursor: Cursor, limit: int) -> list[Batch]:
        batches = self._batches.get(conversation_id, [])
        first = max(cursor.revision, bisect_left(batches, cursor.seq, key=lambda batch: batch.last_seq))
        return _page(batches[first : first + limit])

    def up_to(self, conversation_id: str, cursor: Cursor, limit: int) -> list[Batch]:
        batches = self._batches.get(conversation_id, [])[: cursor.revision]
        return _page([batch for batch in reversed(batches) if batch.last_seq <= cursor.seq][:limit])[::-1]

    def save(self, drafts: Sequence[Draft]) -> None:
        for draft in drafts:
            self._batches[draft.conversation.id] += draft.batches


def _page(batches: list[Batch]) -> list[Batch]:
    return batches[: page_length(batch.characters for batch in batches)]


class InMemoryMailboxStore:
    def __init__(self) -> None:
        #: By key, in the order that it came, each with its conversation's id.
        self._mail: dict[str, tuple[str, Mail]] = {}

    def get(self, key: str) -> Mail | None:
        return self._mail[key][1] if key in self._mail else None

    def waiting(self, conversation_id: str, kinds: Collection[MailKind]) -> list[Mail]:
        return [mail for id, mail in self._mail.values() if id == conversation_id and mail.kind in kinds]

    def save(self, drafts: Sequence[Draft]) -> None:
        for draft in drafts:
            for key, mail in draft.mail.items():
                self._mail.pop(key, None)
                if mail:
                    self._mail[key] = draft.conversation.id, mail


class InMemoryOutboxStore:
    def __init__(self) -> None:
        self._deliveries: dict[str, Delivery] = {}

    def get(self, key: str) -> Delivery | None:
        return self._deliveries.get(key)

    def next_up(self, conversation_id: str) -> list[Delivery]:
        firsts: dict[str, Delivery] = {}
        for delivery in self._deliveries.values():
            if delivery.conversation_id == conversation_id:
                firsts.setdefault(delivery.target, delivery)
        return list(firsts.values())

    def save(self, drafts: Sequence[Draft]) -> None:
        for draft in drafts:
            self._deliveries.update((delivery.key, delivery) for delivery in draft.new_deliveries)
            for key, changed in draft.deliveries.items():
                if changed:
                    self._deliveries[key] = changed
                else:
                    del self._deliveries[key]


class InMemoryConversationStore:
    def __init__(self, mailbox: InMemoryMailboxStore) -> None:
        self._mailbox = mailbox
        self._conversations: dict[str, ConversationRecord] = {}
        self._last_active: dict[str, int] = {}
        self._turns: dict[tuple[str, int], TurnRecord] = {}
        self._client_keys: set[tuple[str, str | None]] = set()
        self._pauses: defaultdict[str, dict[str, Pause]] = defaultdict(dict)

    def get(self, conversation_id: str) -> ConversationRecord | None:
        conversation = self._conversations.get(conversation_id)
        return conversation and replace(conversation)

    def listed(
        self, app: str, owner: Owner, among: Collection[str] | None, limit: int
    ) -> list[tuple[ConversationRecord, int]]:
        found = [
            (replace(c), self._last_active[c.id])
            for c in self._conversations.values()
            if c.app == app and owner.owns(c) and not c.is_empty and (among is None or c.id in among)
        ]
        found.sort(key=lambda each: (each[0].state == "paused" or each[0].is_with_staff, each[1]))
        return found[::-1][:limit]

    def heads(self, conversation_ids: Collection[str]) -> dict[str, Head]:
        found = (self._conversations.get(conversation_id) for conversation_id in conversation_ids)
        return {
            c.id: Head(c.revision, c.holder, c.abort, c.state == "running" or c.queued > 0)
            for c in found
            if c
        }

    def moved(self, revisions: Revisions) -> dict[str, int | None]:
        return revisions.passed_by(self.heads(revisions))

    def due(self, apps: Collection[str], limit: int) -> list[Due]:
        now, found = now_ms(), []
        for field in DUE_FIELDS:
            times = [(getattr(c, field), c.id, c.app) for c in self._conversations.values() if c.app in apps]
            overdue = sorted(each for each in times if each[0] is not None and each[0] <= now)
            for _, id, app in overdue[:limit]:
                found.append(
                    Due(id, app, field, self._conversations[id].next_attempt if field == "due" else 0)
                )
        return found

    def turn(self, conversation_id: str, number: int) -> TurnRecord:
        return self._turns[conversation_id, number]

    def accepted(self, conversation_id: str, client_key: str) -> bool:
        in_the_mailbox = self._mailbox.get(mail_key(conversation_id, "message", client_key)) is not None
        return in_the_mailbox or (conversation_id, client_key) in self._client_keys

    def pauses(self, conversation_id: str) -> list[Pause]:
        return [pause for pause in list(self._pauses[conversation_id].values()) if not pause.closed]

    def last_pause(self, conversation_id: str, source_id: str) -> Pause | None:
        pauses = list(self._pauses[conversation_id].values())
        return next((pause for pause in reversed(pauses) if pause.source_id == source_id), None)

    def occurrences(self, conversation_id: str, source_id: str) -> int:
        latest = self.last_pause(conversation_id, source_id)
        return latest.occurrence if latest else 0

    def save(self, drafts: Sequence[Draft]) -> None:
        for draft in drafts:
            conversation = draft.conversation
            self._conversations[conversation.id] = replace(conversation)
            if draft.active or draft.created:
                self._last_active[conversation.id] = draft.now
            key = conversation.id, conversation.turn
            if draft.new_turn:
                self._turns[key] = draft.new_turn
                self._client_keys.add((conversation.id, draft.new_turn.client_key))
            if draft.turn_changes:
                self._turns[key] = replace(self._turns[key], **draft.turn_changes)
            pauses = self._pauses[conversation.id]
            pauses.update((pause.id, pause) for pause in (*draft.opened, *draft.decided))
            for pause in draft.amended:
                pauses[pause.id] = replace(pauses[pause.id], use=pause.use, deadline=pause.deadline)


class InMemoryCheckpointStore:
    def __init__(self) -> None:
        self._latest: dict[str, str] = {}
        self._journals: defaultdict[str, dict[tuple[str, str], Entry]] = defaultdict(dict)

    def latest(self, conversation_id: str) -> str | None:
        return self._latest.get(conversation_id)

    def journal(self, conversation_id: str) -> list[Entry]:
        return [entry for entry in self._journals[conversation_id].values() if entry.value is not None]

    def save(self, drafts: Sequence[Draft]) -> None:
        for draft in drafts:
            conversation_id = draft.conversation.id
            if draft.grant:
                draft.grant.checkpoint = self.latest(conversation_id)
            if draft.checkpoints:
                self._latest[conversation_id] = draft.checkpoints[-1]
            if draft.drop_journal:
                self._journals.pop(conversation_id, None)
            self._journals[conversation_id].update(((e.task_id, e.key), e) for e in draft.entries)


class InMemoryTaskStore:
    def __init__(self, conversations: InMemoryConversationStore) -> None:
        self._conversations = conversations
        self._tasks: dict[str, TaskRecord] = {}

    def get(self, task_id: str) -> TaskRecord | None:
        return self._tasks.get(task_id)

    def page(
        self, wanted: TaskFilter, before: tuple[int, str] | None, limit: int
    ) -> tuple[list[TaskRecord], int]:
        matches = [
            task
            for task in self._tasks.values()
            if task.owner_key == wanted.owner_key
            and wanted.conversation_id in (None, task.conversation_id)
            and wanted.status in (None, task.status)
            and task.updated >= wanted.updated_since
            and (conversation := self._conversations.get(task.conversation_id))
            and conversation.owner.tenant in wanted.tenants
        ]
        matches.sort(key=lambda task: (task.updated, task.id), reverse=True)
        page = [task for task in matches if before is None or (task.updated, task.id) < before]
        return page[:limit], len(matches)

    def save(self, drafts: Sequence[Draft]) -> None:
        for draft in drafts:
            self._tasks.update((task.id, task) for task in draft.tasks)
            for task_id, status in draft.task_statuses.items():
                self._tasks[task_id] = replace(self._tasks[task_id], status=status, updated=draft.now)


class InMemoryUsageStore:
    def __init__(self) -> None:
        #: By key, the time and the tokens of each call.
        self._calls: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)

    def spent(self, usage_key: str, since: int) -> int:
        return sum(tokens for time, tokens in self._calls.get(usage_key, ()) if time >= since)

    def save(self, drafts: Sequence[Draft]) -> None:
        for draft in drafts:
            for usage in draft.usage:
                tokens = usage.input_tokens + usage.output_tokens
                self._calls[draft.conversation.usage_key].append((draft.now, tokens))


class InMemoryAttachmentStore:
    def __init__(self, lock: threading.RLock) -> None:
        self._lock = lock
        self._files: dict[tuple[str, str], Attachment] = {}
        #: By id, with the owner's `usage_key`.
        self._unsent: dict[str, tuple[str, Unsent]] = {}

    def find(
        self, conversation_id: str, ids: Collection[str], *, unsent: bool = False
    ) -> dict[str, Attachment]:
        found = (self._files.get((conversation_id, id)) for id in ids if id in self._unsent or not unsent)
        return {file.id: file for file in found if file}

    def unsent(self, usage_key: str) -> list[Unsent]:
        return [file for key, file in list(self._unsent.values()) if key == usage_key]

    def add(
        self, conversation: ConversationRecord, name: str, content_type: str, size: int, content: IO[bytes]
    ) -> Attachment:
        file = Attachment(mint("file"), name, content_type, size, partial(BytesIO, content.read()))
        self._files[conversation.id, file.id] = file
        self._unsent[file.id] = conversation.usage_key, Unsent(conversation.id, file.id, now_ms() / 1000)
        return file

    def discard(self, conversation_id: str, id: str) -> bool:
        with self._lock:
            if found := self.find(conversation_id, [id], unsent=True):
                del self._files[conversation_id, id], self._unsent[id]
        return bool(found)

    def save(self, drafts: Sequence[Draft]) -> None:
        for draft in drafts:
            for id in draft.sent_files:
                del self._unsent[id]


class InMemoryStorage:
    """Storage for tests and trials. An `atomic=True` step has no transaction here."""

    def __init__(self) -> None:
        self.history = InMemoryHistoryStore()
        self.mailbox = InMemoryMailboxStore()
        self.outbox = InMemoryOutboxStore()
        self.conversations = InMemoryConversationStore(self.mailbox)
        self.checkpoints = InMemoryCheckpointStore()
        self.tasks = InMemoryTaskStore(self.conversations)
        self.usage = InMemoryUsageStore()
        self.listeners: set[Callable[[Sequence[News]], None]] = set()
        self._lock = threading.RLock()
        self.attachments = InMemoryAttachmentStore(self._lock)

    async def read(self, fn: Callable[[], T]) -> T:
        with self._lock:
            return fn()

    def commit(
        self,
        conversation_id: str,
        change: Change,
        *,
        create: ConversationRecord | None = None,
        client_key: str | None = None,
    ) -> "asyncio.Future[Draft]":
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Draft] = loop.create_future()
        try:
            draft = self._apply(conversation_id, change, create, loop)
        except Exception as error:
            future.set_exception(error)
        else:
            # As with a database, the committer learns of the commit only after the listeners have.
            loop.call_soon(lambda: None if future.done() else future.set_result(draft))
        return future

    def append(self, appends: Sequence[Append]) -> "asyncio.Future[Sequence[bool]]":
        future: asyncio.Future[Sequence[bool]] = asyncio.get_running_loop().create_future()
        future.set_result([self._append(append) for append in appends])
        return future

    def commit_now(
        self, conversation_id: str, change: Change, *, create: ConversationRecord | None = None
    ) -> Draft:
        return self._apply(conversation_id, change, create, None)

    def atomic(self) -> AbstractContextManager[None]:
        return nullcontext()

    def on_commit(self, fn: Callable[[], None]) -> None:
        fn()

    def release(self) -> None:
        """There are no threads or connections to give back."""

    def _append(self, append: Append) -> bool:
        def change(draft: Draft) -> None:
            draft.conversation.writes = append.number
            draft.append(append.bodies)

        with self._lock:
            conversation = self.conversations.get(append.conversation_id)
            if conversation is None or not append.allowed(conversation.holder, conversation.abort):
                return False
            self.commit_now(append.conversation_id, change)
        return True

    def _apply(
        self,
        conversation_id: str,
        change: Change,
        create: ConversationRecord | None,
        committer: asyncio.AbstractEventLoop | None,
    ) -> Draft:
        with self._lock:
            if create and self.conversations.get(conversation_id):
                raise ValueError(f"{conversation_id} exists already")
            conversation = replace(create) if create else self.conversations.get(conversation_id)
            if conversation is None:
                raise NotFound("no such conversation")
            draft = Draft(self, conversation, now_ms(), created=create is not None, committer=committer)
            hooks.apply(change, draft, mekik_settings().event_handlers)
            for store in (
                self.history,
                self.checkpoints,
                self.tasks,
                self.mailbox,
                self.outbox,
                self.usage,
                self.attachments,
                self.conversations,
            ):
                store.save([draft])
            for listener in tuple(self.listeners):
                listener([draft.news()])
        return draft
