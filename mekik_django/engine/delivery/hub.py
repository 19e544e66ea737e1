"""Hears of each commit on a storage, and passes it on: to feeds, to other processes and to signals."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from mekik_django.catalogs.declarations import Declarations
from mekik_django.engine.background import Background
from mekik_django.engine.delivery.feed import Feed, Gone, Send
from mekik_django.engine.delivery.hints import HintExchange
from mekik_django.engine.logs import about
from mekik_django.engine.ports import Backplane, Environment, Hint, Storage
from mekik_django.engine.rules.draft import News
from mekik_django.engine.rules.records import ConversationRecord, Cursor, Notice, Revisions
from mekik_django.protocol.errors import NotFound

QUEUED_LINES = 16


class Hub:
    def __init__(
        self, storage: Storage, env: Environment, background: Background, running_here: Container[str]
    ) -> None:
        self.feeds: dict[str, list[Feed]] = {}
        #: For each conversation, an entry for each of its open sockets.
        self.connections: dict[str, list[Declarations]] = {}
        #: Set when some commit has left a turn to take or to abort. The poller waits for it.
        self.work_waits = asyncio.Event()
        self._storage = storage
        self._env = env
        self._background = background
        self._running_here = running_here
        #: Kept between polls while nothing changes, because building it is most of what an idle socket costs.
        self._followed: Revisions | None = None
        self._exchanges: dict[Backplane, HintExchange] = {}
        #: The task that sends each conversation's latest signals. It waits for the one before it.
        self._announcing: dict[str, asyncio.Task[None]] = {}
        storage.listeners.add(self._hear)

    def close(self) -> None:
        self._storage.listeners.discard(self._hear)
        if not self._storage.listeners:
            self._storage.release()

    def _hear(self, commits: Sequence[News]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._background.loop.call_soon_threadsafe(self._deliver, commits, context=contextvars.Context())

    def _deliver(self, commits: Sequence[News]) -> None:
        hints = []
        for id, batches, revision, wake, created, notices, committer in commits:
            if batches:
                for feed in self.feeds.get(id, ()):
                    feed.offer(batches)
            if wake:
                self.work_waits.set()
            if notices and committer is self._background.loop:
                self.announce(notices)
            if self._exchanges and (batches or wake) and not created:
                hints.append(Hint(id, revision, wake))
        for exchange in self._exchanges.values():
            exchange.add(hints)

    # Feeds

    def add_feed(self, conversation_id: str, cursor: Cursor, send: Send, gone: Gone) -> Feed:
        feed = Feed(self._storage, self._background, self._running_here, conversation_id, cursor, send, gone)
        self.feeds.setdefault(conversation_id, []).append(feed)
        self._followed = None
        return feed

    def remove_feed(self, feed: Feed) -> None:
        feed.stop()
        if feed in (feeds := self.feeds.get(feed.conversation_id, [])):
            feeds.remove(feed)
            self._followed = None
            if not feeds:
                del self.feeds[feed.conversation_id]

    @contextmanager
    def reading(self, conversation: ConversationRecord) -> Iterator[Callable[[], Awaitable[str]]]:
        """A feed as a function that awaits the next line, or raises `NotFound` once there can be none."""
        lines: asyncio.Queue[str] = asyncio.Queue(QUEUED_LINES)

        async def gone() -> None:
            while not lines.empty():
                lines.get_nowait()
            lines.put_nowait("")

        async def next_line() -> str:
            if line := await lines.get():
                return line
            raise NotFound("the conversation was deleted")

        feed = self.add_feed(conversation.id, conversation.cursor, lines.put, gone)
        feed.start()
        try:
            yield next_line
        finally:
            self.remove_feed(feed)

    def followed(self) -> Revisions:
        """For each conversation with feeds, a revision that all of them have reached."""
        if self._followed is None:
            self._followed = Revisions(
                {id: min(feed.cursor.revision for feed in feeds) for id, feeds in self.feeds.items()}
            )
        return self._followed

    def catch_up(self, moved: Mapping[str, int | None]) -> None:
        """Tell the feeds what a poll found: a newer revision, or `None` for a deleted conversation."""
        for conversation_id, revision in moved.items():
            self._followed = None
            for feed in tuple(self.feeds.get(conversation_id, ())):
                if revision is None:
                    self.remove_feed(feed)
                    self._background.spawn(feed.gone())
                elif revision > feed.cursor.revision:
                    feed.learn(revision)

    # Other processes

    def join(self, backplane: Backplane | None) -> None:
        if backplane is not None and backplane not in self._exchanges:
            self._exchanges[backplane] = exchange = HintExchange(backplane)
            self._background.spawn(exchange.listen(self._receive))
            self._background.spawn(exchange.publish())

    async def flush_hints(self) -> None:
        for exchange in self._exchanges.values():
            await exchange.flush()

    def _receive(self, hints: Sequence[Hint]) -> None:
        for hint in hints:
            for feed in self.feeds.get(hint.conversation_id, ()):
                feed.learn(hint.revision)
            if hint.wake:
                self.work_waits.set()

    # Signals

    def announce(self, notices: Sequence[Notice]) -> asyncio.Task[None] | None:
        """Send one conversation's signals, after its earlier ones. Without a receiver, there is no task."""
        heard = [notice for notice in notices if self._env.listens(notice)]
        if not heard:
            return None
        id = heard[0].details["conversation_id"]
        self._announcing[id] = self._background.spawn(self._announce(id, heard, self._announcing.get(id)))
        return self._announcing[id]

    async def wait_for_signals(self, timeout: float | None = None) -> int:
        """Wait until the signals of all commits so far have been sent. Returns how many tasks are left."""
        if not self._announcing:
            return 0
        _, left = await asyncio.wait(self._announcing.values(), timeout=timeout)
        return len(left)

    async def _announce(self, id: str, notices: Sequence[Notice], after: asyncio.Task[None] | None) -> None:
        try:
            if after:
                await asyncio.wait([after])
            details = notices[0].details
            with about(details["app"], id, details.get("turn")):
                await self._env.run_sync(partial(self._env.announce, notices, self._storage), "receivers")
        finally:
            if self._announcing.get(id) is asyncio.current_task():
                del self._announcing[id]
