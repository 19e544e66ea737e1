"""What each release stored still opens, whole, and its open pauses resume."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.releases.record import HERE, send_message, site_in
from tests.servers import bot_texts

ORDER = "{'total': Decimal('19.90'), 'on': datetime.date(2026, 12, 25), 'note': 'naïve \\x00 🎁'}"
STAFF_ANSWERS = """
from django.contrib.auth.models import User
from tests.releases.program import desk
desk.answer({!r}, {{"refund:interrupt#0": {{"amount": "5.50"}}}}, User.objects.get(username="admin"))
"""


@pytest.mark.parametrize("version", ["0.1.0"])
async def test_a_dump_migrates_replays_and_resumes(tmp_path, version):
    seen = json.loads((HERE / f"{version}.json").read_text())
    site = site_in(tmp_path)
    with closing(sqlite3.connect(site.database)) as database:
        database.executescript((HERE / f"{version}.sql").read_text())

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
