"""Measure real servers beside a bare Channels consumer and other peers. docs/performance.md explains it."""

import argparse
import asyncio
import os
import resource
from dataclasses import replace
from functools import partial

from tests.bench import heap, probes, wal
from tests.bench.beside_peers import PEERS
from tests.bench.client import clients
from tests.bench.rates import QUICK, Sizes, burst, comparison, interleave, paced, sample, short_turns
from tests.bench.script import WrongAnswer
from tests.bench.stack import DATABASES, Stack, Target
from tests.servers import PROGRAMS

RATES = {"burst": burst, "unjoined": partial(burst, joined=False), "paced": paced, "turns": short_turns}
PROBES = {
    "latency": probes.latency,
    "flood": probes.flood,
    "sockets": probes.idle_sockets,
    "growth": probes.growth,
    "servers": probes.servers,
    "wal-ilmek": wal.on_ilmek,
    "wal-langgraph": wal.on_langgraph,
}
PARTS = (*RATES, "replay", *PEERS, *PROBES)
NEED_POSTGRES = {*PEERS, "servers", "wal-ilmek", "wal-langgraph"}
HEAD = (
    "work",
    "per server CPU-second",
    "bare consumer or peer",
    "share",
    "database CPU per server CPU, of each",
)


def show(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def show_head(*cells):
    print()
    show(*cells)
    show(*["---"] * len(cells))


async def compare(name, target, bare, sizes):
    samples = await interleave(sizes, *(partial(RATES[name], each, sizes) for each in (target, bare)))
    show(*comparison(name, *samples))


async def replay(stack, bare, sizes):
    """Show the rate, and return the row that says what a replay does to others."""
    command = f"stream {sizes.replay} 0"

    async def read_again():
        async with clients(ours.url, 1, watermark=0, **author.again) as [reader]:
            return await reader.follow(command, live=False, joined=False)

    async def send():
        async with clients(bare.url, 1) as [reader]:
            return await reader.turn(command)

    with stack.ours(JOIN_DELTAS=False) as unjoined:
        async with clients(unjoined.url, 1) as [author]:
            await author.turn(command)
    with stack.ours() as ours:
        row = f"replay of {sizes.replay:,} frames", await probes.beside(ours, read_again())
        samples = await interleave(sizes, partial(sample, ours, read_again), partial(sample, bare, send))
    show(*comparison("replay", *samples))
    return row


async def measure(stack, parts, sizes):
    print(f"\n## {stack.database}, {stack.program}")
    if stack.database != "postgres":
        parts = [name for name in parts if name not in NEED_POSTGRES]
    rows = []
    show_head(*HEAD)
    with stack.bare() as bare:
        for name in filter(parts.__contains__, RATES):
            with stack.ours(JOIN_DELTAS=name != "unjoined") as ours:
                await compare(name, ours, bare, sizes)
        if "replay" in parts:
            rows.append(await replay(stack, bare, sizes))
    for name in filter(parts.__contains__, PEERS):
        show(*comparison(name, *await PEERS[name](stack, sizes)))
    show_head("probe", "result")
    for row in rows:
        show(*row)
    for name in filter(parts.__contains__, PROBES):
        async for row in PROBES[name](stack, sizes):
            show(*row)


async def measure_other(stack, target, parts, sizes):
    print(f"\n## {target.url}, beside the bare consumer under {stack.program}")
    show_head(*HEAD)
    with stack.bare() as bare:
        for name in filter(parts.__contains__, ("burst", "paced", "turns")):
            await compare(name, target, bare, sizes)
        if "latency" in parts:
            show_head("probe", "result")
            async for row in probes.idle_server(target, bare, sizes):
                show(*row)
            show(f"{sizes.clients} paced, emit to client", await probes.paced_delays(target, sizes))


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument("--database", nargs="+", choices=DATABASES, default=["postgres"])
    parser.add_argument("--server", nargs="+", choices=PROGRAMS, default=["daphne"])
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, help=f"samples of each rate (default: {Sizes.rounds})")
    parser.add_argument("--scale", type=int, help=f"a tenth of the longest run (default: {Sizes.scale})")
    parser.add_argument(
        "--gc-freeze", action="store_true", help="each process calls gc.freeze() as it starts"
    )
    parser.add_argument("--quick", action="store_true", help="tiny sizes, only to see that it runs")
    parser.add_argument("--url", help="measure this mekik/1 server instead; see tests/bench/script.py")
    parser.add_argument("--pid", type=int, help="the process of the server at --url")
    options = parser.parse_args(arguments)
    if (options.url is None) != (options.pid is None):
        parser.error("--url and --pid go together")
    sizes = QUICK if options.quick else Sizes()
    for name in "rounds", "scale":
        if (value := getattr(options, name)) is not None:
            if value < 1:
                parser.error(f"--{name} must be at least 1")
            sizes = replace(sizes, **{name: value})
    if options.gc_freeze:
        os.environ[heap.VARIABLE] = "1"
    # The servers inherit this limit.
    files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, min(most, 2 * sizes.sockets)), most))
    try:
        if options.url:
            with Stack("sqlite", options.server[0]) as stack:
                asyncio.run(measure_other(stack, Target(options.url, options.pid), options.only, sizes))
            return
        for database in options.database:
            for program in options.server:
                with Stack(database, program) as stack:
                    asyncio.run(measure(stack, options.only, sizes))
    except WrongAnswer as wrong:
        parser.exit(1, f"The server gave a wrong answer: {wrong}\n")


if __name__ == "__main__":
    main()
