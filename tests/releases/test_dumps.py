"""What each release stored still opens, whole, and its open pauses resume."""

import json
import sqlite3
from contextlib import asynccontextmanager, closing

import pytest

from tests.releases.record import HERE, send_message, site_in
from tests.servers import bot_texts

ORDER = "{'total': Decimal('19.90'), 'on': datetime.date(2026, 12, 25), 'note': 'naïve \\x00 🎁'}"
STAFF_ANSWERS = """
from django.contrib.auth.models import User
from tests.releases.program import desk
desk.answer({!r}, {{"refund:interrupt#0": {{"amount": "5.50"}}}}, User.objects.get(username="admin"))
"""
BOTH_VOTE = """
from django.contrib.auth.models import User
from mekik_django.exceptions import Refusal
from tests.releases.program_0_2 import open_desk
for name in "voter", "manager":
    try:
        print(open_desk.answer({!r}, {{{!r}: True}}, User.objects.get(username=name)))
    except Refusal:
        print("refused")
"""


def restore(version, folder):
    """A site with that dump's database and files, and what the dump's clients saw."""
    seen = json.loads((HERE / f"{version}.json").read_text())
    site = site_in(folder)
    with closing(sqlite3.connect(site.database)) as database:
        database.executescript((HERE / f"{version}.sql").read_text())
    for path, text in seen.get("files", {}).items():
        (folder / path).parent.mkdir(parents=True)
        (folder / path).write_text(text)
    return site, seen


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
async def test_a_dump_migrates_replays_and_resumes(tmp_path, version):
    site, seen = restore(version, tmp_path)

    async def resume(name, path="/ws/"):
        async with server.tab(path, **seen[name]["hello"]) as tab:
            await tab.until_seq(tab.welcome["watermark"])
            assert tab.stored == seen[name]["frames"]
            [pause] = tab.welcome["pending"]
            if name != "staff":
                return bot_texts(await tab.answer({pause["id"]: True}))
            site.python(STAFF_ANSWERS.format(tab.conversation_id))
            return bot_texts(await tab.until_end())

    with site:
        server = site.serve()
        assert await resume("customer") == [f"['earlier', 'customer'] {ORDER} True"]
        assert await resume("staff") == [f"['staff'] {ORDER} {{'amount': Decimal('5.50')}}"]
        assert await resume("langgraph", "/lg/") == ["langgraph True"]
        task = await send_message(server, "yes", taskId=seen["task"])
    assert task["status"]["state"] == "completed"
    assert task["artifacts"][0]["parts"][0]["text"] == f"['agent'] {ORDER} 'yes'"


@pytest.mark.parametrize("version", ["0.2.0"])
async def test_a_dumps_large_states_are_whole_and_what_waited_in_it_is_acted_on(tmp_path, version):
    site, seen = restore(version, tmp_path)
    runtimes = site.sql("SELECT DISTINCT runtime FROM mekik_django_checkpointpiece ORDER BY 1")
    assert runtimes == [("ilmek",), ("langgraph",)]

    @asynccontextmanager
    async def reopened(name, path="/open/"):
        async with server.tab(path, **seen[name]["hello"]) as tab:
            await tab.until_seq(seen[name]["frames"][-1]["seq"])
            assert tab.stored == seen[name]["frames"]
            yield tab

    async def approve(tab):
        [pause] = tab.welcome["pending"]
        return bot_texts(await tab.answer({pause["id"]: True}))

    with site:
        server = site.serve()
        async with reopened("large") as tab:
            assert await approve(tab) == ["True, with 150 notes: True"]
        async with reopened("large langgraph", "/lg-chat/") as tab:
            assert await approve(tab) == ["True, with 33 messages: True"]
        async with reopened("queued") as tab:
            assert await approve(tab) == ["True, with 0 notes: False"]
            assert bot_texts(await tab.until_end()) == ["heard meanwhile"]
        async with reopened("quorum") as tab:
            [pause] = tab.welcome["pending"]
            assert site.python(BOTH_VOTE.format(tab.conversation_id, pause["id"])).split() == [
                "refused",
                "True",
            ]
            assert bot_texts(await tab.until_end()) == ["approved by ['voter', 'manager']"]
        async with reopened("attachment") as tab:
            assert await approve(tab) == ["receipt.txt: paid 19.90"]
        async with reopened("timer") as tab:
            await tab.until_seq(seen["timer"]["frames"][-1]["seq"] + 2)
            assert bot_texts(tab.stored) == ["heard hello", "heard the timer"]
