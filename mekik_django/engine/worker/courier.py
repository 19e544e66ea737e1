"""Delivers what is in the conversations' outboxes. Each attempt runs in a task of its own, under a lease."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from mekik_django.engine.background import Background
from mekik_django.engine.errors import StorageUnavailable
from mekik_django.engine.logs import Subject, subject
from mekik_django.engine.ports import Environment, Storage
from mekik_django.engine.rules import outbox
from mekik_django.engine.rules.records import Delivery, Due, error_line
from mekik_django.engine.worker.backoff import Backoff
from mekik_django.protocol.errors import NotFound
from mekik_django.protocol.ids import now_ms

logger = logging.getLogger("mekik_django")

#: A handler may hold a database connection, and a backlog must not take them all.
MAX_UNDER_WAY = 16
#: An attempt that takes longer has failed. A handler that is a plain `def` cannot be stopped, and runs on.
ATTEMPT_SECONDS = 60


class Courier:
    def __init__(
        self,
        storage: Storage,
        env: Environment,
        background: Background,
        backoff: Backoff,
        wake_poller: Callable[[], None],
    ) -> None:
        self.stopping = False
        #: Each claim and attempt that is under way.
        self.tasks: set[asyncio.Task[None]] = set()
        #: The outboxes with a claim under way. Each gets one at a time, or the claims that wait for one
        #: locked row would take up all the room.
        self.visiting: set[Due] = set()
        self._storage = storage
        self._env = env
        self._background = background
        self._backoff = backoff
        self._wake_poller = wake_poller
        self._turned_away = False

    def visit(self, due: Due) -> None:
        """Start on whatever is due in this conversation's outbox, if there is room."""
        if len(self.tasks) >= MAX_UNDER_WAY:
            self._turned_away = True
        elif due not in self.visiting:
            self.visiting.add(due)
            self._track(self._claim(due)).add_done_callback(lambda _: self.visiting.remove(due))

    async def drain(self, app: str, conversation_id: str) -> None:
        """Return once nothing in this outbox is due or under way, on any worker. It is for tests."""
        next_up = partial(self._storage.read, partial(self._storage.outbox.next_up, conversation_id))
        while any(each.holder or (each.due is not None and each.due <= now_ms()) for each in await next_up()):
            self.visit(Due(conversation_id, app, "outbox_due"))
            await asyncio.sleep(0.01)

    def _track(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self.tasks.add(task := self._background.spawn(work))
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[None]) -> None:
        self.tasks.remove(task)
        if self._turned_away and len(self.tasks) <= MAX_UNDER_WAY // 2:
            self._turned_away = False
            self._wake_poller()

    async def _claim(self, due: Due) -> None:
        if self.stopping:
            return
        claim = partial(outbox.claim, lease_seconds=self._env.settings.lease_seconds)
        with self._backoff.claiming(due):
            for delivery in (await self._storage.commit(due.conversation_id, claim)).deliveries.values():
                if delivery and delivery.holder:
                    self._track(self._attempt(due, delivery))

    async def _attempt(self, due: Due, delivery: Delivery) -> None:
        subject.set(Subject(due.app, due.conversation_id))
        renewing = self._background.spawn(self._keep_lease(delivery))
        try:
            error = await self._deliver(delivery)
        finally:
            renewing.cancel()
        with suppress(NotFound, StorageUnavailable):
            finish = partial(outbox.finish, claimed=delivery, error=error)
            await self._storage.commit(delivery.conversation_id, finish)
            await self._claim(due)

    async def _deliver(self, delivery: Delivery) -> str:
        """Returns why the delivery failed, or an empty string if it did not."""
        try:
            async with asyncio.timeout(ATTEMPT_SECONDS) as limit:
                await self._env.deliver(delivery, self._storage)
        except Exception as error:
            about = delivery.attempts, delivery.event_id, delivery.conversation_id, delivery.target
            logger.exception("Attempt %d to deliver %s of %s to %s failed", *about)
            return f"it took more than {ATTEMPT_SECONDS} seconds" if limit.expired() else error_line(error)
        return ""

    async def _keep_lease(self, delivery: Delivery) -> None:
        seconds = self._env.settings.lease_seconds
        renew = partial(outbox.renew, claimed=delivery, lease_seconds=seconds)
        while True:
            await asyncio.sleep(seconds / 3)
            with suppress(NotFound, StorageUnavailable):
                await self._storage.commit(delivery.conversation_id, renew)
