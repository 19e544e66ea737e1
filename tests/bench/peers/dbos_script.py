"""A DBOS workflow of steps that do nothing. It runs in an environment of its own, at DBOS's defaults."""

import asyncio
import sys

from dbos import DBOS

from tests.bench.peers.orders import obey


@DBOS.step()
async def nothing():
    return None


@DBOS.workflow()
async def record(steps):
    for _ in range(steps):
        await nothing()
    return steps


if __name__ == "__main__":
    DBOS(config={"name": "bench", "system_database_url": sys.argv[1], "log_level": "WARNING"})
    DBOS.launch()
    asyncio.run(obey(record))
