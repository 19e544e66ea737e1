"""`graph=` with a plain function, and with what it does not take."""

import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import pytest
from django.contrib.auth.models import Group
from django.core.exceptions import ImproperlyConfigured

from mekik_django import MekikApp, mekik
from mekik_django.agent_core.memory import DECLINED
from mekik_django.ilmek import Graph
from mekik_django.testing import Chat
from tests.agents.providers import Refusal, Reply
from tests.frameworks.desks import desk
from tests.frameworks.support import APPROVED, chat_with, last_request, one_turn, states
from tests.servers import ROOT


@dataclass
class Quote:
    amount: int


class Greeter:
    async def __call__(self, ctx, text):
        return f"hello {text}"


def greet(greeting, ctx, text):
    return f"{greeting} {text}"


@pytest.mark.parametrize(
    ("function", "reply"),
    [
        (lambda ctx, text: text.upper(), "GO"),
        (Greeter(), "hello go"),
        (partial(greet, "hi"), "hi go"),
        (lambda ctx, text: None, ""),
        (lambda ctx, text: Quote(40), '```json\n{\n  "amount": 40\n}\n```'),
    ],
)
async def test_what_it_returns_is_the_reply(function, reply):
    turn = await one_turn(function)
    assert (turn.status, turn.reply) == ("finished", reply)


def test_a_plain_def_has_the_orm_and_waits_for_the_helpers():
    def add(name):
        return Group.objects.create(name=name).name

    def desk(ctx, text):
        ctx.wait(mekik.tool(ctx, "add", {}, lambda: add(text), atomic=True))
        if not ctx.wait(mekik.decide(ctx, "Keep it?")):
            return "no"
        return f"{Group.objects.count()} after {len(ctx.wait(mekik.history(ctx)))}"

    with Chat(desk) as chat:
        assert states(chat.say("one")) == [("add", "completed")]
        assert chat.answer(APPROVED).reply.startswith("1 after ")
        chat.say("two")
        assert chat.answer(False).reply == "no"
    assert Group.objects.count() == 2


async def test_waiting_on_the_event_loop_is_refused_with_advice(settings):
    async def desk(ctx, text):
        ctx.wait(mekik.decide(ctx, "Sure?"))

    settings.DEBUG = True
    turn = await one_turn(desk)
    assert (turn.status, "await" in turn.reply) == ("error", True)


def test_there_is_no_context_outside_a_turn():
    with pytest.raises(RuntimeError, match="get_context"):
        mekik.get_context()


def test_a_pause_outlives_a_new_name_for_the_function():
    async def old(ctx, text):
        await mekik.decide(ctx, "Sure?")

    async def new(ctx, text):
        return f"{text}: {(await mekik.decide(ctx, 'Sure?')).outcome}"

    with Chat(MekikApp(old, name="desk")) as first:
        first.say("go")
    hello = {"userId": first.user_id, "conversationId": first.conversation_id}
    with Chat(MekikApp(new, name="desk"), hello=hello) as chat:
        assert chat.answer(APPROVED).reply == "go: approved"


async def test_what_was_said_as_memory_leaves_out_a_refused_message(provider):
    provider.script += [Reply(Refusal("No.")), Reply("Hello.")]
    async with chat_with(desk("function", provider.url)) as chat:
        await chat.say("something vile")
        await chat.say("hello")
    assert ("vile" in last_request(provider), DECLINED in last_request(provider)) == (False, True)


def generator(ctx, text):
    yield text


@pytest.mark.parametrize(
    ("graph", "complaint"),
    [
        (
            "desk",
            r"a function \(ctx, text\), a compiled ilmek or LangGraph .* Pydantic AI .* OpenAI .* not str",
        ),
        (Greeter, "takes a function"),
        (Graph("desk"), r"Call \.compile\(\)"),
        (lambda text: text, r"takes \(ctx, text\), but this is <lambda>\(text\)"),
        (lambda state, ctx: state, r"takes \(ctx, text\)"),
        (generator, "not yield it"),
    ],
)
def test_a_wrong_graph_is_told_what_is_accepted(graph, complaint):
    with pytest.raises(ImproperlyConfigured, match=complaint):
        MekikApp(graph)


def test_a_projects_own_module_may_be_called_agents(monkeypatch):
    own = ModuleType("agents.agent")
    own.Agent = "not the SDK's"
    monkeypatch.setitem(sys.modules, "agents.agent", own)
    with Chat(lambda ctx, text: text) as chat:
        assert chat.say("echo").reply == "echo"


FRAMEWORKS = {"langchain_core", "langgraph", "pydantic_ai", "agents", "semantic_kernel"}


@pytest.mark.parametrize(
    ("graph", "imported"),
    [
        ("lambda ctx, text: text", []),
        ("__import__('pydantic_ai').Agent('test')", ["pydantic_ai"]),
        ("__import__('agents').Agent('desk')", ["agents"]),
    ],
)
@pytest.mark.slow
def test_no_other_framework_is_imported(graph, imported):
    code = (
        "import sys, mekik_django.approvals; from mekik_django import MekikApp; "
        f"MekikApp({graph}); print(sorted({FRAMEWORKS} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.strip() == str(imported), done.stderr
