import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, connections
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy, interrupt

from demo_project.shop.models import Order
from mekik_django import MekikApp, mekik
from mekik_django.agents import run_agent
from mekik_django.app import environment
from mekik_django.conf import mekik_settings
from mekik_django.langgraph import get_context
from mekik_django.testing import AsyncChat
from tests.langgraph_runtime.support import call, calling, chat_with, make_user, one_node
from tests.servers import of_type

pytestmark = pytest.mark.usefixtures("workers")


@pytest.mark.every_database
@pytest.mark.django_db(transaction=True)
async def test_a_sync_tool_shows_asks_and_takes_an_atomic_step_as_the_turns_user():
    def place(item: str) -> str:
        """Place an order."""
        ctx = get_context()
        mekik.ui(ctx, "order-card", {"item": item})
        create = lambda: Order.objects.create(id=f"O{Order.objects.count()}", total=1).id  # noqa: E731
        order = ctx.wait(ctx.step("create", create, atomic=True))
        answer = ctx.wait(mekik.choose(ctx, "Wrap it?", ["Yes", "No"]))
        return f"{order} {answer} {ctx.wait(mekik.user(ctx))} {ctx.meta['client']['page']}"

    app = MekikApp(create_agent(calling(call("place", item="lamp")), [place]), accept_client_meta=["page"])
    async with AsyncChat(app, user=await make_user("ada"), hello={"meta": {"page": "/"}}) as chat:
        paused = await chat.say("go")
        assert of_type(paused.frames, "genui")[0]["chunk"]["props"] == {"item": "lamp"}
        assert [button["label"] for button in paused.pending[0].data["actions"]] == ["Yes", "No"]
        done = await chat.answer("No")
    assert (done.reply, await environment.run_sync(Order.objects.count)) == ("O0 No ada /", 1)
    assert [(t["id"], t["status"]) for t in done.tool_calls] == [(paused.tool_calls[0]["id"], "completed")]


async def test_a_step_that_paused_does_not_hand_its_answer_to_the_next_question():
    async def node(state):
        ctx = get_context()

        async def ask():
            return await mekik.approve(ctx, "First?")

        first = await mekik.tool(ctx, "ask", None, ask)
        return {
            "messages": [AIMessage(f"{first} {interrupt('Second?')} {await mekik.approve(ctx, 'Third?')}")]
        }

    async with chat_with(one_node(node)) as chat:
        assert (await chat.say("go")).tool_calls[0]["status"] == "running"
        assert [(await chat.answer(answer)).reply for answer in "abc"] == ["", "", "a b c"]


async def test_steps_have_keys_of_their_own_and_survive_a_nodes_retry():
    keys, failures = [], [ConnectionError()]

    async def node(state):
        for _ in range(2):
            await mekik.tool(get_context(), "charge", None, lambda: keys.append(mekik.idempotency_key()))
        if failures:
            raise failures.pop()

    retry = RetryPolicy(initial_interval=0, jitter=False)
    graph = StateGraph(MessagesState).add_node(node, retry_policy=retry).add_edge(START, "node").compile()
    async with chat_with(graph) as chat:
        assert [(await chat.say("go")).status for _ in range(2)] == ["finished"] * 2
    assert len(keys) == len(set(keys)) == 4


async def test_a_client_tool_is_called_from_a_node():
    async def node(state):
        return {"messages": [AIMessage(await mekik.call_client_tool(get_context(), "time_zone"))]}

    async with chat_with(one_node(node)) as chat:
        paused = await chat.say("go")
        assert (paused.pending[0].data["tool"], paused.tool_calls[0]["status"]) == (
            {"name": "time_zone"},
            "running",
        )
        assert (await chat.answer({"ok": True, "result": "UTC"})).reply == "UTC"


async def test_the_agent_loop_says_that_it_is_not_for_a_langgraph_node(caplog):
    async def node(state):
        await run_agent(get_context(), calling(), "hi")

    async with chat_with(one_node(node)) as chat:
        assert (await chat.say("go")).status == "error"
    assert "in LangGraph, use create_agent" in caplog.text


async def test_the_loops_default_executor_stays_the_hosts():
    def thread():
        return threading.current_thread().name.partition("_")[0]

    async with chat_with(one_node(lambda state: {"messages": [AIMessage(thread())]})) as chat:
        for name in "before", "after":
            with ThreadPoolExecutor(thread_name_prefix=name) as own:
                asyncio.get_running_loop().set_default_executor(own)
                assert (await chat.say("go")).reply == "mekik-nodes"
                assert await asyncio.to_thread(thread) == name
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())


async def test_sync_tools_that_hold_every_thread_can_still_wait_for_work_on_another():
    together = threading.Barrier(mekik_settings().threads)

    def fetch(number: int) -> int:
        """Needs a thread, as resolving a host's name does."""
        together.wait(20)
        return get_context().wait(asyncio.wait_for(asyncio.to_thread(int), 10))

    agent = create_agent(calling(*(call("fetch", number=n) for n in range(together.parties))), [fetch])
    async with chat_with(agent) as chat:
        assert (await chat.say("go")).reply == " | ".join("0" * together.parties)


def test_there_is_no_context_outside_a_turn():
    with pytest.raises(RuntimeError, match="a MekikApp is running"):
        one_node(lambda state: get_context()).invoke({"messages": []})


@pytest.mark.every_database
@pytest.mark.django_db(transaction=True)
async def test_the_tools_of_an_agent_that_a_sync_node_invokes_leave_no_connection():
    used = []

    def count(number: int) -> int:
        """Count the orders."""
        used.append(connections[connection.alias])
        return Order.objects.count()

    agent = create_agent(calling(call("count", number=1), call("count", number=2)), [count])
    async with AsyncChat(one_node(lambda state: agent.invoke(state))) as chat:
        assert (await chat.say("go")).reply == "0 | 0"
    # Django ignores `close()` on an in-memory database.
    if connection.vendor != "sqlite":
        assert [each.connection for each in used] == [None, None]


@pytest.mark.every_database
@pytest.mark.django_db(transaction=True)
async def test_more_sync_tools_run_at_once_than_the_loop_has_threads_and_leave_no_connection():
    together, used = threading.Barrier(min(32, os.cpu_count() + 4) + 2), []

    def count(number: int) -> int:
        """Count the orders."""
        together.wait(20)
        used.append(connections[connection.alias])
        return Order.objects.count()

    agent = create_agent(calling(*(call("count", number=n) for n in range(together.parties))), [count])
    async with chat_with(agent) as chat:
        assert (await chat.say("go")).status == "finished"
    assert [each.connection for each in used] == [None] * together.parties
    assert not await asyncio.to_thread(lambda: threading.current_thread().name.startswith("mekik"))
