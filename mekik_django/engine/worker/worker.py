"""A worker: the turns that one event loop runs on one storage, from their claim to their end or handover."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic

from mekik_django.engine.app import App
from mekik_django.engine.background import Background
from mekik_django.engine.delivery.hub import Hub
from mekik_django.engine.ports import Environment, Storage
from mekik_django.engine.rules import turns
from mekik_django.engine.rules.draft import Change, Draft
from mekik_django.engine.worker.backoff import Backoff
from mekik_django.engine.worker.callers import Callers
from mekik_django.engine.worker.checkup import Checkup
from mekik_django.engine.worker.courier import Courier
from mekik_django.engine.worker.runner import Runner
from mekik_django.engine.writing.batching import Batcher
from mekik_django.engine.writing.checkpointer import TurnCheckpointer

logger = logging.getLogger("mekik_django")

#: A turn that does not fit this process's graph is left to the others for so many leases. Then it fails.
MISFIT_LEASES = 4
#: How long past its deadline a stopping worker may take to hand its turns over, and then to end its tasks.
HANDOVER_SECONDS, CANCEL_SECONDS = 3, 1


class Worker:
    def __init__(self, storage: Storage, env: Environment) -> None:
        self.storage = storage
        self.env = env
        #: The apps whose waiting and cut-off turns this worker takes.
        self.apps: dict[str, App] = {}
        self.runners: dict[Runner, asyncio.Task[None]] = {}
        self.stopping = False
        #: The last poll found turns that it had no room for. A new one then has to queue behind them.
        self.is_behind = False
        #: A conversation has two runners while one that lost its lease is still winding down.
        self._latest_runner: dict[str, Runner] = {}
        #: By conversation, the number of a turn that was left to other processes, and until when.
        self._passed: dict[str, tuple[int, float]] = {}
        self._claims: set[asyncio.Future[Draft]] = set()
        self.background = Background()
        self.hub = Hub(storage, env, self.background, running_here=self._latest_runner)
        self.checkup = Checkup(storage, self.background)
        self.backoff = Backoff()
        self.callers = Callers(storage)
        self.courier = Courier(storage, env, self.background, self.backoff, self.hub.work_waits.set)
        self._batcher = Batcher(storage, self.background)

    @property
    def room(self) -> float:
        """How many more turns it may run. Any commit that is under way may bring one."""
        return (self.env.settings.turns_per_process or inf) - len(self.runners) - len(self._claims)

    def runner(self, conversation_id: str) -> Runner | None:
        return self._latest_runner.get(conversation_id)

    def left_to_others(self) -> set[str]:
        """The conversations whose waiting turn this worker must not claim yet."""
        now = monotonic()
        # An entry is kept past its time, so that the next runner knows that the turn has had its wait.
        self._passed = {id: each for id, each in self._passed.items() if now < each[1] + self._misfit_seconds}
        return {id for id, (_, until) in self._passed.items() if now < until}

    @property
    def _misfit_seconds(self) -> float:
        return MISFIT_LEASES * self.env.settings.lease_seconds

    async def commit_and_run(
        self,
        app: App,
        conversation_id: str,
        change: Change,
        *,
        any_turn: bool = False,
        client_key: str | None = None,
    ) -> Draft:
        """Commit a change, and run the turn that it begins, even if the caller goes away.

        With `any_turn`, it also takes a turn that was waiting already, or whose lease has run out. If
        there is no room here, the turn stays stored for any worker that has some.
        """
        may_run = app.runtime and self.room > 0 and (any_turn or not self.is_behind)

        def change_and_claim(draft: Draft) -> None:
            change(draft)
            if (any_turn or draft.new_turn) and may_run and not self.stopping:
                turns.claim(draft, self.env.settings.lease_seconds)

        launch = partial(self._launch, app, monotonic())
        committed = self.storage.commit(conversation_id, change_and_claim, client_key=client_key)
        self._claims.add(committed)
        committed.add_done_callback(launch)
        return await asyncio.shield(committed)

    async def stop(self, grace: float) -> None:
        """Take no more turns, give the running ones `grace` seconds, and hand the rest over."""
        self.stopping = self.courier.stopping = True
        deadline = monotonic() + grace

        def left(extra: float = 0) -> float:
            return max(0, deadline + extra - monotonic())

        if self._claims:
            # A commit that is under way may still bring a lease.
            await asyncio.wait(self._claims, timeout=left(HANDOVER_SECONDS / 2))
        if under_way := [*self.runners.values(), *self.courier.tasks]:
            await asyncio.wait(under_way, timeout=left())
        handovers = [
            asyncio.wait_for(runner.hand_over(task), left(HANDOVER_SECONDS))
            for runner, task in self.runners.items()
        ]
        for result in await asyncio.gather(*handovers, return_exceptions=True):
            if result is not None:
                logger.warning("Could not hand a turn over; its lease will run out: %r", result)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.hub.flush_hints(), left(HANDOVER_SECONDS))
        if unsent := await self.hub.wait_for_signals(left(HANDOVER_SECONDS)):
            logger.warning("Stopping before the signals of %d conversation(s) have been received", unsent)
        await self.background.cancel(CANCEL_SECONDS)

    def _launch(self, app: App, sent: float, committed: asyncio.Future[Draft]) -> None:
        self._claims.discard(committed)
        if committed.cancelled() or committed.exception() or not (grant := committed.result().grant):
            return
        checkpointer = TurnCheckpointer(grant, self.env, self._batcher)
        checkpointer.confirm(sent)
        passed_turn, _ = self._passed.pop(grant.conversation.id, (None, None))
        runner = Runner(app, grant, checkpointer, may_pass=passed_turn != grant.turn.number)
        self._latest_runner[grant.conversation.id] = runner
        self.runners[runner] = task = self.background.spawn(runner.run())
        task.add_done_callback(lambda _: self._retire(runner))

    def _retire(self, runner: Runner) -> None:
        runner.close()
        del self.runners[runner]
        if self.is_behind:
            self.hub.work_waits.set()
        if runner.passed is not None:
            self._passed[runner.conversation_id] = runner.passed, monotonic() + self._misfit_seconds
        if self._latest_runner.get(runner.conversation_id) is runner:
            del self._latest_runner[runner.conversation_id]
        for feed in self.hub.feeds.get(runner.conversation_id, ()):
            feed.wake()
