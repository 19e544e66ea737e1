"""Asks the database what the backplane may have failed to say, and finds turns, mail and events that are due.

A poll takes at most three queries, however many sockets are open.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import monotonic

from mekik_django.engine.errors import LeaseLost, StorageUnavailable
from mekik_django.engine.rules import inputs
from mekik_django.engine.rules.records import Due, Head
from mekik_django.engine.worker.runner import Runner
from mekik_django.engine.worker.worker import Worker
from mekik_django.protocol.errors import NotFound

logger = logging.getLogger("mekik_django")

CLAIMS_PER_POLL = 100
#: Leases run out while the database is away. Their holders get this long to renew them when it is back.
RENEWAL_SECONDS = 2


class Poller:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._claiming: set[Due] = set()
        self._claim_after = 0.0
        self._tidying: asyncio.Task[None] | None = None

    async def run(self) -> None:
        env, work_waits = self._worker.env, self._worker.hub.work_waits
        failing = False
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(env.settings.poll_seconds):
                    await work_waits.wait()
            work_waits.clear()
            try:
                await self.poll()
                failing = False
            except Exception as error:
                if not failing:
                    trace = not isinstance(error, StorageUnavailable)
                    logger.error("Cannot poll the database, and will keep trying: %s", error, exc_info=trace)
                failing = True
                self._claim_after = monotonic() + env.settings.poll_seconds + RENEWAL_SECONDS

    async def poll(self) -> None:
        worker = self._worker
        if worker.apps and (self._tidying is None or self._tidying.done()):
            self._tidying = worker.background.spawn(worker.env.tidy())
        # These are listed before the read, because its result says nothing of a feed or a turn that is newer.
        followed, runners = worker.hub.followed(), list(worker.runners)
        running = {runner.conversation_id for runner in runners}
        apps = [] if worker.stopping or monotonic() < self._claim_after else list(worker.apps)
        if not followed and not running and not apps:
            return
        store, limit = worker.storage.conversations, CLAIMS_PER_POLL + len(worker.left_to_others())
        moved, heads, due = await worker.storage.read(
            lambda: (
                store.moved(followed) if followed else {},
                store.heads(running) if running else {},
                store.due(apps, limit) if apps else [],
            )
        )
        worker.hub.catch_up(moved)
        _check_runners(runners, heads)
        self._take(due, more=len(due) >= limit)

    def _take(self, due: Sequence[Due], *, more: bool) -> None:
        worker = self._worker
        left_to_others = worker.left_to_others()
        for each in due:
            id = each.conversation_id
            if each.reason == "outbox_due":
                worker.courier.visit(id)
                continue
            # If this worker is still running the turn, its renewal is only late, and nothing needs a claim.
            runner = worker.runner(id)
            is_taken = id in left_to_others or (runner is not None and not runner.checkpointer.failure)
            if each not in self._claiming and not (each.reason == "due" and is_taken):
                self._claiming.add(each)
                worker.background.spawn(self._claim(each, more=more))

    async def _claim(self, due: Due, *, more: bool) -> None:
        worker = self._worker
        app, any_turn = worker.apps[due.app], due.reason == "due"
        try:
            draft = await worker.commit_and_run(app, due.conversation_id, inputs.catch_up, any_turn=any_turn)
        except (NotFound, StorageUnavailable):
            return  # If it is still due, the next poll finds it.
        finally:
            self._claiming.discard(due)
        if more and (draft.grant or draft.mail):
            worker.hub.work_waits.set()


def _check_runners(runners: Sequence[Runner], heads: Mapping[str, Head]) -> None:
    for runner in runners:
        head = heads.get(runner.conversation_id)
        if head is None or head.holder != runner.checkpointer.holder:
            runner.checkpointer.lose(LeaseLost("it was taken over, or its conversation was deleted"))
        elif head.abort:
            runner.abort.set()
