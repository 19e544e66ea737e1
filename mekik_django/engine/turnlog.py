"""A running turn's only way to the storage.

Frames, journal entries and checkpoints are committed in the order they came, each write under the lease.
One write is in flight at a time, and the next carries all that came meanwhile. One that the run waits for
goes at once, and any other when the host's pacer says.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from mekik_django.engine import turns
from mekik_django.engine.backlog import Backlog
from mekik_django.engine.draft import Change, Draft, Grant
from mekik_django.engine.errors import LeaseLost, StorageError, StorageUnavailable
from mekik_django.ilmek.checkpoint import Checkpoint, Entry
from mekik_django.protocol.errors import NotFound
from mekik_django.protocol.frames import Frame

if TYPE_CHECKING:
    from mekik_django.engine.host import Host

T = TypeVar("T")

BEHIND_SECONDS = 0.05
#: How long a write waits for an unreachable database before its turn fails.
PATIENCE_SECONDS = 60
RETRY_SECONDS = 0.25
#: `drain` waits above this backlog. A node that never waits is stopped at the two limits after it.
DRAIN_FRAMES = 4096
MAX_FRAMES = 1_000_000
MAX_CHARACTERS = 32_000_000


@dataclass(slots=True)
class _Write:
    #: When its first frame came.
    since: float = 0
    backlog: Backlog = field(default_factory=Backlog)
    checkpoints: list[str] = field(default_factory=list)
    drop_journal: bool = False
    entries: list[Entry] = field(default_factory=list)
    replaces_entries: bool = False
    turn_changes: dict[str, Any] = field(default_factory=dict)
    last: Change | None = None
    #: Its time has come, and only the write before it holds it up.
    due: bool = False
    #: Made only when someone waits, which for most writes nobody does.
    done: asyncio.Event | None = None

    def end(self) -> None:
        if self.done:
            self.done.set()


class TurnLog:
    def __init__(self, host: "Host", grant: Grant, stop: Callable[[], None]) -> None:
        """`stop` is called when the run should end: on an abort request, or when `failure` is set."""
        self.storage = host.storage
        self.holder = grant.conversation.holder
        self.failure: Exception | None = None
        self._host = host
        self._stop = stop
        self._settings = host.env.settings
        self._conversation_id = grant.conversation.id
        self._begun = grant.conversation.begun
        self._checkpoint = None if grant.checkpoint is None else Checkpoint.loads(grant.checkpoint)
        self._journal: dict[str, dict[str, str]] = {}
        self._remember(grant.journal)
        self._pending: _Write | None = None
        self._in_flight: _Write | None = None
        self._writes = 0
        self._finishing = False
        self._safe_until = 0.0
        self._renewal = host.loop.call_later(self._settings.lease_seconds / 3, self._renew)

    def add(self, frame: Frame) -> None:
        if self.failure:
            return
        write = self._next()
        backlog = write.backlog
        if not backlog.frames:
            write.since = monotonic()
        backlog.add(frame)
        if backlog.frames > MAX_FRAMES or backlog.characters > MAX_CHARACTERS:
            self.fail(StorageError("the turn emitted more than can be stored at once; use mekik.stream_text"))
        elif backlog.frames == 1:
            self._host.pacer.soon(self._conversation_id, self._start)

    def extend(self, text: str) -> bool:
        """A short cut for the next delta of a backlog. If it returns `False`, `add` the frame."""
        if self.failure or self._pending is None:
            return False
        backlog = self._pending.backlog
        within_limits = backlog.frames < MAX_FRAMES and backlog.characters + len(text) <= MAX_CHARACTERS
        return within_limits and backlog.extend(text)

    def change_turn(self, **fields: Any) -> None:
        """Set fields of the turn's record, with the next write."""
        self._next().turn_changes.update(fields)

    async def flush(self) -> None:
        """Return once all that came so far is committed."""
        if write := self._pending or self._in_flight:
            await self._push(write)
        if self.failure:
            raise self.failure

    async def settle(self) -> None:
        """Wait for all writes, however they end."""
        while write := self._pending or self._in_flight:
            await self._push(write)

    async def drain(self) -> None:
        if self._pending and self._pending.backlog.frames >= DRAIN_FRAMES:
            await self.flush()

    async def finish(self, frames: Sequence[Frame], last: Change) -> None:
        """Make the turn's last write. After a failure, it leaves out all that was not committed."""
        if isinstance(self.failure, LeaseLost):
            raise self.failure
        if self.failure:
            await self.settle()
            self.failure = self._pending = None
        for frame in frames:
            self._next().backlog.add(frame)
        self._renewal.cancel()
        self._finishing = True

        def end(draft: Draft) -> None:
            last(draft)
            # Nothing can continue a finished turn, so what its runtime left in the journal is spent.
            if self._journal and draft.conversation.state == "idle":
                draft.drop_journal, draft.entries = True, []

        self._next().last = end
        await self.flush()

    def fail(self, error: Exception) -> None:
        """Store nothing more, and stop the run."""
        self.failure = self.failure or error
        if self._pending:
            self._pending.end()
            self._pending = None
        self._stop()

    def lose(self, error: LeaseLost) -> None:
        """The lease was seen in other hands. During the last write, that may be the write's own doing."""
        if not self._finishing:
            self.fail(error)

    def close(self) -> None:
        self._renewal.cancel()
        self.failure = self.failure or LeaseLost("the turn has ended")

    def confirm(self, sent: float) -> None:
        """A commit that was asked for at `sent` found the lease held."""
        # Counted from before the commit and with a margin, so this clock runs out before the database's.
        self._safe_until = sent + self._settings.lease_seconds * 0.6

    async def run_sync(self, fn: Callable[[], T]) -> T:
        """Run user code on a thread. It may wait long for one, so the lease is checked once it has it."""

        def if_held() -> tuple[T] | None:
            lost = isinstance(self.failure, LeaseLost) or monotonic() > self._safe_until
            return None if lost else (fn(),)

        while not (result := await self._host.env.run_sync(if_held)):
            await self.before_step(self._conversation_id)
        return result[0]

    async def fenced(self, work: Callable[[], T], record: Callable[[Draft, T], None] | None = None) -> T:
        """Run `work` on a thread, in a transaction that commits only if the lease is still held."""

        def transact() -> T:
            with self.storage.atomic():
                result = work()

                def change(draft: Draft) -> None:
                    turns.fence(draft, self.holder, self._settings.lease_seconds)
                    draft.conversation.begun = True
                    if record:
                        record(draft, result)

                self.storage.commit_now(self._conversation_id, change)
            return result

        await self.flush()
        try:
            return await self.run_sync(transact)
        except LeaseLost as error:
            self.fail(error)
            raise
        except StorageUnavailable as error:
            # Only the journal knows whether it committed. So go on as after a crash, once the lease is out.
            self.fail(lost := LeaseLost(f"the database went away during a transaction: {error}"))
            raise lost from error

    # The ilmek checkpointer. The grant brought all that it reads.

    async def get(self, thread_id: str, checkpoint_id: str | None = None) -> Checkpoint | None:
        return self._checkpoint

    def ignore_pause(self) -> None:
        """A turn can end between the answer to a pause and the checkpoint that closes it."""
        if self._checkpoint and self._checkpoint.pending:
            self._checkpoint = replace(self._checkpoint, pending=())

    async def put(
        self, checkpoint: Checkpoint, *, entries: Sequence[Entry] = (), drop_journals: bool = False
    ) -> None:
        if self.failure:
            raise self.failure
        text = checkpoint.dumps()
        self._checkpoint = checkpoint
        write = self._next()
        write.checkpoints.append(text)
        if drop_journals and self._journal:
            self._journal.clear()
            write.drop_journal, write.entries = True, []
        self._record(entries)
        # The first checkpoint holds only what the turn's record does, so it can wait for company.
        if self._begun:
            self._host.pacer.soon(self._conversation_id, self._start)
        self._begun = True

    async def read_journal(self, thread_id: str, task_id: str) -> dict[str, str]:
        return dict(self._journal.get(task_id, {}))

    async def write_journal(self, thread_id: str, entry: Entry) -> None:
        if not self.failure:
            self._record([entry])
        await self.flush()

    async def before_step(self, thread_id: str) -> None:
        await self.flush()
        while monotonic() > self._safe_until:
            self._next()
            await self.flush()

    async def atomically(self, thread_id: str, work: Callable[[], Entry]) -> Entry:
        def record(draft: Draft, entry: Entry) -> None:
            draft.entries.append(entry)
            draft.replaces_entries = entry.key in self._journal.get(entry.task_id, ())

        entry = await self.fenced(work, record)
        self._remember([entry])
        return entry

    def _record(self, entries: Sequence[Entry]) -> None:
        write = self._next()
        write.replaces_entries |= any(e.key in self._journal.get(e.task_id, ()) for e in entries)
        write.entries += entries
        self._remember(entries)

    def _remember(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            journal = self._journal.setdefault(entry.task_id, {})
            if entry.value is None:
                journal.pop(entry.key, None)
            else:
                journal[entry.key] = entry.value

    def _next(self) -> _Write:
        if self._pending is None:
            self._pending = _Write()
        return self._pending

    def _renew(self) -> None:
        self._renewal = self._host.loop.call_later(self._settings.lease_seconds / 3, self._renew)
        if not isinstance(self.failure, LeaseLost):
            self._next()
            self._start()

    async def _push(self, write: _Write) -> None:
        # After the other tasks that are ready, so that parallel steps share the write.
        self._host.loop.call_soon(self._start)
        write.done = write.done or asyncio.Event()
        await write.done.wait()

    def _start(self) -> None:
        write, settings = self._pending, self._settings
        if write is None:
            return
        if self._in_flight:
            write.due = True
            return
        now = monotonic()
        behind = now - write.since > BEHIND_SECONDS
        try:
            bodies = write.backlog.bodies(join=settings.join_deltas, behind=behind)
        except Exception as error:
            self.fail(error)
            return
        self._pending, self._in_flight = None, write
        self._writes = number = self._writes + 1

        def change(draft: Draft) -> None:
            turns.fence(draft, self.holder, settings.lease_seconds)
            if draft.conversation.writes < number:
                draft.conversation.writes = number
                _apply(draft, write, bodies, settings.keep_checkpoints)

        self._commit(change, now)

    def _commit(self, change: Change, first_sent: float) -> None:
        # A callback, since a task for each write would cost more than sending its token does.
        committed = partial(self._committed, change, first_sent, monotonic())
        self._host.commit(self._conversation_id, change).add_done_callback(committed)

    async def _retry(self, change: Change, first_sent: float) -> None:
        await asyncio.sleep(RETRY_SECONDS)
        self._commit(change, first_sent)

    def _committed(
        self, change: Change, first_sent: float, sent: float, outcome: "asyncio.Future[Draft]"
    ) -> None:
        try:
            draft = outcome.result()
        except NotFound:
            self.fail(LeaseLost("the conversation was deleted"))
        except Exception as error:
            if isinstance(error, StorageUnavailable) and monotonic() - first_sent <= PATIENCE_SECONDS:
                self._host.spawn(self._retry(change, first_sent))
                return
            self.fail(error)
        else:
            self.confirm(sent)
            if draft.conversation.abort:
                self._stop()
        assert self._in_flight
        self._in_flight.end()
        self._in_flight = None
        if self._pending and self._pending.due:
            self._start()


def _apply(draft: Draft, write: _Write, bodies: Sequence[str], keep_checkpoints: bool) -> None:
    draft.append(bodies)
    if write.checkpoints:
        draft.conversation.begun = True
        draft.checkpoints = write.checkpoints if keep_checkpoints else write.checkpoints[-1:]
        draft.keep_checkpoints = keep_checkpoints
    draft.drop_journal = write.drop_journal
    draft.entries, draft.replaces_entries = write.entries, write.replaces_entries
    draft.turn_changes.update(write.turn_changes)
    if write.last:
        write.last(draft)
