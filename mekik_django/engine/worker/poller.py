"""The poll that makes up for lost hints and dead nodes. At most three queries, for any number of sockets."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from time import monotonic
from typing import TYPE_CHECKING

from mekik_django.engine.errors import LeaseLost, StorageUnavailable
from mekik_django.engine.rules import pauses
from mekik_django.engine.rules.records import Head, Revisions
from mekik_django.engine.worker.runner import Runner
from mekik_django.protocol.errors import NotFound

if TYPE_CHECKING:
    from mekik_django.engine.worker.worker import Host

logger = logging.getLogger("mekik_django")

CLAIMS_PER_POLL = 100
#: Leases run out while the database is away. Their holders get this long to renew them when it is back.
RENEWAL_SECONDS = 2

_reached = attrgetter("cursor.revision")


class Watcher:
    def __init__(self, host: "Host") -> None:
        self._host = host
        self._woken = asyncio.Event()
        self._claiming: set[str] = set()
        self._claim_after = 0.0
        #: Kept while nothing happens, because making it is most of what an idle socket costs.
        self._revisions: Revisions | None = None
        self._tidying: asyncio.Task[None] | None = None

    def wake(self) -> None:
        self._woken.set()

    def feeds_changed(self) -> None:
        self._revisions = None

    async def run(self) -> None:
        failing = False
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._host.env.settings.poll_seconds):
                    await self._woken.wait()
            self._woken.clear()
            try:
                await self._poll()
                failing = False
            except Exception as error:
                if not failing:
                    trace = not isinstance(error, StorageUnavailable)
                    logger.error("Cannot poll the database, and will keep trying: %s", error, exc_info=trace)
                failing = True
                self._claim_after = monotonic() + self._host.env.settings.poll_seconds + RENEWAL_SECONDS

    async def _poll(self) -> None:
        host = self._host
        if host.apps and (self._tidying is None or self._tidying.done()):
            self._tidying = host.spawn(host.env.tidy())
        # Taken before the read: the answer says nothing of a feed or a turn that began after it.
        followed, runners = self._followed(), list(host.runners)
        running = {runner.conversation_id for runner in runners}
        apps = [] if host.stopping or monotonic() < self._claim_after else list(host.apps)
        if not followed and not running and not apps:
            return
        store = host.storage.conversations
        moved, heads, due = await host.storage.read(
            lambda: (
                store.moved(followed) if followed else {},
                store.heads(running) if running else {},
                store.due(apps, CLAIMS_PER_POLL) if apps else [],
            )
        )
        self._check_feeds(moved)
        self._check_runners(runners, heads)
        for conversation_id, app in due:
            # A turn that runs here is late with its renewal, not dead.
            runner = host.runner(conversation_id)
            if conversation_id not in self._claiming and (runner is None or runner.log.failure):
                self._claiming.add(conversation_id)
                host.spawn(self._claim(conversation_id, app, more=len(due) == CLAIMS_PER_POLL))

    def _followed(self) -> Revisions:
        """For each conversation with feeds, a revision that all of them have reached."""
        if self._revisions is None:
            followed = self._host.feeds.items()
            self._revisions = Revisions({id: min(map(_reached, feeds)) for id, feeds in followed})
        return self._revisions

    def _check_feeds(self, moved: Mapping[str, int | None]) -> None:
        if moved:
            self.feeds_changed()
        for conversation_id, revision in moved.items():
            for feed in tuple(self._host.feeds.get(conversation_id, ())):
                if revision is None:
                    feed.close()
                    self._host.spawn(feed.gone())
                elif revision > feed.cursor.revision:
                    feed.learn(revision)

    def _check_runners(self, runners: Sequence[Runner], heads: Mapping[str, Head]) -> None:
        for runner in runners:
            head = heads.get(runner.conversation_id)
            if head is None or head.holder != runner.log.holder:
                runner.log.lose(LeaseLost("it was taken over, or its conversation was deleted"))
            elif head.abort:
                runner.abort.set()

    async def _claim(self, conversation_id: str, app: str, *, more: bool) -> None:
        try:
            draft = await self._host.commit_and_run(self._host.apps[app], conversation_id, pauses.expire)
        except (NotFound, StorageUnavailable):
            return  # If it is still due, the next poll finds it.
        finally:
            self._claiming.discard(conversation_id)
        if more and draft.grant:
            self.wake()
