"""A feed sends one reader a conversation's batches, each once and in the order of their revisions.

A batch that this process has just committed, and that comes next, goes straight out. For any other, the feed
reads the storage. So the reader gets exactly the transcript, and a slow reader costs no memory.
"""

import asyncio
import json
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Container, Coroutine, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from mekik_django.engine.background import Background
from mekik_django.engine.errors import StorageUnavailable
from mekik_django.engine.ports import Storage
from mekik_django.engine.rules.draft import BATCH_CHARACTERS
from mekik_django.engine.rules.reading import PAGE, is_full, next_limit
from mekik_django.engine.rules.records import Batch, Cursor, has_seq
from mekik_django.protocol.frames import run_frame
from mekik_django.protocol.wire import encode

logger = logging.getLogger("mekik_django")

QUEUED_BATCHES = 64
#: A server's `send` may never wait, so a long run of frames lets other sockets in this often.
LINES_PER_YIELD = 256

#: A replay leaves this frame out, because the frame before it already shows that a run began.
_STARTED = encode(run_frame("started"))

Send = Callable[[str], Awaitable[None]]
Gone = Callable[[], Coroutine[Any, Any, None]]


@dataclass(slots=True, eq=False)
class Feed:
    _storage: Storage
    _background: Background
    #: The ids of the conversations whose turns run on this event loop.
    _running_here: Container[str]
    conversation_id: str
    #: How far the reader has got. What follows it is sent once `start` is called.
    cursor: Cursor
    _send: Send
    #: The hub calls it if the conversation is deleted.
    gone: Gone
    #: The highest revision that the feed has heard of.
    _known: int = 0
    _queue: deque[Batch] | None = None
    #: The task that sends. There is one only while there is news, or a turn that runs here.
    _sending: asyncio.Task[None] | None = None
    _news: asyncio.Future[None] | None = None
    _live: bool = False
    _sent: int = 0
    #: How many batches the next read asks for.
    _limit: int = PAGE

    async def replay(self, watermark: int, *, with_runs: bool = False) -> None:
        """Send the persistent frames from above the watermark up to the cursor.

        `with_runs` adds the `run` frames among them, as `past_run`. They take no `seq`, so one may be all
        that a batch holds, and those that follow the watermark's own frame may be sent a second time.
        """
        ahead = 0 if with_runs else 1
        position = Cursor(watermark + ahead, 0)
        while position.seq <= self.cursor.seq and position.revision < self.cursor.revision:
            if not (page := await self._read(position)):
                return
            for batch in page:
                if batch.revision > self.cursor.revision:
                    return
                lines = _with_runs(batch, watermark) if with_runs else batch.persistent_after(watermark)
                await self._send_all(lines)
            position = Cursor(page[-1].last_seq + ahead, page[-1].revision)

    def start(self, *, catch_up: bool = True) -> None:
        """Go live. `catch_up` looks for commits made after the cursor was read, before this feed existed."""
        self._live = True
        self._run(catch_up)

    def stop(self) -> None:
        self._live = False
        if self._sending and self._sending is not asyncio.current_task():
            self._sending.cancel()

    def offer(self, batches: Sequence[Batch]) -> None:
        if self._queue is None:
            self._queue = deque(maxlen=QUEUED_BATCHES)
        for batch in batches:
            # A reader that is behind gets a huge frame from the storage, when its turn comes.
            if not self._queue or batch.characters <= 2 * BATCH_CHARACTERS:
                self._queue.append(batch)
        self.learn(batches[-1].revision)

    def learn(self, revision: int) -> None:
        self._known = max(self._known, revision)
        self._run(catch_up=False)

    def wake(self) -> None:
        """If the feed is waiting for a running turn's next batch, have it look again."""
        if self._news and not self._news.done():
            self._news.set_result(None)

    def _run(self, catch_up: bool) -> None:
        self.wake()
        if self._live and not self._sending and (catch_up or self._known > self.cursor.revision):
            self._sending = self._background.spawn(self._send_news(catch_up))

    async def _send_news(self, catch_up: bool) -> None:
        try:
            while self._live and (catch_up or self._known > self.cursor.revision):
                known, limit = self._known, self._limit
                batches = self._queued() or await self._read(self.cursor)
                catch_up = catch_up and is_full(batches, limit)
                if not batches and self._known == known:
                    # A hint may be wrong or forged. The storage has nothing newer, so forget this one.
                    self._known = self.cursor.revision
                for batch in batches:
                    await self._send_all(batch.lines)
                    self.cursor = Cursor(batch.last_seq, batch.revision)
                caught_up = self._live and not catch_up and self._known <= self.cursor.revision
                if caught_up and self.conversation_id in self._running_here:
                    # More is on its way, and waiting for it is cheaper than a new task.
                    self._news = self._background.loop.create_future()
                    await self._news
        except StorageUnavailable as error:
            about = {"conversation_id": self.conversation_id}
            logger.warning(
                "Could not read %s, and will try again: %s", self.conversation_id, error, extra=about
            )
        finally:
            self._sending = self._queue = self._news = None

    def _queued(self) -> list[Batch]:
        while self._queue:
            if self._queue[0].revision > self.cursor.revision + 1:
                break
            batch = self._queue.popleft()
            if batch.revision > self.cursor.revision:
                return [batch]
        return []

    async def _read(self, cursor: Cursor) -> list[Batch]:
        read = partial(self._storage.history.after, self.conversation_id, cursor, self._limit)
        page = await self._storage.read(read)
        self._limit = next_limit(page)
        return page

    async def _send_all(self, lines: Sequence[str]) -> None:
        for line in lines:
            await self._send(line)
            self._sent += 1
            if self._sent % LINES_PER_YIELD == 0:
                await asyncio.sleep(0)


def _with_runs(batch: Batch, watermark: int) -> list[str]:
    lines, seq = [], batch.last_seq
    for line in reversed(batch.lines):
        if has_seq(line):
            if seq <= watermark:
                break
            lines.append(line)
            seq -= 1
        elif line != _STARTED:
            lines.append(encode({**json.loads(line), "type": "past_run"}))
    return lines[::-1]
