"""Several server processes on one database server. `python -m tests.fleet.cluster` runs the demo on two."""

import copy
import json
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.servers import Server, Site
from tests.services import Postgres, Redis

SCRIPTED = "tests.fleet.asgi:application"
LEASE_SECONDS = 3


class Fleet(Site):
    """A site in a new database of `server`. `entry` adds to that database's settings."""

    def __init__(self, folder, server, application=SCRIPTED, *, alias="default", entry=None, **settings):
        self.server = server
        self.alias = alias
        self.entry = server.database(**entry or {})
        mekik = {"LEASE_SECONDS": LEASE_SECONDS, "DATABASE": alias, **settings.pop("MEKIK", {})}
        databases = {"default": {}, alias: self.entry}
        super().__init__(folder, application, DATABASES=databases, MEKIK=mekik, **settings)

    def __enter__(self):
        self.command("migrate", database=self.alias)
        return self

    def command(self, name, **options):
        return self.python(
            f"from django.core.management import call_command; call_command({name!r}, **{options})"
        )

    def sql(self, query, *params):
        return self.server.sql(self.entry["NAME"], query, *params)

    def nodes(self, *programs, **mekik):
        """Start nodes side by side. `mekik` changes their `MEKIK` setting."""
        site = copy.copy(self)
        site.settings = {**self.settings, "MEKIK": {**self.settings["MEKIK"], **mekik}}
        nodes = [Server(site, program) for program in programs]
        self.servers += nodes
        with ThreadPoolExecutor() as pool:
            list(pool.map(Server.start, nodes))
        return nodes

    def lines(self, conversation_id):
        """All that is stored for a conversation, with its `run` frames."""
        batches = self.sql(
            "SELECT b.lines FROM mekik_django_framebatch b WHERE conversation_id = %s ORDER BY revision",
            conversation_id,
        )
        return [json.loads(line) for (lines,) in batches for line in lines.split("\n")]

    def transcript(self, conversation_id):
        return [frame for frame in self.lines(conversation_id) if "seq" in frame]

    def calls(self, job=None):
        """The runs of the scripted graph's steps, in the order that they began."""
        return [call for call in self._logged("calls") if job in (None, call["job"])]

    def events(self):
        """The attempts of the scripted event handler."""
        return self._logged("events")

    def _logged(self, name):
        file = self.folder / name
        return list(map(json.loads, file.read_text().split("\n")[:-1])) if file.exists() else []

    def steps(self, job):
        return [call["step"] for call in self.calls(job)]

    def payments(self, job):
        return self.sql("SELECT COUNT(*) FROM shop_order WHERE item = %s", job)[0][0]

    def release(self, *jobs):
        for job in jobs:
            (self.folder / job).touch()


@contextmanager
def as_a_program():
    """Gives a temporary folder. Ctrl-C and SIGTERM unwind, and a missing program is a plain message."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="mekik-") as folder:
            yield folder
    except (pytest.skip.Exception, pytest.fail.Exception) as reason:
        sys.exit(reason.msg)


def main():
    with as_a_program() as folder, Postgres() as postgres, Redis() as redis:
        settings = {"CHANNEL_LAYERS": redis.layers(), "MEKIK": {"LEASE_SECONDS": 5}}
        with Fleet(folder, postgres, "demo_project.asgi:application", **settings) as fleet:
            fleet.command("seed_demo")
            for node in fleet.nodes("daphne", "uvicorn"):
                print(f"{node.program:8} {node.url}/  pid {node.process.pid}, log {node.log}")
            print(f"Redis    pid {redis.process.pid}")
            print("Both have the admin at /admin/, with the login admin / admin.")
            print("Kill a node or Redis during a turn, and watch it finish. Quit with Ctrl-C.", flush=True)
            while True:
                signal.pause()


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        print("Stopped.")
