"""A DBOS workflow of steps that do nothing. It runs in an environment of its own, at DBOS's defaults.

They are plain functions on a thread each, because DBOS spends less CPU on those than on async ones.
"""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS

from tests.bench.peers.orders import obey

threads = ThreadPoolExecutor(100)


@DBOS.step()
def nothing():
    return None


@DBOS.workflow()
def workflow(steps):
    for _ in range(steps):
        nothing()
    return steps


async def record(steps):
    return await asyncio.wrap_future(threads.submit(workflow, steps))


if __name__ == "__main__":
    DBOS(config={"name": "bench", "system_database_url": sys.argv[1], "log_level": "WARNING"})
    DBOS.launch()
    asyncio.run(obey(record))
