"""A running turn's writes: committed in the order they came, each once, and each under the lease.

One write is in flight at a time, and the next carries all that came meanwhile. One that the run waits for
goes at once, and any other in the pacer's next round.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any

from mekik_django.engine.errors import LeaseLost, StorageError, StorageUnavailable
from mekik_django.engine.ports import Environment
from mekik_django.engine.rules import takeover, turns
from mekik_django.engine.rules.draft import BATCH_CHARACTERS, Append, Change, Draft
from mekik_django.engine.rules.questions import Pause
from mekik_django.engine.rules.records import ConversationRecord, Usage
from mekik_django.engine.writing.backlog import Backlog
from mekik_django.engine.writing.batching import Batcher
from mekik_django.ilmek import Abort
from mekik_django.ilmek.checkpoint import Entry
from mekik_django.protocol.errors import NotFound
from mekik_django.protocol.frames import Frame

#: Tokens that have waited this long for their write are joined into one frame.
BEHIND_SECONDS = 0.05
#: How long a write or a read waits for an unreachable database before its turn fails.
PATIENCE_SECONDS = 60
RETRY_SECONDS = 0.25
#: `drain` waits once so much is unwritten.
DRAIN_FRAMES, DRAIN_CHARACTERS = 4096, 1_000_000
#: A turn fails once so much is unwritten, which happens only if its node emits and never awaits.
MAX_FRAMES, MAX_CHARACTERS = 1_000_000, 32_000_000
TOO_MUCH = (
    "the turn showed more at once than can be stored: split what is that large, and between the parts "
    'await mekik.stream_text(ctx, ""), which waits until they are stored'
)


@dataclass(slots=True)
class Progress:
    """What a write carries besides frames."""

    checkpoints: list[str] = field(default_factory=list)
    replaces_pieces: bool = False
    #: The turn has begun, though its runtime keeps its checkpoints elsewhere.
    begins: bool = False
    drop_journal: bool = False
    entries: list[Entry] = field(default_factory=list)
    replaces_entries: bool = False
    langgraph_rows: list[Any] = field(default_factory=list)
    turn_changes: dict[str, Any] = field(default_factory=dict)
    used: list[Pause] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    #: The reason that a node gave for wanting a person.
    hand_off: str | None = None
    last: Change | None = None

    def apply(self, draft: Draft, keep_checkpoints: bool) -> None:
        draft.conversation.begun |= self.begins or bool(self.checkpoints)
        if self.checkpoints:
            draft.checkpoints = self.checkpoints if keep_checkpoints else self.checkpoints[-1:]
            draft.keep_checkpoints, draft.replaces_pieces = keep_checkpoints, self.replaces_pieces
        draft.drop_journal = self.drop_journal
        draft.entries, draft.replaces_entries = self.entries, self.replaces_entries
        draft.langgraph_rows = self.langgraph_rows
        draft.turn_changes.update(self.turn_changes)
        draft.amended, draft.usage = self.used, self.usage
        if self.hand_off is not None:
            takeover.ask_for_staff(draft, self.hand_off)
        if self.last:
            self.last(draft)


@dataclass(slots=True)
class _Write:
    #: When its first frame came, and when it was first sent.
    since: float = 0
    sent: float = 0
    progress: Progress | None = None
    #: It is sent as soon as the write in flight has ended.
    due: bool = False
    #: Set when the write has ended. It exists only if someone waits for that.
    done: asyncio.Event | None = None

    def end(self) -> None:
        if self.done:
            self.done.set()


class WriteQueue:
    def __init__(self, conversation: ConversationRecord, env: Environment, batcher: Batcher) -> None:
        self.storage = batcher.storage
        self.holder = conversation.holder
        self.failure: Exception | None = None
        #: Set when the run should end: on an abort request, or when `failure` is set.
        self.abort = Abort()
        self._env = env
        self._batcher = batcher
        self._loop = batcher.background.loop
        self._settings = env.settings
        self._conversation_id = conversation.id
        self._backlog = Backlog()
        self._pending: _Write | None = None
        self._in_flight: _Write | None = None
        self._writes = 0
        self._finishing = False
        self._safe_until = 0.0
        self._draining = 0
        self._drain_order = asyncio.Lock()
        self._renewal = self._loop.call_later(self._settings.lease_seconds / 3, self._renew)

    def add(self, frame: Frame) -> None:
        """Raises if the frame cannot be encoded."""
        if not self.failure:
            self._backlog.add(frame)
            self._grew()

    def extend(self, text: str) -> bool:
        """A short cut for the next delta of a text. If it returns `False`, `add` the frame."""
        if self.failure or not self._backlog.extend(text):
            return False
        self._grew()
        return True

    def change_turn(self, **fields: Any) -> None:
        """Set fields of the turn's record, with the next write."""
        self._progress().turn_changes.update(fields)

    def record_use(self, pause: Pause) -> None:
        """Store what became of a pause's answer, with the next write. That comes before any step runs."""
        self._progress().used.append(pause)

    def record_usage(self, usage: Usage) -> None:
        """Store it soon, since other processes hold the same owner to a budget."""
        self._progress().usage.append(usage)
        self._soon()

    def hand_off(self, reason: str) -> None:
        """Ask for a person, with the next write."""
        self._progress().hand_off = reason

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
        """Wait while much is unwritten. Callers go on in the order that they came, as a replay needs."""
        if not (self._draining or self._is_behind()):
            return
        self._draining += 1
        try:
            async with self._drain_order:
                while self._is_behind() and self._pending:
                    await self._push(self._pending)
        finally:
            self._draining -= 1

    async def finish(self, frames: Sequence[Frame], last: Change) -> None:
        """Make the turn's last write. After a failure, it leaves out all that was not committed."""
        if isinstance(self.failure, LeaseLost):
            raise self.failure
        if self.failure:
            await self.settle()
            self.failure = self._pending = None
        progress = self._progress()
        for frame in frames:
            self._backlog.add(frame)
        self._renewal.cancel()
        self._finishing = True
        progress.last = last
        await self.flush()

    def fail(self, error: Exception) -> None:
        """Store nothing more, and stop the run."""
        self.failure = self.failure or error
        self._backlog = Backlog()
        if self._pending:
            self._pending.end()
            self._pending = None
        self.abort.set()

    def lose(self, error: LeaseLost) -> None:
        """The poller saw that the lease is gone. That is no failure if the last write has just ended it."""
        if not self._finishing:
            self.fail(error)

    def close(self) -> None:
        self._renewal.cancel()
        self.failure = self.failure or LeaseLost("the turn has ended")

    def confirm(self, sent: float) -> None:
        """Note that a commit, which was sent at the time `sent`, found that the turn still has its lease."""
        # Counted from before the commit and with a margin, so this clock runs out before the database's.
        self._safe_until = sent + self._settings.lease_seconds * 0.6

    def _is_behind(self) -> bool:
        return self._backlog.frames >= DRAIN_FRAMES or self._backlog.characters >= DRAIN_CHARACTERS

    def _surely_held(self) -> bool:
        return monotonic() <= self._safe_until

    def _grew(self) -> None:
        backlog = self._backlog
        if backlog.frames > MAX_FRAMES or backlog.characters > MAX_CHARACTERS:
            self.fail(StorageError(TOO_MUCH))
        elif backlog.frames == 1:
            self._next().since = monotonic()
            self._soon()

    def _next(self) -> _Write:
        if self._pending is None:
            self._pending = _Write()
        return self._pending

    def _progress(self) -> Progress:
        """The progress of the next write. A write that has one, however empty, also renews the lease."""
        write = self._next()
        write.progress = write.progress or Progress()
        return write.progress

    def _soon(self) -> None:
        self._batcher.pacer.soon(self._conversation_id, self._start)

    def _renew(self) -> None:
        self._renewal = self._loop.call_later(self._settings.lease_seconds / 3, self._renew)
        if not isinstance(self.failure, LeaseLost):
            self._progress()
            self._start()

    async def _push(self, write: _Write) -> None:
        # It starts after the other tasks that are ready have run, so that parallel steps share the write.
        self._loop.call_soon(self._start)
        write.done = write.done or asyncio.Event()
        await write.done.wait()

    def _start(self) -> None:
        write = self._pending
        if write is None:
            return
        if self._in_flight:
            write.due = True
            return
        write.sent = monotonic()
        behind = write.sent - write.since > BEHIND_SECONDS
        bodies = self._backlog.take(join=self._settings.join_deltas, behind=behind)
        self._pending, self._in_flight = None, write
        self._writes += 1
        if write.progress or write.done or sum(map(len, bodies)) > BATCH_CHARACTERS:
            self._commit(bodies)
        else:
            append = Append(self._conversation_id, self.holder, self._writes, bodies)
            self._batcher.append(append, self._appended)

    def _appended(self, append: Append, stored: bool) -> None:
        if stored:
            self._landed()
        else:
            # Send it again as a commit, which raises the reason if the write is not allowed. If the append
            # was stored after all, the commit sees the write's number and adds nothing.
            self._commit(append.bodies)

    def _commit(self, bodies: Sequence[str]) -> None:
        assert self._in_flight
        write, number, settings = self._in_flight, self._writes, self._settings

        def change(draft: Draft) -> None:
            turns.fence(draft, self.holder, settings.lease_seconds)
            if draft.conversation.writes < number:
                draft.conversation.writes = number
                draft.append(bodies)
                if write.progress:
                    write.progress.apply(draft, settings.keep_checkpoints)

        # A callback, since a task for each write would cost more than sending its token does.
        committed = partial(self._committed, write, bodies, monotonic())
        self.storage.commit(self._conversation_id, change).add_done_callback(committed)

    async def _retry(self, bodies: Sequence[str]) -> None:
        await asyncio.sleep(RETRY_SECONDS)
        self._commit(bodies)

    def _committed(
        self, write: _Write, bodies: Sequence[str], sent: float, outcome: asyncio.Future[Draft]
    ) -> None:
        try:
            draft = outcome.result()
        except NotFound:
            self.fail(LeaseLost("the conversation was deleted"))
        except Exception as error:
            if isinstance(error, StorageUnavailable) and monotonic() - write.sent <= PATIENCE_SECONDS:
                self._batcher.background.spawn(self._retry(bodies))
                return
            self.fail(error)
        else:
            self.confirm(sent)
            if draft.conversation.abort:
                self.abort.set()
        self._landed()

    def _landed(self) -> None:
        assert self._in_flight
        self._in_flight.end()
        self._in_flight = None
        if self._pending and self._pending.due:
            self._start()
