"""Work per CPU-second, side by side with the bare consumer."""

import asyncio
import time
from dataclasses import dataclass
from statistics import median

from tests.bench.client import clients

PACE_MS = 20


@dataclass(frozen=True)
class Sizes:
    rounds: int = 5
    #: A sample repeats its work for at least this long.
    seconds: float = 1.5
    clients: int = 50
    burst: int = 1000
    paced: int = 100
    replay: int = 100_000
    sockets: int = 5000
    #: Both servers ping each socket this often.
    idle_seconds: float = 20
    #: The smaller side of each comparison of sizes. The larger is ten times as much.
    scale: int = 100
    #: In each conversation with another framework's agent. Its history grows with each.
    agent_turns: int = 3
    #: In each turn, and in each DBOS workflow.
    steps: int = 100


QUICK = Sizes(1, 0.2, clients=4, burst=200, paced=5, replay=500, sockets=20, idle_seconds=0.1, scale=5)


@dataclass(frozen=True)
class Sample:
    work: int
    seconds: float
    #: CPU seconds, of the server and of its database and Redis.
    server: float
    services: float

    @property
    def rate(self):
        return self.work / self.server


async def sample(target, work, seconds=0):
    """Repeat `work`, which returns how much it did, for `seconds` and until the CPU clock has ticked."""
    done, (server, services), began = 0, target.cpu(), time.monotonic()
    while not done or time.monotonic() - began < seconds or target.cpu()[0] == server:
        done += await work()
    took, after = time.monotonic() - began, target.cpu()
    return Sample(done, took, after[0] - server, after[1] - services)


async def spread_out(turns):
    """Start these evenly over one pause. Started together, their tokens would share commits for free."""

    async def later(index, turn):
        await asyncio.sleep(PACE_MS / 1000 * index / len(turns))
        return await turn

    return sum(await asyncio.gather(*(later(index, turn) for index, turn in enumerate(turns))))


async def burst(target, sizes, joined=True):
    async def work():
        command = f"stream {sizes.burst} 0"
        return sum(await asyncio.gather(*(client.turn(command, joined=joined) for client in crowd)))

    async with clients(target.url, sizes.clients) as crowd:
        return await sample(target, work, sizes.seconds)


async def paced(target, sizes):
    def work():
        return spread_out([client.turn(f"stream {sizes.paced} {PACE_MS}") for client in crowd])

    async with clients(target.url, sizes.clients) as crowd:
        return await sample(target, work, sizes.seconds)


async def short_turns(target, sizes):
    async def chat(client):
        turns, end = 0, time.monotonic() + sizes.seconds
        while time.monotonic() < end:
            await client.turn("hello")
            turns += 1
        return turns

    async def work():
        return sum(await asyncio.gather(*map(chat, crowd)))

    async with clients(target.url, sizes.clients) as crowd:
        return await sample(target, work)


async def interleave(sizes, *samplers):
    """Samples of each, taken in turn so that the machine's moods hit all alike. The first round warms up."""
    rounds = [[await sampler() for sampler in samplers] for _ in range(1 + sizes.rounds)]
    return list(zip(*rounds[1:], strict=True))


def summary(values, form):
    """The median, with the lowest and the highest."""
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def comparison(name, ours, theirs):
    return (
        name,
        summary([each.rate for each in ours], ",.0f"),
        summary([each.rate for each in theirs], ",.0f"),
        summary([one.rate / other.rate for one, other in zip(ours, theirs, strict=True)], ".2f"),
        " and ".join(f"{median(s.services / s.server for s in samples):.2f}" for samples in (ours, theirs)),
    )
