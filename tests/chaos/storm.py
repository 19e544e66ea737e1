"""A seeded run in rounds. Each deals out some messages, and one fault strikes while their turns run."""

import asyncio
import random
import signal
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import httpx

from tests.chaos import checker
from tests.chaos.clients import Customer, HastyCustomer, Job
from tests.fleet.cluster import SCRIPTED, Fleet
from tests.servers import eventually
from tests.services import PUBSUB_LAYER, Postgres, Redis

FAULTS = ("sigkill", "sigterm", "freeze", "redis", "postgres")
SCRIPTS = ("call drip+8 call", "call ask pay drip+5", "pay call burst+200 pay", "call once drip+5")
CUSTOMERS, HASTY_CUSTOMERS = 5, 3
LEASE_SECONDS = 2


@dataclass
class Report:
    faults: Counter
    figures: dict
    violations: list


def run(folder, *, turns, faults, seed, kinds=FAULTS, layer=PUBSUB_LAYER, patience=120, application=SCRIPTED):
    """A round that is not over `patience` seconds after its fault is healed is a violation."""
    mekik = {
        "LEASE_SECONDS": LEASE_SECONDS,
        "SHUTDOWN_SECONDS": 0.05,
        "EVENT_HANDLERS": ["tests.fleet.asgi.handle"],
    }
    with (
        Postgres() as postgres,
        Redis() as redis,
        Fleet(
            folder, postgres, application, DEBUG=False, MEKIK=mekik, CHANNEL_LAYERS=redis.layers(layer)
        ) as fleet,
    ):
        storm = Storm(fleet, redis, random.Random(seed), patience)
        asyncio.run(storm.blow(turns, [kinds[number % len(kinds)] for number in range(faults)]))
        return storm.report()


class Storm:
    def __init__(self, fleet, redis, dice, patience):
        self.fleet = fleet
        self.redis = redis
        self.dice = dice
        self.patience = patience
        self.nodes = fleet.nodes("daphne", "uvicorn")
        self.customers = [Customer(self.nodes, random.Random(dice.random())) for _ in range(CUSTOMERS)]
        self.http = httpx.AsyncClient(timeout=1, trust_env=False, verify=False)
        self.hasty = [
            HastyCustomer(self.nodes, random.Random(dice.random()), self.http) for _ in range(HASTY_CUSTOMERS)
        ]
        self.customers += self.hasty
        self.faults = Counter()
        self.stalls = []

    async def blow(self, turns, faults):
        self.dice.shuffle(faults)
        rounds = faults or [None]
        tabs = []
        try:
            async with asyncio.timeout(120):
                await asyncio.gather(*(customer.open(tabs) for customer in self.customers))
            for index, fault in enumerate(rounds):
                numbers = range(turns * index // len(rounds), turns * (index + 1) // len(rounds))
                await self._round([self._job(number) for number in numbers], fault)
                if self.stalls:
                    break
            with suppress(TimeoutError):  # The checker reports what is left.
                await eventually(lambda: not self._count("mekik_django_outboxentry"), self.patience)
        finally:
            await self.http.aclose()
            for task in tabs:
                task.cancel()
            for result in await asyncio.gather(*tabs, return_exceptions=True):
                if isinstance(result, Exception):
                    raise result

    def _job(self, number):
        dice = self.dice
        return Job(f"job{number}", dice.choice(SCRIPTS), dice.randrange(2), dice.choice([0, 1, *[None] * 8]))

    async def _round(self, jobs, fault):
        victim, delay = self.dice.choice(self.nodes), self.dice.uniform(0.02, 0.12)
        strike_at = self.dice.randrange(max(1, len(jobs) // 2))
        ripe = asyncio.Event()
        queue = iter(enumerate(jobs))

        async def work(customer):
            for index, job in queue:
                if index >= strike_at:
                    ripe.set()
                await customer.do(job)
            ripe.set()

        workers = {asyncio.create_task(work(customer)): customer for customer in self.customers}
        if fault:
            await asyncio.wait([asyncio.create_task(ripe.wait())], timeout=self.patience)
            await asyncio.sleep(delay)
            await self._strike(fault, victim)
            self.faults[fault] += 1
        done, stalled = await asyncio.wait(workers, timeout=self.patience)
        for task in done:
            task.result()
        for task in stalled:
            task.cancel()
            self.stalls.append(self._stall(workers[task]))

    async def _strike(self, fault, node):
        if fault == "freeze":
            node.process.send_signal(signal.SIGSTOP)
            await asyncio.sleep(LEASE_SECONDS + 1.5)
            node.process.send_signal(signal.SIGCONT)
        elif fault in ("sigkill", "sigterm"):
            await asyncio.to_thread(node.kill, signal.Signals[fault.upper()])
            await asyncio.to_thread(node.start)
        else:
            service = self.redis if fault == "redis" else self.fleet.server
            await asyncio.to_thread(service.kill)
            await asyncio.sleep(1)
            await asyncio.to_thread(service.start)

    def _stall(self, customer):
        stored = len(self.fleet.transcript(customer.conversation_id))
        seen = [tab.watermark for tab in customer.tabs]
        kind = "delivery" if min(seen) < stored else "wedged"
        return f"{kind}: {customer.jobs[-1].name} stalled with {stored} frames stored, and its tabs at {seen}"

    def _count(self, rows):
        return self.fleet.sql(f"SELECT COUNT(*) FROM {rows}")[0][0]

    def report(self):
        fleet = self.fleet
        visits = [visit for customer in self.customers for tab in customer.tabs for visit in tab.visits]
        calls, events = fleet.calls(), fleet.events()
        hasty = [frame for customer in self.hasty for frame in fleet.transcript(customer.conversation_id)]
        posts = sum("posted" in frame for frame in hasty)
        figures = {
            "messages": sum(len(customer.jobs) for customer in self.customers),
            "messages that were queued": sum(frame.get("handling") == "queued" for frame in hasty),
            "turns, with those that resumed a pause": self._count("mekik_django_turn"),
            "pauses answered from two tabs at once": self._count("mekik_django_interrupt WHERE NOT is_wait"),
            "events, each delivered twice or more": self._count(
                "mekik_django_interrupt WHERE door = 'event'"
            ),
            "events that came early": sum(customer.early_events for customer in self.hasty),
            "sleeps": self._count("mekik_django_interrupt WHERE door = 'timeout'"),
            "delayed posts and sends": posts + self._count("mekik_django_turn WHERE door = 'timer'"),
            "events for the handler": len({event["id"] for event in events}),
            "attempts at which it failed": sum(event["failed"] for event in events),
            "atomic payments": self._count("shop_order"),
            "steps cut off and run again": len(calls) - len({call["key"] for call in calls}),
            "sockets": len(visits),
            "frames received": sum(len(visit.frames) for visit in visits),
        }
        return Report(self.faults, figures, self.stalls + checker.violations(fleet, self.customers))
