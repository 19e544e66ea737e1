"""Real server processes on loopback, and a real socket client for them."""

import asyncio
import json
import os
import random
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

from websockets.asyncio.client import connect

from demo_project.settings import INSTALLED_APPS

ROOT = Path(__file__).parent.parent
#: Below those that the system gives to outgoing connections, which could take a restarting server's.
PORTS = range(20_000, 32_000)
#: Each names its event loop, or installing uvloop would change it. The last two need the extra `bench`.
PROGRAMS = {
    "daphne": "daphne --bind 127.0.0.1",
    "uvicorn": "uvicorn --host 127.0.0.1 --loop asyncio",
    "uvloop": "uvicorn --host 127.0.0.1 --loop uvloop",
    "granian": "granian --host 127.0.0.1 --loop uvloop --interface asginl",
}


def free_port():
    """A TCP port that no other test gets while this process lives, even when nothing listens on it.

    The claim is the UDP port of the same number, which is left open.
    """
    for port in random.SystemRandom().sample(PORTS, len(PORTS)):
        with socket.socket(type=socket.SOCK_DGRAM) as claim, socket.socket() as probe, suppress(OSError):
            claim.bind(("127.0.0.1", port))
            probe.bind(("127.0.0.1", port))
            claim.detach()
            return port
    raise RuntimeError(f"no free port in {PORTS}")


def wait_for_port(port, process, log, seconds=90):
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    process.kill()
    process.wait()
    raise RuntimeError(f"{process.args} did not listen:\n{log.read_text()}")


async def eventually(condition, seconds=20):
    """Wait until `condition()`, called on a thread, is true, and return it."""
    async with asyncio.timeout(seconds):
        while not (result := await asyncio.to_thread(condition)):
            await asyncio.sleep(0.02)
    return result


class Site:
    """A database and settings that processes share. By default, SQLite as `startproject` leaves it."""

    #: Where its processes start. They import from there before anywhere else.
    cwd = ROOT

    def __init__(self, folder, application="demo_project.asgi:application", env=None, **settings):
        self.folder = Path(folder)
        self.application = application
        self.database = self.folder / "db.sqlite3"
        self.settings = {
            "DATABASES": {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": str(self.database)}},
            "ASGI_APPLICATION": application.replace(":", "."),
            # That app adds only `runserver`, and would have every command and worker import Twisted.
            "INSTALLED_APPS": [app for app in INSTALLED_APPS if app != "daphne"],
            **settings,
        }
        self.extra_env = env or {}
        self.servers = []

    def __enter__(self):
        self.python(
            "from django.core.management import call_command as run; run('migrate'); run('seed_demo')"
        )
        return self

    def __exit__(self, *exception):
        for server in self.servers:
            server.kill()
        # Such a site passes or fails by which of its apps happens to take a cut-off turn.
        for server in self.servers:
            assert not server.process or b"mekik.E010" not in server.log.read_bytes(), "two apps share a name"

    @property
    def env(self):
        return {
            **os.environ,
            "DJANGO_SETTINGS_MODULE": "tests.settings",
            "MEKIK_TEST_SETTINGS": json.dumps(self.settings),
            "MEKIK_TEST_FOLDER": str(self.folder),
            "PYTHONPATH": str(ROOT),
            "PYTHONUNBUFFERED": "1",
            **self.extra_env,
        }

    def python(self, code):
        """Run code in a process of its own, as a shell would, and return what it prints."""
        command = [sys.executable, "-c", f"import django; django.setup()\n{code}"]
        done = subprocess.run(command, env=self.env, cwd=self.cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def sql(self, query, *params):
        with closing(sqlite3.connect(self.database, timeout=30, isolation_level=None)) as connection:
            return connection.execute(query, params).fetchall()

    def serve(self, program="daphne"):
        server = Server(self, program)
        self.servers.append(server)
        server.start()
        return server


class Server:
    """One of `PROGRAMS`. It keeps its port across restarts."""

    def __init__(self, site, program):
        self.site = site
        self.program = program
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = site.folder / f"{program}-{self.port}.log"
        self.process = None

    def start(self):
        options = PROGRAMS[self.program].split()
        command = [sys.executable, "-m", *options, "--port", str(self.port), self.site.application]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, env=self.site.env, cwd=self.site.cwd, stdout=log, stderr=log
            )
        wait_for_port(self.port, self.process, self.log)

    def kill(self, number=signal.SIGKILL):
        if self.process and self.process.poll() is None:
            self.process.send_signal(number)
            self.process.wait(60)

    def restart(self):
        self.kill()
        self.start()

    @asynccontextmanager
    async def tab(self, path="/ws/", *, again=None, headers=None, **hello):
        """A socket after its welcome. `again` is an earlier tab, whose conversation it opens."""
        if again:
            hello = {"userId": again.user_id, "conversationId": again.conversation_id, **hello}
        async with self.socket(path, headers) as websocket:
            tab = Tab(websocket)
            await tab.send({"type": "hello", **hello})
            welcome = await tab.receive()
            assert welcome["type"] == "welcome", welcome
            tab.welcome = welcome["data"]
            tab.conversation_id, tab.user_id = tab.welcome["conversationId"], tab.welcome["userId"]
            yield tab

    def socket(self, path="/ws/", headers=None):
        return connect(
            f"ws://127.0.0.1:{self.port}{path}",
            additional_headers=headers,
            max_size=None,
            max_queue=None,
            proxy=None,
            open_timeout=60,
        )


class Tab:
    def __init__(self, websocket):
        self.websocket = websocket
        self.frames = []

    @property
    def stored(self):
        """The persistent frames received so far."""
        return [frame for frame in self.frames if "seq" in frame]

    async def send(self, frame):
        await self.websocket.send(json.dumps(frame))

    async def receive(self, seconds=60):
        async with asyncio.timeout(seconds):
            self.frames.append(json.loads(await self.websocket.recv()))
        return self.frames[-1]

    async def until(self, matches):
        """The frames up to and including the first that matches."""
        frames = [await self.receive()]
        while not matches(frames[-1]):
            frames.append(await self.receive())
        return frames

    async def until_end(self):
        """The frames up to a terminal `run` frame or a refusal."""
        return await self.until(lambda frame: outcome([frame]) not in (None, "started"))

    async def until_seq(self, seq):
        while not self.stored or self.stored[-1]["seq"] < seq:
            await self.receive()

    async def start(self, text):
        await self.send({"type": "text", "data": {"text": text}})

    async def say(self, text):
        await self.start(text)
        return await self.until_end()

    async def answer(self, answers):
        await self.send({"type": "resume", "answers": answers})
        return await self.until_end()


def outcome(frames):
    """The status of the last frame if it is a `run`, or its code if it is an `error`."""
    last = frames[-1]
    return last["data"].get("status") or last["data"]["code"] if last["type"] in ("run", "error") else None


def of_type(frames, type):
    return [frame for frame in frames if frame["type"] == type]


def bot_texts(frames):
    return [frame["data"]["text"] for frame in of_type(frames, "text") if frame["from"] == "bot"]


def streamed(frames):
    return "".join(frame["chunk"].get("content", "") for frame in of_type(frames, "genui"))
