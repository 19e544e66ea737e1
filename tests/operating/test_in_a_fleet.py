"""What OpenTelemetry's SDK sees of real processes, and a budget that they share."""

import asyncio
import json

import httpx
import pytest

from demo_project.settings import MIDDLEWARE
from tests.fleet.cluster import Fleet
from tests.fleet.test_quorum import approver
from tests.servers import eventually, outcome, streamed
from tests.services import Postgres

TRACE, CALLER = "0x" + "ab" * 16, "0x" + "cd" * 8
FROM_A_TRACE = {"headers": {"traceparent": f"00-{TRACE[2:]}-{CALLER[2:]}-01"}}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    settings = {
        "ROOT_URLCONF": "tests.operating.asgi",
        "MIDDLEWARE": ["tests.operating.asgi.a_span_for_each_post", *MIDDLEWARE],
    }
    folder = tmp_path_factory.mktemp("operating")
    with Postgres() as server, Fleet(folder, server, "tests.operating.asgi:application", **settings) as fleet:
        fleet.command("seed_demo")
        yield fleet


@pytest.fixture
def fleet(shop):
    yield shop
    for node in shop.servers:
        node.kill()


def telemetry(node):
    return httpx.get(f"{node.url}/telemetry/", trust_env=False, timeout=60, verify=False).json()


async def spans_with_turn(node):
    """A turn's span ends just after its last frame is sent."""
    await eventually(lambda: "invoke_agent agent" in [span["name"] for span in telemetry(node)["spans"]])
    return telemetry(node)["spans"]


def named(spans, name):
    (span,) = [span for span in spans if span["name"] == name]
    return span


def path_to(spans, span):
    parents = [each for each in spans if each["context"]["span_id"] == span["parent_id"]]
    return [*(path_to(spans, parents[0]) if parents else []), span["name"]]


def metric(node, name, **attributes):
    wanted = {f"mekik.{key.replace('_', '.')}": value for key, value in attributes.items()}.items()
    (point,) = [each for each in telemetry(node)["metrics"][name] if wanted <= each["attributes"].items()]
    return point.get("value", point.get("count"))


async def test_a_refund_is_followed_from_the_socket_through_a_staff_answer_in_another_process(fleet):
    a, b = fleet.nodes("daphne", "uvicorn")
    async with a.tab(**FROM_A_TRACE) as tab:
        assert outcome(await tab.say("please refund ORD-SECRET")) == "interrupted"
    first = await spans_with_turn(a)
    assert metric(a, "mekik.pauses.oldest_open.age", pause_for="staff") > 0
    assert metric(a, "mekik.pauses.oldest_open.age", pause_for="customer") == 0
    a.kill()

    async with b.tab(again=tab) as back, approver(b, "manager") as approve:
        await approve(fleet.sql("SELECT MAX(id) FROM mekik_django_interrupt")[0][0], "")
        assert streamed(await back.until_end()) == "It is done: refunded ORD-SECRET"
    second = await spans_with_turn(b)

    asked, resumed = named(first, "invoke_agent agent"), named(second, "invoke_agent agent")
    assert ({span["context"]["trace_id"] for span in first}, asked["parent_id"]) == ({TRACE}, CALLER)
    assert [link["context"]["span_id"] for link in resumed["links"]] == [asked["context"]["span_id"]]
    assert asked["attributes"] == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "agent",
        "gen_ai.conversation.id": tab.conversation_id,
        "mekik.turn": 1,
        "mekik.door": "socket",
        "mekik.attempt": 0,
        "mekik.outcome": "paused",
    }
    # The first call to the model is replayed, and has no span the second time.
    call = named(second, "chat ScriptedChatModel")
    in_the_node = ["POST answer", "invoke_agent agent", "node agent"]
    assert path_to(second, call) == [*in_the_node, "step model", "chat ScriptedChatModel"]
    assert path_to(second, named(second, "execute_tool refund")) == [*in_the_node, "execute_tool refund"]
    assert (call["kind"], call["attributes"]["gen_ai.response.model"]) == ("SpanKind.CLIENT", "scripted")
    assert [call["attributes"][f"gen_ai.usage.{kind}_tokens"] for kind in ("input", "output")] == [5, 5]
    assert {span["status"]["status_code"] for span in first + second} == {"UNSET"}
    assert "SECRET" not in json.dumps(first + second)
    assert metric(b, "mekik.pauses.oldest_open.age", pause_for="staff") == 0
    assert metric(b, "mekik.commit.duration") > 0
    assert (metric(b, "mekik.pool.size", pool="tools"), metric(b, "mekik.pool.busy", pool="tools")) == (64, 0)


async def test_turns_that_wait_or_change_process_stay_in_their_trace_and_show_in_the_metrics(fleet):
    (a,) = fleet.nodes("uvicorn", TURNS_PER_PROCESS=1, LEASE_SECONDS=2)
    async with a.tab(**FROM_A_TRACE) as moved, a.tab() as waiting:
        await moved.start("stall")
        await moved.until(lambda frame: frame["type"] == "tool_call")
        await waiting.start("hello")
        assert outcome([await waiting.receive()]) == "started"
        assert [metric(a, f"mekik.turns.{state}", app="agent") for state in ("running", "waiting")] == [1, 1]
        assert metric(a, "mekik.turns.oldest_waiting.age") > 0
    spans_before = await eventually(lambda: telemetry(a)["spans"])
    a.kill()
    fleet.release("go")
    (b,) = fleet.nodes("uvicorn")
    async with b.tab(again=moved):

        def in_the_trace():
            spans = [span for span in telemetry(b)["spans"] if span["context"]["trace_id"] == TRACE]
            return [span for span in spans if span["name"] == "invoke_agent agent"]

        (continued,) = await eventually(in_the_trace)
    assert (continued["parent_id"], continued["attributes"]["mekik.attempt"]) == (CALLER, 1)
    assert [link["context"]["trace_id"] for link in continued["links"]] == [TRACE]
    assert {span["context"]["trace_id"] for span in spans_before} == {TRACE}
    assert metric(b, "mekik.turns.waiting") == 0


async def test_a_budget_that_one_process_spent_holds_in_another(fleet):
    a, b = fleet.nodes("uvicorn", "uvicorn")
    async with a.tab(userId="spender") as here, b.tab(userId="spender") as there, b.tab() as other:
        assert outcome(await here.say("word " * 100)) == "finished"
        statuses = map(outcome, await asyncio.gather(there.say("hello"), other.say("hello")))
        assert list(statuses) == ["over_budget", "finished"]
