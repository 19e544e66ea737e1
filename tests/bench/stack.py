"""The processes under measurement."""

import asyncio
import json
import sys
import tempfile
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from websockets.asyncio.client import connect

from tests.bench.script import WrongAnswer
from tests.servers import ROOT, Site
from tests.services import Postgres, Redis

DATABASES = ("sqlite", "sqlite-wal", "postgres")
APPLICATION = "tests.bench.asgi:application"


def family(pid):
    """The process and its children. granian serves from a child, and PostgreSQL works in its children."""
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def cpu_seconds(pids):
    """The CPU time of these processes and all their children, living or not."""
    total = 0.0
    for pid in pids:
        for process in family(pid):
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
        return sum(process.memory_info().rss for process in family(self.pid)) / 1e6

    async def census(self):
        """The tasks, feeds and objects that one of our own servers holds."""
        async with connect(f"{self.url.rsplit('/', 2)[0]}/census/", proxy=None) as websocket:
            return json.loads(await websocket.recv())


@dataclass(frozen=True)
class Peer:
    """A running script from tests/bench/peers/."""

    process: asyncio.subprocess.Process
    services: tuple[int, ...]

    def cpu(self):
        return cpu_seconds([self.process.pid]), cpu_seconds(self.services)

    async def order(self, clients, **work):
        """Have so many clients do the work at once, and return how much they did."""
        self.process.stdin.write(json.dumps({"clients": clients, "work": work}).encode() + b"\n")
        if not (done := await self.process.stdout.readline()):
            raise WrongAnswer("a peer stopped, with the error above")
        return int(done)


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
                self._postgres = postgres
                entry, self._layers = postgres.database(), redis.layers()
                self._services = postgres.process.pid, redis.process.pid
            site = Site(folder, APPLICATION, DEBUG=False, DATABASES={"default": entry})
            self._site = exits.enter_context(site)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *exception):
        self._exits.close()

    def ours(self, path="ws", program=None, **mekik):
        """A new process of ours, with these `MEKIK` settings. `program` replaces the stack's own."""
        settings = {"MEKIK": mekik, "CHANNEL_LAYERS": self._layers}
        return self._serve(APPLICATION, path, self._services, program, **settings)

    def agent_of(self, script):
        """A new process of ours that serves the agent of that peer."""
        settings = {"BENCH_PEER": script, "MEKIK": {}, "CHANNEL_LAYERS": self._layers}
        return self._serve("tests.bench.agent_asgi:application", "ws", self._services, **settings)

    def bare(self):
        """A new process for the bare consumer. It has no channel layer, which would only slow it."""
        return self._serve(APPLICATION, "bare", (), MEKIK={}, CHANNEL_LAYERS={})

    @asynccontextmanager
    async def peer(self, script, python=sys.executable):
        """It gets an empty database in the same PostgreSQL."""
        url = "postgresql://{USER}@{HOST}:{PORT}/{NAME}".format(**self._postgres.database())
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            python, "-m", f"tests.bench.peers.{script}", url, cwd=ROOT, stdin=pipe, stdout=pipe
        )
        try:
            yield Peer(process, self._services)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    def wal_bytes(self):
        """How much PostgreSQL has written to its log so far."""
        return int(self._postgres.sql(None, "SELECT pg_current_wal_insert_lsn() - '0/0'")[0][0])

    @contextmanager
    def _serve(self, application, path, services, program=None, **settings):
        self._site.application = application
        self._site.settings.update(settings)
        server = self._site.serve(program or self.program)
        try:
            yield Target(f"ws://127.0.0.1:{server.port}/{path}/", server.process.pid, services)
        finally:
            for process in family(server.process.pid):
                process.kill()
            server.process.wait()
