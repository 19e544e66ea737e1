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


def site_in(folder):
    return Site(folder, "tests.releases.asgi:application", ROOT_URLCONF="tests.releases.program")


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


def record(version):
    with tempfile.TemporaryDirectory() as folder, site_in(folder) as site:
        server = site.serve()
        seen = asyncio.run(converse(server))
        server.kill()
        site.sql("DELETE FROM auth_user_user_permissions")
        site.sql("DELETE FROM auth_user_groups")
        site.sql("DELETE FROM auth_user")
        with closing(sqlite3.connect(site.database)) as database, (HERE / f"{version}.sql").open("x") as dump:
            dump.writelines(f"{line}\n" for line in database.iterdump())
    (HERE / f"{version}.json").write_text(json.dumps(seen) + "\n")


if __name__ == "__main__":
    record(sys.argv[1])
