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
from mekik_django.engine.rules.turns import MAX_ATTEMPTS
from mekik_django.engine.worker.runner import Runner
from mekik_django.engine.worker.worker import Worker

logger = logging.getLogger("mekik_django")

CLAIMS_PER_POLL = 100
#: Leases run out while the database is away. Their holders get this long to renew them when it is back.
RENEWAL_SECONDS = 2
#: A turn that was cut off twice may be what kills its process, and would take the others with it each time.
#: So such turns share this many places in a worker, and the last attempt at one takes them all.
PLACES = 8


class Poller:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._claiming: set[Due] = set()
        self._claim_after = 0.0
        #: How many due conversations the last poll had to skip. The next poll asks for that many more.
        self._passed_over = 0
        self._tidying: asyncio.Task[None] | None = None

    async def run(self) -> None:
        env, work_waits = self._worker.env, self._worker.hub.work_waits
        failing = False
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(env.settings.poll_seconds):
                    await work_waits.wait()
            work_waits.clear()
            env.full_pools()
            try:
                await self.poll()
                self._worker.checkup.polled_at, failing = monotonic(), False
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
        followed, runners, uses = worker.hub.followed(), list(worker.runners), worker.callers.committed()
        running = {each.conversation_id for each in runners} | {use.conversation_id for use in uses}
        apps = [] if worker.stopping else list(worker.apps)
        may_claim = monotonic() >= self._claim_after
        if not followed and not running and not apps:
            return
        store, limit = worker.storage.conversations, CLAIMS_PER_POLL + self._passed_over
        moved, heads, due = await worker.storage.read(
            lambda: (
                store.moved(followed) if followed else {},
                store.heads(running) if running else {},
                store.due(apps, limit) if apps else [],
            )
        )
        worker.hub.catch_up(moved)
        worker.callers.drop_finished(uses, heads)
        _check_runners(runners, heads)
        if may_claim:
            self._take(due, more=len(due) >= limit)

    def _take(self, due: Sequence[Due], *, more: bool) -> None:
        worker = self._worker
        worker.backoff.forget_old()
        left_to_others, room, places = worker.left_to_others(), worker.room, self._free_places()
        worker.is_behind, passed_over = False, 0
        for each in due:
            if self._must_wait(each, left_to_others) or _places_for(each.attempt) > places:
                passed_over += 1
            elif each.reason == "outbox_due":
                worker.courier.visit(each)
            elif each.reason == "due" and room <= 0:
                worker.is_behind = True
            else:
                room -= each.reason == "due"
                places -= _places_for(each.attempt)
                self._claiming.add(each)
                worker.background.spawn(self._claim(each, more=more))
        if more and passed_over > self._passed_over:
            worker.hub.work_waits.set()
        self._passed_over = passed_over

    def _must_wait(self, due: Due, left_to_others: set[str]) -> bool:
        worker = self._worker
        if due in self._claiming or due in worker.courier.visiting or worker.backoff.holds(due):
            return True
        # If this worker is still running the turn, its renewal is only late, and nothing needs a claim.
        runner = worker.runner(due.conversation_id)
        is_running = runner is not None and not runner.checkpointer.failure
        return due.reason == "due" and (is_running or due.conversation_id in left_to_others)

    def _free_places(self) -> int:
        attempts = [each.attempt for each in self._worker.runners] + [due.attempt for due in self._claiming]
        return max(0, PLACES - sum(map(_places_for, attempts)))

    async def _claim(self, due: Due, *, more: bool) -> None:
        worker = self._worker
        app, any_turn = worker.apps[due.app], due.reason == "due"
        try:
            with worker.backoff.claiming(due):
                draft = await worker.commit_and_run(
                    app, due.conversation_id, inputs.catch_up, any_turn=any_turn
                )
                if more and (draft.grant or draft.mail):
                    worker.hub.work_waits.set()
        finally:
            self._claiming.discard(due)


def _places_for(attempt: int) -> int:
    """How many of `PLACES` it takes. A claim after the last attempt only ends the turn, so it takes none."""
    return PLACES if attempt == MAX_ATTEMPTS else int(1 < attempt < MAX_ATTEMPTS)


def _check_runners(runners: Sequence[Runner], heads: Mapping[str, Head]) -> None:
    for runner in runners:
        head = heads.get(runner.conversation_id)
        if head is None or head.holder != runner.checkpointer.holder:
            runner.checkpointer.lose(LeaseLost("it was taken over, or its conversation was deleted"))
        elif head.abort:
            runner.abort.set()
