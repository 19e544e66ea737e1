"""A new site follows the snippets of the README and the quickstart to a working approval."""

import asyncio
import re
import urllib.request
from urllib.error import HTTPError

import pytest

from tests.install.conftest import install, run
from tests.install.projects import Runserver, write_snippets
from tests.servers import ROOT, bot_texts, of_type

pytestmark = pytest.mark.slow

README = (ROOT / "README.md").read_text(encoding="utf-8")
QUICKSTART = (ROOT / "docs/quickstart.md").read_text(encoding="utf-8")
DECIDE = re.compile(r"if not await mekik\.decide.*")

UNUSUAL_SETTINGS = """
INSTALLED_APPS += ["accounts"]
AUTH_USER_MODEL = "accounts.Person"
USE_TZ = False
DATABASES["default"]["ATOMIC_REQUESTS"] = True
"""
UUID_USER = """
import uuid
from django.contrib.auth.models import AbstractUser
from django.db import models

class Person(AbstractUser):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
"""
LOG_IN = """
from django.contrib.auth import get_user_model
from django.test import Client
for name in "ada", "boss":
    client = Client()
    client.force_login(get_user_model().objects.create_superuser(name))
    print(client.session.session_key)
"""


@pytest.fixture
def python(distributions, tmp_path):
    python = install(tmp_path, distributions["wheel"])
    run(python, "-m", "django", "startproject", "mysite", ".", cwd=tmp_path)
    assert write_snippets(README + QUICKSTART, tmp_path) == 5
    return python


@pytest.fixture
def serve(python, tmp_path):
    server = Runserver(python, tmp_path)

    def serve():
        run(python, "manage.py", "migrate", cwd=tmp_path)
        server.start()
        return server

    yield serve
    server.kill()


async def fetch(server, path, headers=None, data=None):
    def read():
        request = urllib.request.Request(server.url + path, data, headers or {})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.read().decode()

    return await asyncio.to_thread(read)


async def test_the_readme_reaches_an_approval(serve):
    server = serve()
    page = await fetch(server, "/")
    assert "<mekik-chat" in page
    assert "customElements" in await fetch(server, re.search(r'src="([^"]+\.js)"', page)[1])
    async with server.tab() as tab:
        [pause] = of_type(await tab.say("ORD-1"), "interrupt")
        assert bot_texts(await tab.answer({pause["id"]: "Approve"})) == ["Refunded ORD-1."]


async def test_staff_approve_with_a_uuid_user_naive_times_and_atomic_requests(python, serve, tmp_path):
    run(python, "manage.py", "startapp", "accounts", cwd=tmp_path)
    (tmp_path / "accounts/models.py").write_text(UUID_USER)
    with (tmp_path / "mysite/settings.py").open("a") as settings:
        settings.write(UNUSUAL_SETTINGS)
    agent = tmp_path / "mysite/agent.py"
    [for_staff] = DECIDE.findall(QUICKSTART)
    for_staff = for_staff.replace("auth.change_user", "accounts.change_person")
    agent.write_text(DECIDE.sub(for_staff, agent.read_text()))
    run(python, "manage.py", "makemigrations", "accounts", cwd=tmp_path)
    server = serve()
    keys = run(python, "manage.py", "shell", "--verbosity", "0", "-c", LOG_IN, cwd=tmp_path).split()
    csrf, answer = "a" * 32, "/admin/mekik_django/interrupt/1/answer/"
    ada, boss = ({"Cookie": f"sessionid={key}; csrftoken={csrf}", "X-CSRFToken": csrf} for key in keys)

    async with server.tab(headers=ada) as first:
        await first.say("ORD-1")
    async with server.tab(headers=ada, again=first) as tab:
        assert tab.welcome["pending"][0]["data"]["event"] == "staff_decision"
        assert "Refund ORD-1?" in await fetch(server, "/admin/mekik_django/interrupt/", boss)
        with pytest.raises(HTTPError, match="403") as refused:
            await fetch(server, answer, ada, b"_button=0")
        refused.value.close()
        assert of_type(await tab.say("still waiting?"), "error")[0]["data"]["code"] == "interrupted"
        await fetch(server, answer, boss, b"_button=0")
        assert bot_texts(await tab.until_end()) == ["Refunded ORD-1."]
    transcript = await fetch(server, f"/admin/mekik_django/conversation/{tab.conversation_id}/change/", boss)
    assert "Refunded ORD-1." in transcript
