"""A PostgreSQL, MariaDB or Redis of the test's own, on a free loopback port, so that it may be killed.

    with Postgres() as postgres, Redis() as redis:
        settings = {"DATABASES": {"default": postgres.database()}, "CHANNEL_LAYERS": redis.layers()}

A missing program or driver skips the test with the reason. With `CI` set in the environment, it fails.
"""

import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import psutil
import pytest

from tests.servers import ROOT, free_port

PUBSUB_LAYER = "channels_redis.pubsub.RedisPubSubChannelLayer"
CORE_LAYER = "channels_redis.core.RedisChannelLayer"
START_SECONDS = 120


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def program(name, package):
    newest_first = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda p: -float(p.parent.name))
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", *map(str, newest_first)])
    return shutil.which(name, path=path) or missing(f"{name} is not installed (it comes with {package})")


def driver(module, package):
    if importlib.util.find_spec(module) is None:
        missing(f"{module} is not installed (pip install {package})")
    return importlib.import_module(module)


def node_module(name):
    path = ROOT / "node_modules" / name
    return path if path.exists() else missing(f"{path} is not installed (npm install)")


class Service:
    """A server process. It keeps its port and its data across restarts."""

    #: Who it runs as when the tests run as root.
    unprivileged = None
    #: Ends it promptly and has it free what it holds.
    stop_signal = signal.SIGKILL

    def __init__(self):
        self.port = free_port()
        self.process = None
        self._names = count(1)

    def __enter__(self):
        # Not pytest's tmp_path, which another user cannot enter.
        self.folder = Path(tempfile.mkdtemp(prefix="mekik-"))
        self.log = self.folder / "log"
        self._user = self.unprivileged if os.geteuid() == 0 else None
        try:
            if self._user:
                shutil.chown(self.folder, self._user)
            self._install()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        if self.process and self.process.poll() is None:
            self.process.send_signal(self.stop_signal)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(10)
            self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        self.process = self._spawn(self._command())
        deadline = time.monotonic() + START_SECONDS
        while not self._ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self.process.args} did not start:\n{self.log.read_text()}")
            time.sleep(0.05)

    def kill(self):
        """SIGKILL, to the server and its children."""
        if self.process.poll() is not None:
            return
        self.process.send_signal(signal.SIGSTOP)
        children = psutil.Process(self.process.pid).children(recursive=True)
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self.process.kill()
        self.process.wait()
        # PostgreSQL does not start while a child of the last run still holds its shared memory.
        for child in children:
            with suppress(psutil.NoSuchProcess):
                while child.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)

    def restart(self):
        self.kill()
        self.start()

    def _install(self):
        """Make the data folder."""

    def _spawn(self, command):
        with self.log.open("a") as log:
            return subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                user=self._user,
            )

    def _run(self, command):
        if self._spawn(command).wait():
            raise RuntimeError(f"{command} failed:\n{self.log.read_text()}")


class Database(Service):
    def database(self, **overrides):
        """Create an empty database, and give its entry for `DATABASES`."""
        name = f"mekik_{next(self._names)}"
        self.sql(None, f"CREATE DATABASE {name}")
        return {**self.entry, "NAME": name, "HOST": "127.0.0.1", "PORT": self.port, **overrides}

    def sql(self, name, query, *params):
        """Run a statement in the database of that name, and give its rows."""
        with closing(self.connect(name)) as connection, closing(connection.cursor()) as cursor:
            cursor.execute(query, params or None)
            return list(cursor.fetchall()) if cursor.description else []

    def _ready(self):
        try:
            return self.sql(None, "SELECT 1")
        except self._driver.OperationalError:
            return False


class Postgres(Database):
    """With `durable`, it syncs to disk as in production. Without, commits still survive `kill`."""

    entry = {"ENGINE": "django.db.backends.postgresql", "USER": "mekik"}
    unprivileged = "nobody"
    stop_signal = signal.SIGQUIT

    def __init__(self, durable=False):
        super().__init__()
        self._driver = driver("psycopg", "'psycopg[binary,pool]'")
        self._initdb = program("initdb", "postgresql")
        self._postgres = program("postgres", "postgresql")
        self._durable = durable

    def connect(self, name):
        return self._driver.connect(
            host="127.0.0.1", port=self.port, user="mekik", dbname=name or "postgres", autocommit=True
        )

    def _install(self):
        options = "--username=mekik --auth=trust --encoding=UTF8 --locale=C --no-sync"
        self._run([self._initdb, *options.split(), "data"])

    def _command(self):
        return [
            *(self._postgres, "-D", "data", "-h", "127.0.0.1", "-p", self.port),
            "--unix_socket_directories=",
            "--dynamic_shared_memory_type=mmap",
            "--max_connections=300",
            f"--fsync={'on' if self._durable else 'off'}",
        ]


class MariaDB(Database):
    entry = {"ENGINE": "django.db.backends.mysql", "USER": "root", "OPTIONS": {"charset": "utf8mb4"}}
    unprivileged = "nobody"

    def __init__(self):
        super().__init__()
        self._driver = driver("MySQLdb", "mysqlclient")
        self._install_db = program("mariadb-install-db", "mariadb-server")
        self._mariadbd = program("mariadbd", "mariadb-server")

    def connect(self, name):
        return self._driver.connect(
            host="127.0.0.1", port=self.port, user="root", database=name or "mysql", autocommit=True
        )

    def _options(self):
        return [
            "--no-defaults",
            f"--datadir={self.folder / 'data'}",
            f"--tmpdir={self.folder}",
            "--innodb-log-file-size=16M",
            "--innodb-flush-log-at-trx-commit=2",
            "--debug-no-sync",
        ]

    def _install(self):
        options = "--auth-root-authentication-method=normal --skip-test-db --skip-name-resolve"
        self._run([self._install_db, *self._options(), *options.split()])

    def _command(self):
        return [
            *(self._mariadbd, *self._options(), "--bind-address=127.0.0.1", f"--port={self.port}"),
            f"--socket={self.folder / 'socket'}",
            "--character-set-server=utf8mb4",
            "--max-connections=300",
        ]


class Redis(Service):
    """It keeps nothing on disk, so a restart empties it."""

    def __init__(self):
        super().__init__()
        self._server = program("redis-server", "redis-server")
        self.url = f"redis://127.0.0.1:{self.port}"

    def layers(self, backend=PUBSUB_LAYER, **config):
        """A value for `CHANNEL_LAYERS`."""
        return {"default": {"BACKEND": backend, "CONFIG": {"hosts": [self.url], **config}}}

    def _command(self):
        return [self._server, "--bind", "127.0.0.1", "--port", self.port, "--save", ""]

    def _ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
