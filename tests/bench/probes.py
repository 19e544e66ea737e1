"""Latency, memory and growth. Each probe yields rows of a name and a result."""

import asyncio
import time
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from statistics import median, quantiles

from tests.bench.client import clients
from tests.bench.rates import PACE_MS, interleave, paced, sample, short_turns, spread_out, summary
from tests.servers import PROGRAMS

IDLE_GAP_SECONDS = 0.02


def percentiles(seconds):
    return f"p50 {median(seconds) * 1000:.1f} ms, p99 {quantiles(seconds, n=100)[-1] * 1000:.1f} ms"


async def timed_turn(client):
    await asyncio.sleep(IDLE_GAP_SECONDS)
    began = time.perf_counter()
    await client.turn("hello")
    return time.perf_counter() - began


async def idle_server(ours, bare, sizes):
    async with clients(ours.url, 1) as [one], clients(bare.url, 1) as [other]:
        turns = [(await timed_turn(one), await timed_turn(other)) for _ in range(sizes.paced)]
        for client in one, other:
            await client.turn(f"clock {sizes.paced} {PACE_MS}")
    mine, theirs = (median(times) * 1000 for times in zip(*turns, strict=True))
    yield "idle server, short turn", f"{mine:.2f} ms, bare {theirs:.2f} ms: {mine / theirs:.1f} times"
    yield "idle server, emit to client", f"{percentiles(one.delays)}; bare {percentiles(other.delays)}"


async def paced_delays(target, sizes, elsewhere=None):
    """From emit to the clients that asked or, with `elsewhere`, to their second tabs on that process."""
    command = f"clock {sizes.paced * sizes.rounds} {PACE_MS}"
    async with AsyncExitStack() as exits:
        crowd = await exits.enter_async_context(clients(target.url, sizes.clients))
        tabs = [
            (await exits.enter_async_context(clients(elsewhere.url, 1, **client.again)))[0]
            for client in (crowd if elsewhere else ())
        ]
        turns = spread_out([client.turn(command) for client in crowd])
        await asyncio.gather(turns, *(tab.follow(command) for tab in tabs))
    return percentiles([delay for client in tabs or crowd for delay in client.delays])


async def latency(stack, sizes):
    name = f"{sizes.clients} paced, emit to client"
    with stack.ours() as ours, stack.bare() as bare:
        async for row in idle_server(ours, bare, sizes):
            yield row
        yield f"{name}, bare", await paced_delays(bare, sizes)
        yield f"{name}, same process", await paced_delays(ours, sizes)
        with stack.ours() as other:
            yield f"{name}, another process", await paced_delays(ours, sizes, other)


async def beside(target, work):
    """Run `work`, and describe what that does to another socket's short turns and to the server's memory."""
    async with clients(target.url, 1) as [bystander]:
        await bystander.turn("hello")
        before = peak = target.megabytes()
        times, task = [], asyncio.ensure_future(work)
        while not times or not task.done():
            times.append(await timed_turn(bystander) * 1000)
            peak = max(peak, target.megabytes())
        await task
    return f"other turns take {summary(times, '.0f')} ms; memory grows by {peak - before:.0f} MB"


async def servers(stack, sizes):
    """Our rates under each server, in samples that alternate. Separate runs would differ by the noise."""
    with ExitStack() as exits:
        targets = [exits.enter_context(stack.ours(program=program)) for program in PROGRAMS]
        for name, work in ("paced", paced), ("turns", short_turns):
            samples = await interleave(sizes, *(partial(work, target, sizes) for target in targets))
            for program, own in zip(PROGRAMS, samples, strict=True):
                rates = summary([each.rate for each in own], ",.0f")
                shares = [one.rate / other.rate for one, other in zip(own, samples[0], strict=True)]
                yield f"{name} under {program}", f"{rates}; {summary(shares, '.2f')} times daphne's"


async def flood(stack, sizes):
    with stack.ours() as ours:
        async with clients(ours.url, 1) as [client]:
            tokens = 10 * sizes.replay
            yield f"flood of {tokens:,} tokens", await beside(ours, client.turn(f"stream {tokens} 0"))


async def idle_sockets(stack, sizes):
    name = f"{sizes.sockets:,} idle sockets"
    with stack.ours() as ours, stack.bare() as bare:
        for who, target in ("ours", ours), ("bare", bare):
            async with clients(target.url, sizes.clients) as crowd:
                await crowd[0].turn("hello")
            empty, before = await _settled(target), target.megabytes()
            peaks = []
            for _ in range(2):
                async with clients(target.url, sizes.sockets):
                    if not peaks:
                        began = target.cpu()
                        await asyncio.sleep(sizes.idle_seconds)
                        used = [
                            (b - a) / sizes.idle_seconds for a, b in zip(began, target.cpu(), strict=True)
                        ]
                    peaks.append(target.megabytes())
                left = await _settled(target)
            each = (peaks[0] - before) * 1000 / sizes.sockets
            yield f"{name}, {who}", f"{each:.1f} kB each; {used[0]:.1%} of a core, database {used[1]:.1%}"
            changes = ", ".join(f"{key} {empty[key]:,} to {left[key]:,}" for key in empty)
            memory = f"{peaks[0]:.0f} MB with the first crowd, {peaks[1]:.0f} MB with the second"
            yield f"{name}, {who}, cut off twice", f"{changes}; {memory}"


async def _settled(target):
    """The census, once it has stopped falling. daphne forgets a closed socket up to a second later."""
    counts = [await target.census()]
    while len(counts) < 2 or counts[-1]["tasks"] < counts[-2]["tasks"]:
        await asyncio.sleep(1.1)
        counts.append(await target.census())
    return counts[-1]


async def growth(stack, sizes):
    small, large = sizes.scale, 10 * sizes.scale

    async def say(client, command, times=1):
        for _ in range(times):
            await client.turn(command)
        return times

    async def conversations(count):
        async with clients(ours.url, count) as crowd:
            await asyncio.gather(*(client.turn("stream 20 0") for client in crowd))
        return 1

    async def young():
        async with clients(ours.url, 1) as [client]:
            await say(client, "hello", 9)
            return await sample(ours, partial(say, client, "hello", small))

    async def cost_ratio(*samplers):
        costs = [
            [(each.server + each.services) / each.work for each in samples]
            for samples in await interleave(sizes, *samplers)
        ]
        return summary([more / less for more, less in zip(*costs, strict=True)], ".2f") + " times the CPU"

    def of(*work):
        return lambda: sample(ours, partial(*work), sizes.seconds / 2)

    with stack.ours() as ours:
        async with clients(ours.url, 2) as [old, stepper]:
            await say(old, "hello", large)
            yield (
                f"from turn {large:,}, against from turn 10",
                await cost_ratio(of(say, old, "hello", small), young),
            )
            steps = [of(say, stepper, f"steps {count}") for count in (large, small)]
            yield f"{large:,} steps, against {small}", await cost_ratio(*steps)
        crowds = [of(conversations, count) for count in (large, small)]
        yield f"{large:,} conversations, against {small}", await cost_ratio(*crowds)
