"""`mekik_django.testing`, as a project would use it."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest
from asgiref.sync import async_to_sync
from django.test import TestCase, TransactionTestCase

from mekik_django import MekikApp
from mekik_django.auth import Identity
from mekik_django.stores import InMemoryStorage
from mekik_django.testing import AsyncChat, Chat
from tests.desk.graphs import app, graph

DOCS = Path(__file__).parents[2] / "docs"


def test_a_turn_has_its_reply_tool_calls_and_pending_pauses(chat):
    assert chat.say("stream").reply == "Hello **dear** world\necho stream"
    [call] = chat.say("work pack").tool_calls
    assert (call["name"], call["status"], call["result"]) == ("pack", "completed", {"did": "pack"})
    with pytest.raises(ValueError, match="0 interrupts are open"):
        chat.answer(True)
    assert [pause.payload for pause in chat.say("ask").pending] == [{"title": "Go on?"}]


def test_it_needs_no_database_with_the_in_memory_storage():
    with Chat(MekikApp(graph, storage=InMemoryStorage(), greeting="Hi")) as chat:
        assert chat.frames[-1]["data"] == {"text": "Hi"}
        assert chat.say("hello").reply == "echo hello"


def test_a_refused_credential_and_a_silent_run_raise():
    guarded = MekikApp(
        graph,
        storage=InMemoryStorage(),
        authenticator=lambda c: Identity("ada") if c.token == "key" else None,
    )
    with pytest.raises(ConnectionRefusedError, match="unauthorized"), Chat(guarded, token="wrong"):
        pass
    with Chat(guarded, token="key", timeout=1) as chat, pytest.raises(TimeoutError):
        chat.say("hang")


def python_blocks(path):
    return re.findall(r"```python\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.django_db(transaction=True)
def test_the_examples_of_the_docs_pass(monkeypatch, admin_user, django_user_model):
    readme_agent, agent, names = python_blocks(DOCS.parent / "README.md")[0], ModuleType("mysite.agent"), {}
    exec(readme_agent, vars(agent))
    monkeypatch.setitem(sys.modules, "mysite.agent", agent)
    for example in python_blocks(DOCS / "testing.md"):
        exec(example, names)
    names["RefundTests"]().test_an_approved_refund()
    names["test_cancel_refunds_nothing"]()
    async_to_sync(names["test_the_desk_asks_first"])()
    exec(readme_agent.replace('?"})', '?"}, permission="shop.approve_refund")'), names)
    names["test_only_staff_decide"](admin_user, django_user_model)


class UnderDjangosRunner(TransactionTestCase):
    def test_sync(self):
        with Chat(graph) as chat:
            chat.say("ask")
            self.assertEqual(chat.answer("Approve").reply, "approved=True as None")

    async def test_async(self):
        async with AsyncChat(graph) as chat:
            await chat.say("ask")
            self.assertEqual((await chat.answer("Approve")).reply, "approved=True as None")


class InsideATransaction(TestCase):
    def test_sync(self):
        with self.assertRaisesMessage(RuntimeError, "Use TransactionTestCase"), Chat(app):
            pass

    async def test_async(self):
        with self.assertRaisesMessage(RuntimeError, "Use TransactionTestCase"):
            await AsyncChat(app).__aenter__()
