"""The processes under measurement."""

import json
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from websockets.asyncio.client import connect

from tests.servers import Site
from tests.services import Postgres, Redis

DATABASES = ("sqlite", "sqlite-wal", "postgres")
PROGRAMS = ("daphne", "uvicorn")


def cpu_seconds(pids):
    """The CPU time of these processes and all their children, living or not."""
    total = 0.0
    for parent in map(psutil.Process, pids):
        for process in parent, *parent.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
    return total


@dataclass(frozen=True)
class Target:
    """A mekik/1 server, and the database and Redis processes that work for it."""

    url: str
    pid: int
    services: tuple[int, ...] = ()

    def cpu(self):
        return cpu_seconds([self.pid]), cpu_seconds(self.services)

    def megabytes(self):
        return psutil.Process(self.pid).memory_info().rss / 1e6

    async def census(self):
        """The tasks, feeds and objects that one of our own servers holds."""
        async with connect(f"{self.url.rsplit('/', 2)[0]}/census/", proxy=None) as websocket:
            return json.loads(await websocket.recv())


class Stack:
    """One database and one server program. Every database syncs to disk."""

    def __init__(self, database, program):
        self.database = database
        self.program = program
        self._services = ()
        self._layers = {}

    def __enter__(self):
        with ExitStack() as exits:
            folder = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="mekik-bench-")))
            entry = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(folder / "db.sqlite3")}
            if self.database == "sqlite-wal":
                entry["OPTIONS"] = {"init_command": "PRAGMA journal_mode=WAL"}
            if self.database == "postgres":
                postgres, redis = exits.enter_context(Postgres(durable=True)), exits.enter_context(Redis())
                entry, self._layers = postgres.database(), redis.layers()
                self._services = postgres.process.pid, redis.process.pid
            site = Site(folder, "tests.bench.asgi:application", DEBUG=False, DATABASES={"default": entry})
            self._site = exits.enter_context(site)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *exception):
        self._exits.close()

    def ours(self, **mekik):
        """A new node, with these `MEKIK` settings."""
        return self._serve("ws", self._services, MEKIK=mekik, CHANNEL_LAYERS=self._layers)

    def bare(self):
        """A new process for the bare consumer. It has no channel layer, which would only slow it."""
        return self._serve("bare", (), MEKIK={}, CHANNEL_LAYERS={})

    @contextmanager
    def _serve(self, path, services, **settings):
        self._site.settings.update(settings)
        server = self._site.serve(self.program)
        try:
            yield Target(f"ws://127.0.0.1:{server.port}/{path}/", server.process.pid, services)
        finally:
            server.kill()
