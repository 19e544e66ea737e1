"""How a peer is driven. It reads one order from each line of its input, and prints how much work it did."""

import asyncio
import json
import sys

from tests.bench import heap


async def obey(work):
    """For each order, run `work` once for each client, all at once. `work` returns how much it did."""
    heap.freeze_if_asked()
    while line := await asyncio.to_thread(sys.stdin.readline):
        order = json.loads(line)
        done = await asyncio.gather(*(work(**order["work"]) for _ in range(order["clients"])))
        print(sum(done), flush=True)
