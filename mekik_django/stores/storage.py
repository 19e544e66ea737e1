"""The engine's `Storage` port on the ORM: the tables, with the threads and transactions that reach them."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, partial
from typing import TypeVar

from django.db import connections, transaction

from mekik_django.conf import mekik_settings
from mekik_django.engine.rules import hooks
from mekik_django.engine.rules.draft import Append, Change, Draft
from mekik_django.engine.rules.records import ConversationRecord
from mekik_django.integration.connections import deadlines
from mekik_django.protocol.errors import NotFound
from mekik_django.stores.tables import Tables
from mekik_django.stores.threads import Readers
from mekik_django.stores.transactions import (
    connected,
    guard_step,
    guard_step_end,
    log_hook_errors,
    unguard_step,
    writing,
)
from mekik_django.stores.writer import AppendJob, Job, Writer

T = TypeVar("T")

_in_step = ContextVar("in_step", default=False)


class OrmStorage(Tables):
    """Conversations in one Django database. Each instance has a writer and three readers of its own."""

    def __init__(self, alias: str = "default") -> None:
        super().__init__(alias)
        self._readers = Readers(alias)
        self._writer = Writer(self)

    async def read(self, fn: Callable[[], T]) -> T:
        return await self._readers.read(fn)

    def commit(
        self,
        conversation_id: str,
        change: Change,
        *,
        create: ConversationRecord | None = None,
        client_key: str | None = None,
    ) -> "asyncio.Future[Draft]":
        job = Job(conversation_id, change, create, client_key, asyncio.get_running_loop().create_future())
        self._writer.threads.put(job)
        return job.future

    def append(self, appends: Sequence[Append]) -> "asyncio.Future[Sequence[bool]]":
        job = AppendJob(appends, asyncio.get_running_loop().create_future())
        self._writer.threads.put(job)
        return job.future

    def commit_now(
        self, conversation_id: str, change: Change, *, create: ConversationRecord | None = None
    ) -> Draft:
        # A caller's own transaction may have slow work left to do, so it is not put on the clock.
        guard = not connections[self.alias].in_atomic_block or _in_step.get()
        with deadlines() if _in_step.get() else nullcontext(), writing(self.alias):
            if _in_step.get():
                guard_step_end(connections[self.alias])
            if create:
                rows = {conversation_id: (replace(create), self.conversations.now(guard=guard))}
            else:
                rows = self.conversations.lock([conversation_id], wait=True, guard=guard)
            if conversation_id not in rows:
                raise NotFound("no such conversation")
            draft = Draft(self, *rows[conversation_id], created=create is not None)
            hooks.apply(change, draft, mekik_settings().event_handlers)
            self.save([draft])
            self.on_commit(partial(self.publish, [draft.news()]))
        return draft

    @contextmanager
    def atomic(self) -> Iterator[None]:
        connection = connections[self.alias]
        token = _in_step.set(True)
        try:
            with deadlines(), connected(self.alias), writing(self.alias):
                guard_step(connection)
                with deadlines(False):
                    yield
                log_hook_errors(connection)
        finally:
            _in_step.reset(token)
            with deadlines():
                unguard_step(connection)

    def on_commit(self, fn: Callable[[], None]) -> None:
        transaction.on_commit(fn, using=self.alias)

    def release(self) -> None:
        self._readers.threads.release()
        self._writer.threads.release()


@cache
def shared_storage(alias: str) -> OrmStorage:
    """The storage that all apps on a database share, and with it their writer."""
    return OrmStorage(alias)
