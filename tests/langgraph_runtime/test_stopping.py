"""Aborts, errors and crashes."""

import asyncio
import sys
import threading
from typing import TypedDict
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from demo_project.shop.models import Order
from mekik_django import MekikApp
from mekik_django.app import environment, service_of
from mekik_django.langgraph import get_context
from mekik_django.langgraph.mending import CUT_OFF
from mekik_django.stores import InMemoryStorage
from mekik_django.testing import AsyncChat, ScriptedChatModel
from tests.internals import storage_of, worker_of
from tests.langgraph_runtime.support import (
    Crash,
    OwnSaver,
    call,
    calling,
    chat_with,
    one_node,
    refund_agent,
    until,
)
from tests.servers import bot_texts, eventually

pytestmark = pytest.mark.usefixtures("workers")


async def start(chat, text):
    await chat.send_frame({"type": "text", "data": {"text": text}})


def in_a_sync_node(agent):
    return one_node(lambda state: agent.invoke(state))


@pytest.mark.parametrize("wrap", [lambda agent: agent, one_node, in_a_sync_node])
async def test_an_abort_stops_the_model_in_mid_answer(wrap):
    model = ScriptedChatModel(["word " * 5000, "Yes?"], delay=0.005)
    async with chat_with(wrap(create_agent(model))) as chat:
        await start(chat, "talk")
        await until(chat, "genui")
        await chat.send_frame({"type": "abort"})
        assert (await chat.wait()).status == "aborted"
        assert (await chat.say("hello")).reply == "Yes?"
    assert [message.text for message in model.requests[-1].messages] == ["talk", "hello"]


async def test_an_abort_stops_an_agent_inside_a_tool_and_closes_the_call():
    helper = create_agent(ScriptedChatModel(["word " * 5000], delay=0.005)).with_config(tags=["mekik:show"])

    def delegate() -> str:
        """Ask the helper."""
        return helper.invoke({"messages": ["help"]})["messages"][-1].text

    async with chat_with(create_agent(calling(call("delegate")), [delegate])) as chat:
        await start(chat, "go")
        await until(chat, "genui")
        await chat.send_frame({"type": "abort"})
        turn = await chat.wait()
        assert (turn.status, turn.tool_calls[0]["status"]) == ("aborted", "error")
        assert (await chat.say("and?")).reply == CUT_OFF


async def test_a_turn_that_is_handed_over_at_shutdown_continues_without_repeating_its_tool():
    paid = []

    def pay() -> str:
        """Pay."""
        paid.append(1)
        return "paid"

    model = ScriptedChatModel([call("pay"), "word " * 5000, "Done."], delay=0.005)
    async with chat_with(create_agent(model, [pay])) as chat:
        await start(chat, "go")
        await until(chat, "genui")
        worker = worker_of(chat.app)
        runner = worker.runner(chat.conversation_id)
        await runner.hand_over(worker.runners[runner])
        turn = await chat.wait()
    assert (turn.status, turn.reply.splitlines()[-1], paid) == ("finished", "Done.", [1])


async def test_an_abort_lets_a_running_tool_finish_and_keeps_its_result():
    began, release = threading.Event(), threading.Event()

    def pay() -> str:
        """Pay."""
        began.set()
        release.wait(20)
        return "paid"

    model = calling(call("pay"))
    async with chat_with(create_agent(model, [pay])) as chat:
        await start(chat, "go")
        await eventually(began.is_set)
        await chat.send_frame({"type": "abort"})
        runner = worker_of(chat.app).runner(chat.conversation_id)
        await eventually(lambda: runner.abort.is_set)
        release.set()
        turn = await chat.wait()
        assert (turn.status, turn.tool_calls[0]["status"], len(model.requests)) == ("aborted", "completed", 1)
        assert (await chat.say("and?")).reply == "paid"


@pytest.mark.parametrize("retry", [False, True])
async def test_a_failing_tool_loses_no_result_of_the_one_beside_it(retry):
    began, failed, paid = threading.Event(), threading.Event(), []

    async def pay() -> str:
        """Pay."""
        paid.append(1)
        began.set()
        await eventually(failed.is_set)
        await asyncio.sleep(0.1)
        return "paid"

    def check() -> str:
        """Fail the first time."""
        if failed.is_set():
            return "checked"
        began.wait(20)
        failed.set()
        raise ValueError("a secret")

    async with chat_with(create_agent(calling(call("pay"), call("check")), [pay, check])) as chat:
        turn = await chat.say("go")
        assert turn.status == "error"
        assert turn.reply.startswith("⚠️ tools: something went wrong")
        assert "secret" not in str(turn.frames)
        if retry:
            service_of(chat.app).retry(chat.conversation_id, 1)
            assert (await chat.wait()).reply == "checked | paid"
        else:
            assert (await chat.say("and?")).reply == f"{CUT_OFF} | paid"
    assert paid == [1]


async def test_a_sync_node_that_exits_fails_only_its_turn():
    async with chat_with(one_node(lambda state: sys.exit(1))) as chat:
        assert (await chat.say("go")).reply.startswith("⚠️ node: something went wrong")


async def test_writes_that_cannot_be_applied_do_not_wedge_the_conversation():
    class State(TypedDict):
        input: str
        reply: str

    graph = StateGraph(State).add_node("a", lambda state: {"reply": "a"})
    graph.add_node("b", lambda state: {"reply": "b"} if state["input"] == "clash" else None)
    async with chat_with(graph.add_edge(START, "a").add_edge(START, "b").compile()) as chat:
        assert (await chat.say("clash")).status == "error"
        assert (await chat.say("fine")).reply == "a"


async def test_a_pause_whose_checkpoint_is_gone_fails_plainly_and_blocks_nothing():
    agent, refunded = refund_agent(5, checkpointer=InMemorySaver())
    async with chat_with(agent) as chat:
        await chat.say("go")
        agent.checkpointer.delete_thread(chat.conversation_id)
        assert "start again with new input" in (await chat.answer(True)).reply
        assert ((await chat.say("hello")).reply, refunded) == ("nothing", [])


async def test_a_node_that_lost_its_lease_starts_no_further_tool():
    ran, ended = [], threading.Event()

    @tool
    def pay(step: int) -> str:
        """Pay."""
        ran.append(step)
        return "paid"

    def steal(draft):
        draft.conversation.holder = "another node"

    def node(state):
        try:
            pay.invoke({"step": 1})
            storage_of(chat.app).commit_now(chat.conversation_id, steal)
            pay.invoke({"step": 2})
        finally:
            ended.set()

    async with chat_with(one_node(node)) as chat:
        await start(chat, "go")
        await eventually(ended.is_set)
    assert ran == [1]


async def test_an_async_node_that_lost_its_lease_starts_no_further_tool():
    ran, ended = [], threading.Event()

    @tool
    async def pay(step: int) -> str:
        """Pay."""
        ran.append(step)
        return "paid"

    def steal(draft):
        draft.conversation.holder = "another node"

    async def node(state):
        try:
            await pay.ainvoke({"step": 1})
            storage_of(chat.app).commit_now(chat.conversation_id, steal)
            await pay.ainvoke({"step": 2})
        finally:
            ended.set()

    async with chat_with(one_node(node)) as chat:
        await start(chat, "go")
        await eventually(ended.is_set)
    assert ran == [1]


async def test_a_sync_call_to_a_tool_from_an_async_node_runs_and_is_traced():
    @tool
    def pay() -> str:
        """Pay."""
        return "paid"

    async def node(state):
        return {"messages": [AIMessage(pay.invoke({}))]}

    async with chat_with(one_node(node)) as chat:
        turn = await chat.say("go")
    assert (turn.reply, [each["status"] for each in turn.tool_calls]) == ("paid", ["completed"])


@pytest.mark.parametrize(
    "saver", ["memory", "own", pytest.param("orm", marks=pytest.mark.django_db(transaction=True))]
)
async def test_input_and_answers_arrive_once_whichever_write_a_crash_follows(saver, monkeypatch, settings):
    settings.MEKIK = {"POLL_SECONDS": 0.01}
    crash = Crash(monkeypatch)

    async def node(state):
        answers = [interrupt("first?"), interrupt("second?")]
        return {"messages": [AIMessage(" ".join([*(m.text for m in state["messages"]), *answers]))]}

    graph = one_node(one_node(node), checkpointer=OwnSaver(crash) if saver == "own" else None)
    app = MekikApp(graph, storage=None if saver == "orm" else InMemoryStorage())
    for writes in crash.each():
        async with AsyncChat(app) as chat:
            assert [p.payload for p in (await chat.say("go")).pending] == ["first?"], writes
            assert [p.payload for p in (await chat.answer("a")).pending] == ["second?"], writes
            assert (await chat.answer("b")).reply == "go a b", writes


@pytest.mark.django_db(transaction=True)
async def test_an_approved_atomic_step_commits_once_whichever_write_a_crash_follows(monkeypatch, settings):
    def refund() -> str:
        """Refund."""
        ctx = get_context()
        ctx.wait(
            ctx.step("refund", lambda: Order.objects.create(id=uuid4().hex[:20], total=1).id, atomic=True)
        )
        return "refunded"

    settings.MEKIK = {"POLL_SECONDS": 0.01}
    crash = Crash(monkeypatch)
    middleware = HumanInTheLoopMiddleware({"refund": True})
    app = MekikApp(create_agent(calling(call("refund")), [refund], middleware=[middleware]))
    for writes in crash.each():
        async with AsyncChat(app) as chat:
            crash.writes = -1
            await chat.say("go")
            crash.writes = writes
            turn = await chat.answer(True)
        assert (turn.status, turn.reply.splitlines()[-1]) == ("finished", "refunded"), writes
        assert (bot_texts(turn.frames), len(turn.tool_calls)) == ([], 1), writes
        assert await environment.run_sync(Order.objects.count) == writes + 1
