"""`python -m tests.releases.record VERSION` adds a dump of today's format, with what its clients saw."""

import asyncio
import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import httpx

from tests.servers import Site, of_type

HERE = Path(__file__).parent
FIRST_VOTE = """
from django.contrib.auth.models import User
from tests.releases.program_0_2 import open_desk
assert not open_desk.answer({!r}, {{{!r}: True}}, User.objects.create_superuser("voter"))
"""
UPLOAD = """
from io import BytesIO
from mekik_django.stores import OrmStorage
storage = OrmStorage()
conversation = storage.conversations.get({!r})
print(storage.attachments.add(conversation, "receipt.txt", "text/plain", 10, BytesIO(b"paid 19.90")).id)
"""
# Its time has passed, whatever the clock of the machine that opens the dump says.
SET_TIMER = """
from datetime import UTC, datetime
from tests.releases.program_0_2 import open_desk
open_desk.send({!r}, "the timer", after=datetime(2020, 1, 1, tzinfo=UTC))
"""


def site_in(folder):
    return Site(folder, "tests.releases.asgi:application", ROOT_URLCONF="tests.releases.program_0_2")


async def send_message(server, text, **fields):
    message = {"role": "user", "messageId": text, "parts": [{"kind": "text", "text": text}], **fields}
    request = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        return (await http.post(f"{server.url}/a2a", json=request)).json()["result"]


async def converse(server):
    seen = {}
    for name, path in ("customer", "/ws/"), ("staff", "/ws/"), ("langgraph", "/lg/"):
        async with server.tab(path) as typist, server.tab(path, again=typist) as watcher:
            if name == "customer":
                [pause] = of_type(await typist.say("earlier"), "interrupt")
                await typist.answer({pause["id"]: False})
            await typist.say(name)
            await watcher.until_seq(typist.stored[-1]["seq"])
        hello = {"userId": typist.user_id, "conversationId": typist.conversation_id}
        seen[name] = {"hello": hello, "frames": watcher.stored}
    seen["task"] = (await send_message(server, "agent"))["id"]
    return seen


async def leave_waiting(server):
    """Since 0.2.0: large states, a queued message, a half-met quorum, an attachment, and a timer's chat."""
    seen = {}
    for name in "large", "large langgraph", "queued", "quorum", "attachment", "timer":
        path = "/lg-chat/" if name == "large langgraph" else "/open/"
        async with (
            server.tab(path, extensions=["uploads"]) as typist,
            server.tab(path, again=typist) as watcher,
        ):
            id = typist.conversation_id
            if name.startswith("large"):
                await typist.say("fill")
                await typist.say("ask")
            elif name == "queued":
                await typist.say("ask")
                await typist.start("meanwhile")
                await watcher.until(lambda frame: frame.get("handling") == "queued")
            elif name == "quorum":
                [pause] = of_type(await typist.say("quorum"), "interrupt")
                server.site.python(FIRST_VOTE.format(id, pause["id"]))
            elif name == "attachment":
                files = [server.site.python(UPLOAD.format(id))]
                await typist.send({"type": "text", "data": {"text": "receipt", "files": files}})
                await typist.until_end()
            else:
                await typist.say("hello")
            [(last,)] = server.site.sql("SELECT last_seq FROM mekik_django_conversation WHERE id = ?", id)
            await watcher.until_seq(last)
        seen[name] = {"hello": {"userId": typist.user_id, "conversationId": id}, "frames": watcher.stored}
    return seen


def record(version):
    with tempfile.TemporaryDirectory() as folder, site_in(folder) as site:
        server = site.serve()
        seen = asyncio.run(converse(server)) | asyncio.run(leave_waiting(server))
        server.kill()
        site.python(SET_TIMER.format(seen["timer"]["hello"]["conversationId"]))
        files = (site.folder / "attachments").glob("*/*/*")
        seen["files"] = {file.relative_to(site.folder).as_posix(): file.read_text() for file in files}
        site.sql("DELETE FROM auth_user_user_permissions")
        site.sql("DELETE FROM auth_user_groups")
        site.sql("DELETE FROM auth_user WHERE username != 'voter'")
        with closing(sqlite3.connect(site.database)) as database, (HERE / f"{version}.sql").open("x") as dump:
            dump.writelines(f"{line}\n" for line in database.iterdump())
    (HERE / f"{version}.json").write_text(json.dumps(seen) + "\n")


if __name__ == "__main__":
    record(sys.argv[1])
