"""One reader's place in a conversation.

Batches are sent in the order of their revisions, each once. One that arrives in turn goes straight out.
For a gap, or news of a revision that never arrived, the feed reads the storage. So whatever happens on the
fast path, the reader gets exactly the transcript, and a slow reader costs no memory.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any

from mekik_django.engine.errors import StorageUnavailable
from mekik_django.engine.rules.records import Batch, Cursor

if TYPE_CHECKING:
    from mekik_django.engine.worker.worker import Host

logger = logging.getLogger("mekik_django")

PAGE = 200
QUEUED_BATCHES = 64
#: A server's `send` may never wait, so a long run of frames lets other sockets in this often.
LINES_PER_YIELD = 256


class Feed:
    __slots__ = (
        "_host",
        "_known",
        "_live",
        "_news",
        "_pump",
        "_queue",
        "_send",
        "_sent",
        "conversation_id",
        "cursor",
        "gone",
    )

    def __init__(
        self,
        host: "Host",
        conversation_id: str,
        cursor: Cursor,
        send: Callable[[str], Awaitable[None]],
        gone: Callable[[], Coroutine[Any, Any, None]],
    ) -> None:
        """Follow from `cursor`, once `start` is called. `gone` is called if the conversation is deleted."""
        self.conversation_id = conversation_id
        self.cursor = cursor
        self.gone = gone
        self._host = host
        self._send = send
        self._known = cursor.revision
        self._queue: deque[Batch] | None = None
        self._pump: asyncio.Task[None] | None = None
        self._news: asyncio.Future[None] | None = None
        self._live = False
        self._sent = 0
        host.feeds.setdefault(conversation_id, []).append(self)
        host.watcher.feeds_changed()

    async def replay(self, watermark: int) -> None:
        """Send the persistent frames from above the watermark up to the cursor."""
        position = Cursor(watermark + 1, 0)
        while position.seq <= self.cursor.seq and (page := await self._read(position)):
            for batch in page:
                if batch.revision > self.cursor.revision:
                    return
                await self._send_all(batch.persistent_after(watermark))
            position = Cursor(page[-1].last_seq + 1, page[-1].revision)

    def start(self, *, catch_up: bool = True) -> None:
        """Go live. `catch_up` looks for commits made after the cursor was read, before this feed existed."""
        self._live = True
        self._run(catch_up)

    def close(self) -> None:
        self._live = False
        if self._pump and self._pump is not asyncio.current_task():
            self._pump.cancel()
        feeds = self._host.feeds.get(self.conversation_id, [])
        if self in feeds:
            feeds.remove(self)
            self._host.watcher.feeds_changed()
            if not feeds:
                del self._host.feeds[self.conversation_id]

    def offer(self, batches: Sequence[Batch]) -> None:
        if self._queue is None:
            self._queue = deque(maxlen=QUEUED_BATCHES)
        self._queue.extend(batches)
        self.learn(batches[-1].revision)

    def learn(self, revision: int) -> None:
        self._known = max(self._known, revision)
        self._run(False)

    def wake(self) -> None:
        """Have a pump that waits for a turn's next batch look again."""
        if self._news and not self._news.done():
            self._news.set_result(None)

    def _run(self, catch_up: bool) -> None:
        self.wake()
        if self._live and not self._pump and (catch_up or self._known > self.cursor.revision):
            self._pump = self._host.spawn(self._send_news(catch_up))

    async def _send_news(self, catch_up: bool) -> None:
        try:
            while self._live and (catch_up or self._known > self.cursor.revision):
                known = self._known
                batches = self._queued() or await self._read(self.cursor)
                catch_up = len(batches) == PAGE
                if not batches and self._known == known:
                    # A hint is anyone's word. The storage has nothing newer, so this one was wrong.
                    self._known = self.cursor.revision
                for batch in batches:
                    await self._send_all(batch.lines)
                    self.cursor = Cursor(batch.last_seq, batch.revision)
                caught_up = self._live and not catch_up and self._known <= self.cursor.revision
                if caught_up and self._host.runner(self.conversation_id):
                    # More is on its way, and waiting for it is cheaper than a new task.
                    self._news = self._host.loop.create_future()
                    await self._news
        except StorageUnavailable as error:
            logger.warning("Could not read %s, and will try again: %s", self.conversation_id, error)
        finally:
            self._pump = self._queue = self._news = None

    def _queued(self) -> list[Batch]:
        while self._queue:
            if self._queue[0].revision > self.cursor.revision + 1:
                break
            batch = self._queue.popleft()
            if batch.revision > self.cursor.revision:
                return [batch]
        return []

    async def _read(self, cursor: Cursor) -> list[Batch]:
        storage = self._host.storage
        return await storage.read(lambda: storage.history.after(self.conversation_id, cursor, PAGE))

    async def _send_all(self, lines: Sequence[str]) -> None:
        for line in lines:
            await self._send(line)
            self._sent += 1
            if self._sent % LINES_PER_YIELD == 0:
                await asyncio.sleep(0)
