"""A running turn's write queue as an ilmek checkpointer: its checkpoints, its journal and its steps."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any, TypeVar, cast

from mekik_django.engine.errors import LeaseLost, ReadOnly, StorageUnavailable
from mekik_django.engine.ports import Environment, PoolName
from mekik_django.engine.rules import turns
from mekik_django.engine.rules.draft import LARGE_CHECKPOINT, Change, Draft, Grant
from mekik_django.engine.writing.batching import Batcher
from mekik_django.engine.writing.writes import PATIENCE_SECONDS, RETRY_SECONDS, WriteQueue
from mekik_django.ilmek.checkpoint import Checkpoint, Entry
from mekik_django.ilmek.journal import in_step
from mekik_django.protocol.frames import Frame

T = TypeVar("T")


class TurnCheckpointer(WriteQueue):
    def __init__(self, grant: Grant, env: Environment, batcher: Batcher) -> None:
        super().__init__(grant.conversation, env, batcher)
        self._begun = grant.conversation.begun
        self._checkpoint = Checkpoint.loads(grant.checkpoint) if grant.checkpoint else None
        self._may_have_pieces = (
            grant.has_earlier_checkpoints or len(grant.checkpoint or "") > LARGE_CHECKPOINT
        )
        self._journal: dict[str, dict[str, str]] = {}
        self._remember(grant.journal)

    async def finish(self, frames: Sequence[Frame], last: Change) -> None:
        def end(draft: Draft) -> None:
            last(draft)
            # Nothing can continue a finished turn, so what its runtime left in the journal is of no use.
            if self._journal and draft.conversation.state == "idle":
                draft.drop_journal, draft.entries = True, []

        await super().finish(frames, end)

    def close(self) -> None:
        super().close()
        self._checkpoint, self._journal = None, {}

    async def run_sync(self, fn: Callable[[], T], pool: PoolName | None = None) -> T:
        """Run a node or a step. It may wait long for a thread, so the lease is checked once it has it."""

        def if_held() -> tuple[T] | None:
            lost = isinstance(self.failure, LeaseLost) or not self._surely_held()
            return None if lost else (fn(),)

        pool = pool or ("tools" if in_step() else "nodes")
        while not (result := await self._env.run_sync(if_held, pool)):
            await self.before_step(self._conversation_id)
        return result[0]

    async def fenced(self, step: Callable[[], T] | None, record: Callable[[Draft, T], None]) -> T:
        """Run a step and then `record` on a thread, in a transaction that commits only under the lease.

        Without a step, `record` must be safe to commit twice.
        """
        has_begun = False

        def transact() -> T:
            nonlocal has_begun
            with self.storage.atomic():
                has_begun = step is not None
                result = step() if step else cast(T, None)

                def change(draft: Draft) -> None:
                    turns.fence(draft, self.holder, self._settings.lease_seconds)
                    draft.conversation.begun = True
                    record(draft, result)

                self.storage.commit_now(self._conversation_id, change)
            return result

        give_up = monotonic() + PATIENCE_SECONDS
        while True:
            await self.flush()
            try:
                has_begun = False
                return await self.run_sync(transact, "tools" if step else "callbacks")
            except LeaseLost as error:
                self.fail(error)
                raise
            except StorageUnavailable as error:
                if (has_begun and not isinstance(error, ReadOnly)) or monotonic() > give_up:
                    # It may or may not have committed. So act as if this process had crashed: once the lease
                    # has run out, the worker that takes over finds the answer in the journal.
                    self.fail(lost := LeaseLost(f"the database went away during a transaction: {error}"))
                    raise lost from error
            await asyncio.sleep(RETRY_SECONDS)
            # With this, the next flush waits until the database takes writes again.
            self._progress()

    def require_lease(self) -> None:
        """Make the transaction that this thread has open commit only under the lease. It blocks."""
        fence = partial(turns.fence, holder=self.holder, lease_seconds=self._settings.lease_seconds)
        self.storage.commit_now(self._conversation_id, fence)

    def add_entry(self, entry: Entry) -> None:
        """Store an entry with the next write, and so with the frames that came just before it."""
        if not self.failure:
            self._record([entry])

    def begin_with(self, entry: Entry) -> None:
        """Store an entry with the next write, which then marks the turn as begun."""
        if self.failure:
            raise self.failure
        self._progress().begins = True
        self._record([entry])

    def add_langgraph_rows(self, rows: Sequence[Any], *, soon: bool) -> None:
        """Store them with the next write. With `soon`, that goes in the pacer's next round at the latest."""
        if self.failure:
            raise self.failure
        self._progress().langgraph_rows += rows
        if soon:
            self._soon()

    # ilmek's `Checkpointer`. Its reads need no query, because the grant came with the checkpoint and journal.

    async def get(self, thread_id: str, checkpoint_id: str | None = None) -> Checkpoint | None:
        return self._checkpoint

    def ignore_pause(self) -> None:
        """Forget the checkpoint's pause, because the engine has none open."""
        if self._checkpoint and self._checkpoint.pending:
            self._checkpoint = replace(self._checkpoint, pending=())

    async def put(
        self, checkpoint: Checkpoint, *, entries: Sequence[Entry] = (), drop_journals: bool = False
    ) -> None:
        if self.failure:
            raise self.failure
        text = checkpoint.dumps()
        self._checkpoint = checkpoint
        progress = self._progress()
        progress.checkpoints.append(text)
        progress.replaces_pieces |= self._may_have_pieces
        self._may_have_pieces = len(text) > LARGE_CHECKPOINT
        if drop_journals and self._journal:
            self._journal.clear()
            progress.drop_journal, progress.entries = True, []
        self._record(entries)
        # The first checkpoint says no more than the turn's request does, so it needs no write of its own.
        if self._begun:
            self._soon()
        self._begun = True

    async def read_journal(self, thread_id: str, task_id: str) -> dict[str, str]:
        return dict(self._journal.get(task_id, {}))

    async def write_journal(self, thread_id: str, entry: Entry) -> None:
        self.add_entry(entry)
        await self.flush()

    async def before_step(self, thread_id: str) -> None:
        await self.flush()
        while not self._surely_held():
            self._progress()
            await self.flush()

    async def atomically(self, thread_id: str, work: Callable[[], Entry]) -> Entry:
        def record(draft: Draft, entry: Entry) -> None:
            draft.entries.append(entry)
            draft.replaces_entries = entry.key in self._journal.get(entry.task_id, ())

        entry = await self.fenced(work, record)
        self._remember([entry])
        return entry

    def _record(self, entries: Sequence[Entry]) -> None:
        progress = self._progress()
        progress.replaces_entries |= any(e.key in self._journal.get(e.task_id, ()) for e in entries)
        progress.entries += entries
        self._remember(entries)

    def _remember(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            journal = self._journal.setdefault(entry.task_id, {})
            if entry.value is None:
                journal.pop(entry.key, None)
            else:
                journal[entry.key] = entry.value
