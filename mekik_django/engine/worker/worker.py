"""One event loop's share of the work on one storage: its feeds, its running turns and their tasks."""

import asyncio
import contextvars
import logging
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from mekik_django.engine.delivery.feed import Feed
from mekik_django.engine.delivery.hints import Relay
from mekik_django.engine.ports import Backplane, Environment, Hint, Storage
from mekik_django.engine.rules import turns
from mekik_django.engine.rules.draft import Change, Draft, News
from mekik_django.engine.rules.records import ConversationRecord, Notice
from mekik_django.engine.worker.poller import Watcher
from mekik_django.engine.worker.runner import Runner
from mekik_django.engine.writing.appends import Appender
from mekik_django.engine.writing.batching import Pacer

if TYPE_CHECKING:
    from mekik_django.engine.app import App
    from mekik_django.engine.connection import Connection

logger = logging.getLogger("mekik_django")

_hosts: dict[tuple[asyncio.AbstractEventLoop, Storage], "Host"] = {}


def host_for(storage: Storage, env: Environment) -> "Host":
    key = asyncio.get_running_loop(), storage
    if key not in _hosts:
        _hosts[key] = Host(storage, env)
    return _hosts[key]


async def stop_hosts(grace: float) -> None:
    """Stop every host of this loop."""
    loop = asyncio.get_running_loop()
    await asyncio.gather(*(host.stop(grace) for host in list(_hosts.values()) if host.loop is loop))


class Host:
    def __init__(self, storage: Storage, env: Environment) -> None:
        self.storage = storage
        self.env = env
        self.loop = asyncio.get_running_loop()
        #: The apps whose waiting and cut-off turns this host takes.
        self.apps: dict[str, App] = {}
        self.feeds: dict[str, list[Feed]] = {}
        self.connections: dict[str, list[Connection]] = {}
        self.runners: dict[Runner, asyncio.Task[None]] = {}
        self.stopping = False
        self._latest_runner: dict[str, Runner] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._claims: set[asyncio.Future[Draft]] = set()
        #: Each conversation's latest announcement, which waits for the one before it.
        self._announcing: dict[str, asyncio.Task[None]] = {}
        self._relays: dict[Backplane, Relay] = {}
        self.pacer = Pacer(self.loop)
        self.appender = Appender(self.loop, storage)
        self.watcher = Watcher(self)
        storage.listeners.add(self._hear)
        self.spawn(self.watcher.run()).add_done_callback(self._forget)

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Own a task. Its context is fresh, because a request's own dies with the request."""
        task = self.loop.create_task(coroutine, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def join(self, backplane: Backplane | None) -> None:
        if backplane is not None and backplane not in self._relays:
            self._relays[backplane] = relay = Relay(backplane, self._receive)
            self.spawn(relay.listen())
            self.spawn(relay.publish())

    def runner(self, conversation_id: str) -> Runner | None:
        return self._latest_runner.get(conversation_id)

    def commit(
        self, conversation_id: str, change: Change, *, create: ConversationRecord | None = None
    ) -> "asyncio.Future[Draft]":
        return self.storage.commit(conversation_id, change, create=create)

    async def commit_and_run(self, app: "App", conversation_id: str, change: Change) -> Draft:
        """Commit a change, and run the turn that it leaves waiting, even if the caller goes away."""

        def change_and_claim(draft: Draft) -> None:
            change(draft)
            if not self.stopping:
                turns.claim(draft, self.env.settings.lease_seconds)

        launch = partial(self._launch, app, monotonic())
        committed = self.commit(conversation_id, change_and_claim)
        self._claims.add(committed)
        committed.add_done_callback(launch)
        return await asyncio.shield(committed)

    def announce(self, notices: Sequence[Notice]) -> "asyncio.Task[None] | None":
        """Send one conversation's signals, after its earlier ones. Without a receiver, there is no task."""
        heard = [notice for notice in notices if self.env.listens(notice)]
        if not heard:
            return None
        id = heard[0].details["conversation_id"]
        self._announcing[id] = task = self.spawn(self._announce(id, heard, self._announcing.get(id)))
        return task

    async def _announce(self, id: str, notices: Sequence[Notice], after: "asyncio.Task[None] | None") -> None:
        try:
            if after:
                await asyncio.wait([after])
            await self.env.run_sync(partial(self.env.announce, notices))
        finally:
            if self._announcing.get(id) is asyncio.current_task():
                del self._announcing[id]

    async def settle(self) -> None:
        """Wait until the signals of all commits so far have been sent."""
        if self._announcing:
            await asyncio.wait(self._announcing.values())

    async def stop(self, grace: float) -> None:
        """Take no more turns, give the running ones `grace` seconds, and hand the rest over."""
        self.stopping = True
        deadline = monotonic() + grace
        # With the database away, waiting longer than a lease gains nothing.
        patience = self.env.settings.lease_seconds
        if self._claims:
            # A commit that is under way may still bring a lease.
            await asyncio.wait(self._claims, timeout=patience)
        if self.runners:
            await asyncio.wait(self.runners.values(), timeout=max(0, deadline - monotonic()))
        handovers = [
            asyncio.wait_for(runner.hand_over(task), patience) for runner, task in self.runners.items()
        ]
        for result in await asyncio.gather(*handovers, return_exceptions=True):
            if result is not None:
                logger.warning("Could not hand a turn over; its lease will run out: %r", result)
        for relay in self._relays.values():
            await relay.flush()
        if self._announcing:
            await asyncio.wait(self._announcing.values(), timeout=patience)
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks, timeout=patience)

    def _launch(self, app: "App", sent: float, committed: "asyncio.Future[Draft]") -> None:
        self._claims.discard(committed)
        if committed.cancelled() or committed.exception() or not (grant := committed.result().grant):
            return
        runner = self._latest_runner[grant.conversation.id] = Runner(app, self, grant)
        runner.log.confirm(sent)
        self.runners[runner] = task = self.spawn(runner.run())
        task.add_done_callback(lambda _: self._retire(runner))

    def _retire(self, runner: Runner) -> None:
        runner.log.close()
        del self.runners[runner]
        if self._latest_runner.get(runner.conversation_id) is runner:
            del self._latest_runner[runner.conversation_id]
        for feed in self.feeds.get(runner.conversation_id, ()):
            feed.wake()

    def _hear(self, commits: Sequence[News]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self.loop.call_soon_threadsafe(self._deliver, commits, context=contextvars.Context())

    def _deliver(self, commits: Sequence[News]) -> None:
        hints = []
        for id, batches, revision, wake, created, notices, committer in commits:
            if batches:
                for feed in self.feeds.get(id, ()):
                    feed.offer(batches)
            if wake:
                self.watcher.wake()
            if notices and committer is self.loop:
                self.announce(notices)
            if self._relays and (batches or wake) and not created:
                hints.append(Hint(id, revision, wake))
        for relay in self._relays.values():
            relay.add(hints)

    def _receive(self, hints: Sequence[Hint]) -> None:
        for hint in hints:
            for feed in self.feeds.get(hint.conversation_id, ()):
                feed.learn(hint.revision)
            if hint.wake:
                self.watcher.wake()

    def _reap(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("A task of the engine failed", exc_info=error)

    def _forget(self, _: "asyncio.Task[None]") -> None:
        self.storage.listeners.discard(self._hear)
        del _hosts[self.loop, self.storage]
        if not self.storage.listeners:
            self.storage.release()
