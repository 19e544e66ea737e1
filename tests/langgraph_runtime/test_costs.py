"""What a LangGraph turn costs in transactions, statements and loads, and which commits it waits for."""

import asyncio
import threading

import pytest
from django.db import connection
from django.db.backends.signals import connection_created
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send

from mekik_django import MekikApp
from mekik_django.engine.writing.batching import Pacer
from mekik_django.langgraph import DjangoSaver
from mekik_django.testing import AsyncChat
from tests.bench.test_costs import ledger  # noqa: F401
from tests.langgraph_runtime.support import chat_with, in_a_row, one_node, saying


@pytest.fixture
def costs(ledger, monkeypatch):  # noqa: F811
    """Without the pacer, whose rounds go by the clock, the only commits are those that a turn waits for."""
    monkeypatch.setattr(Pacer, "soon", lambda *args: None)
    return ledger


async def answer(state):
    return {"messages": [AIMessage(f"{len(state['messages'])} so far")]}


@pytest.mark.every_database
async def test_a_short_turn_takes_three_transactions_and_one_read_however_old_its_conversation_is(costs):
    connected = []

    def note(**details):
        connected.append(threading.current_thread().name)

    def deleting(rows):
        return ["SELECT", "DELETE"] * rows if connection.vendor == "mysql" else ["DELETE"] * rows

    async with AsyncChat(MekikApp(one_node(answer), storage=costs.storage)) as chat:
        await chat.say("first")
        connection_created.connect(note)
        for turn in range(1, 10):
            costs.take()
            costs.reads.clear()
            assert (await chat.say("hello")).reply == f"{2 * turn + 1} so far"
            _, before_the_node, the_end = costs.take()
            # The journal, two checkpoints, and what `START` wrote.
            assert before_the_node == ["SELECT", "UPDATE", "INSERT", "INSERT", "INSERT"]
            # The conversation, its turn and the reply. Then the journal, the pruning and the last checkpoint.
            assert the_end[:4] == ["SELECT", "UPDATE", "UPDATE", "INSERT"]
            assert the_end[4:] == [*deleting(1), "SELECT", *deleting(2), "INSERT"]
            assert costs.reads == ["SELECT"]
    assert set(connected) <= {"mekik-reader"}


async def test_a_turn_decodes_its_history_once(costs, monkeypatch):
    decoded, loads = [], JsonPlusSerializer.loads_typed

    def noting(serde, data):
        decoded.append(data[1])
        return loads(serde, data)

    monkeypatch.setattr(JsonPlusSerializer, "loads_typed", noting)
    async with AsyncChat(MekikApp(one_node(answer), storage=costs.storage)) as chat:
        await chat.say("an old message")
        decoded.clear()
        await chat.say("hello")
    assert sum(b"an old message" in data for data in decoded) == 1


async def test_a_models_tokens_start_no_tasks_for_our_callbacks(workers):
    async def tasks_for(words):
        started, loop = [], asyncio.get_running_loop()

        async def node(state):
            # Only LangChain's: LangGraph's own stream and our writes have tasks that go by the clock.
            loop.set_task_factory(lambda loop, work, **how: note(work) or asyncio.Task(work, **how))
            try:
                await saying("word " * words).ainvoke("?")
            finally:
                loop.set_task_factory(None)

        def note(work):
            if "handler" in work.__qualname__:
                started.append(work)

        async with chat_with(one_node(node)) as chat:
            assert (await chat.say("go")).reply.split() == ["word"] * words
        return len(started)

    assert await tasks_for(100) == await tasks_for(1)


async def test_an_async_node_recalls_a_memory_on_a_lasting_connection(costs):
    async def node(state, runtime):
        await runtime.store.aput(("drinks",), "tea", {"sugar": 1})
        costs.reads.clear()
        one, found = await runtime.store.aget(("drinks",), "tea"), await runtime.store.asearch(("drinks",))
        return {"messages": [AIMessage(f"{one.value} {[each.key for each in found]}")]}

    async with AsyncChat(MekikApp(one_node(node), storage=costs.storage)) as chat:
        assert (await chat.say("go")).reply == "{'sugar': 1} ['tea']"
    assert costs.reads == ["SELECT", "SELECT"]


def with_a_send(node):
    graph = StateGraph(MessagesState).add_node("node", node)
    return graph.add_conditional_edges(START, lambda state: Send("node", state)).compile()


def deferred(node):
    graph = StateGraph(MessagesState).add_node("first", answer).add_node("node", node, defer=True)
    return graph.add_edge(START, "first").add_edge("first", "node").compile()


@pytest.mark.parametrize(
    "build",
    [
        one_node,
        lambda node: in_a_row(answer, node),
        lambda node: one_node(one_node(node)),
        with_a_send,
        deferred,
    ],
)
async def test_a_node_starts_only_once_its_checkpoint_is_committed(costs, build):
    """Not so an `@entrypoint`, which LangGraph starts without waiting for its checkpointer."""
    found = []

    async def node(state, runtime):
        info = runtime.execution_info
        where = {"thread_id": info.thread_id, "checkpoint_ns": info.checkpoint_ns.rpartition("|")[0]}
        saved = await costs.storage.read(lambda: DjangoSaver().get({"configurable": where}))
        found.append((saved["id"], info.checkpoint_id))

    async with AsyncChat(MekikApp(build(node), storage=costs.storage)) as chat:
        assert (await chat.say("go")).status == "finished"
    [(stored, running)] = found
    assert stored == running
