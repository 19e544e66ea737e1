import json
import logging
import subprocess
import sys
import weakref
from collections import UserDict
from datetime import timedelta

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from mekik_django import MekikApp, mekik
from mekik_django.engine import tracing
from mekik_django.engine.worker.serving import stop_workers
from mekik_django.logs import ConversationFilter
from mekik_django.models import Turn
from mekik_django.testing import AsyncChat, Chat, ScriptedChatModel
from tests.agents.support import APPROVED, call, node_app
from tests.engine.conftest import RUNTIMES
from tests.operating.test_in_a_fleet import FROM_A_TRACE, named, path_to
from tests.servers import ROOT


@pytest.fixture
def spans(monkeypatch):
    """Gives a function that waits for the turns to end, and returns their spans."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The API lets a provider be set only once.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)

    async def finished():
        await stop_workers(grace=10)
        return [json.loads(span.to_json()) for span in exporter.get_finished_spans()]

    return finished


def request_span(name):
    return trace.get_tracer("site").start_as_current_span(name)


async def test_each_kind_of_agent_has_spans_for_its_model_and_its_tools(make_agent, spans):
    async with AsyncChat(make_agent(ScriptedChatModel([call("pay"), "It is paid."]))) as chat:
        await chat.say("pay the bill")
        await chat.answer(APPROVED)
    found = await spans()
    calls = [span for span in found if span["name"].startswith("chat ")]
    assert [span["attributes"]["gen_ai.usage.output_tokens"] for span in calls] == [2, 3]
    for span in *calls, named(found, "execute_tool pay"):
        kinds = [name.partition(" ")[0] for name in path_to(found, span) if name != "step model"]
        assert kinds[-3:-1] == ["invoke_agent", "node"]
    assert {span["status"]["status_code"] for span in found} == {"UNSET"}
    assert {span["attributes"]["gen_ai.conversation.id"] for span in found} == {chat.conversation_id}


@pytest.mark.parametrize("build", RUNTIMES.values())
async def test_a_failure_marks_its_spans_with_its_type_and_never_its_text(build, spans):
    def charge():
        with request_span("the tool's own"):
            pass
        raise KeyError("card 4111")

    async def bill(state, ctx):
        await ctx.step("note:42", int)
        await mekik.tool(ctx, "charge", {"card": "card 4111"}, charge, atomic=True)

    async with AsyncChat(MekikApp(build("desk", [bill]))) as chat:
        assert (await chat.say("my card 4111")).status == "error"
    found = await spans()
    failed = ["invoke_agent desk", "node bill", "execute_tool charge"]
    assert path_to(found, named(found, "the tool's own")) == [*failed, "the tool's own"]
    assert [named(found, name)["attributes"]["error.type"] for name in failed] == ["KeyError"] * 3
    assert named(found, "step note")["attributes"]["mekik.step"] == "note:42"
    assert "card 4111" not in json.dumps(found)


async def test_a_turn_that_begins_later_is_under_the_request_that_caused_it(spans):
    async def nap(state, ctx):
        if state["input"] == "nap":
            await mekik.sleep(ctx, timedelta(hours=1))

    app = node_app(nap, when_busy="queue")
    async with AsyncChat(app) as chat:
        for text, after in ("nap", None), ("queued", None), ("delayed", timedelta(minutes=30)):
            with request_span(text):
                await app.asend(chat.conversation_id, text, after=after)
        await chat.wait()
        await chat.advance(timedelta(hours=1))
        assert [(await chat.wait()).status for _ in range(3)] == ["finished"] * 3
    found = await spans()
    turns = [span for span in found if span["name"] == "invoke_agent agent"]
    assert [path_to(found, turn)[0] for turn in turns] == ["nap", "nap", "queued", "delayed"]
    assert [len(turn["links"]) for turn in turns] == [0, 1, 0, 0]


def test_without_a_tracer_provider_nothing_is_stored_for_tracing():
    with Chat(node_app(lambda state, ctx: None, orm=True)) as chat:
        chat.say("hello")
    assert Turn.objects.values_list("notes", "request").get() == ("{}", '{"text":"hello","meta":{}}')


def test_a_turn_runs_where_opentelemetry_is_not_installed():
    program = """
import sys, django
sys.modules["opentelemetry"] = None
django.setup()
from mekik_django import MekikApp
from mekik_django.ilmek import START, Graph, channel
from mekik_django.integration.metrics import record_commit
from mekik_django.stores import InMemoryStorage
from mekik_django.testing import Chat

async def node(state, ctx):
    await ctx.step("measure", lambda: record_commit(1))

graph = Graph("g").channel("input", channel.last_write("")).node("n", node).edge(START, "n").compile()
with Chat(MekikApp(graph, storage=InMemoryStorage())) as chat:
    print(chat.say("hello").status)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("finished\n", "")


@pytest.mark.parametrize("build", RUNTIMES.values())
async def test_log_records_carry_the_app_the_conversation_and_the_turn(build, caplog):
    own = logging.getLogger("shop.tools")
    own.addFilter(ConversationFilter())

    def work(state, ctx):
        own.warning("From a thread")
        raise KeyError

    async with AsyncChat(MekikApp(build("desk", [work]))) as chat:
        await chat.say("hello")
    logging.getLogger("mekik_django").warning("From no conversation")
    assert [(r.name, r.app, r.conversation_id, r.turn) for r in caplog.records] == [
        ("shop.tools", "desk", chat.conversation_id, 1),
        ("mekik_django", "desk", chat.conversation_id, 1),
        ("mekik_django", "", "", None),
    ]


@pytest.mark.parametrize("is_traced", [True, False])
def test_an_open_socket_does_not_keep_its_headers_for_the_trace(request, is_traced):
    if is_traced:
        request.getfixturevalue("spans")
    headers = UserDict(FROM_A_TRACE["headers"])
    kept = weakref.ref(headers)
    with tracing.caused_by(headers):
        del headers
        assert kept() is None
        assert tracing.here() == (FROM_A_TRACE["headers"] if is_traced else None)


def test_the_health_check_works_under_wsgi_and_behind_a_login_wall(client, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    response = client.get("/health/")
    assert (response.status_code, response.text) == (200, "ok\n")
    assert "no-store" in response["Cache-Control"]
