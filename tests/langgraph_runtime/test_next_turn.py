"""Whatever state a turn leaves, the next message gets an answer."""

import asyncio
import operator
from functools import reduce
from typing import Annotated, Literal, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt
from pydantic import BaseModel, Strict

from mekik_django import MekikApp
from mekik_django.langgraph.mending import CUT_OFF, LEFT_OUT, MALFORMED
from mekik_django.stores import InMemoryStorage
from mekik_django.testing import AsyncChat, ScriptedChatModel
from tests.agents.providers import Call, Provider, Reply
from tests.langgraph_runtime.support import (
    Crash,
    OwnSaver,
    asks,
    call,
    calling,
    chat_with,
    in_a_row,
    one_node,
    until,
)

pytestmark = pytest.mark.usefixtures("workers")


def pay() -> str:
    """Pay."""
    return "paid"


def by_hand(model, state=MessagesState):
    graph = StateGraph(state).add_node("tools", ToolNode([pay]))
    graph.add_node("model", lambda values: {"messages": [model.invoke(values["messages"])]})
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile()


class Deltas(TypedDict):
    messages: Annotated[list, DeltaChannel(lambda old, writes: reduce(add_messages, writes, old))]


class Appended(TypedDict):
    messages: Annotated[list, operator.add]


@pytest.mark.parametrize("state", [MessagesState, Appended, Deltas])
@pytest.mark.parametrize("beside", [[], ["paid"]])
async def test_a_call_with_broken_arguments_gets_a_result(state, beside):
    with Provider() as provider:
        provider.script += [Reply(Call("pay", "not JSON"), *(Call("pay") for _ in beside)), Reply("Hello.")]
        async with chat_with(by_hand(provider.model("chat"), state)) as chat:
            assert (await chat.say("pay")).reply
            assert (await chat.say("and?")).reply == "Hello."
    results = [each["content"] for each in provider.requests[-1]["messages"] if each["role"] == "tool"]
    assert results == [*beside, MALFORMED]


async def test_a_call_that_a_node_talked_past_gets_a_result_in_its_place():
    model = calling(call("pay"))

    def node(state):
        reply = model.invoke(state["messages"])
        return {"messages": [reply, AIMessage("Cancelled.")] if reply.tool_calls else [reply]}

    async with chat_with(one_node(node)) as chat:
        await chat.say("go")
        assert [(await chat.say("and?")).reply for _ in range(2)] == [CUT_OFF] * 2
    assert [each.type for each in model.requests[-1].messages][:5] == ["human", "ai", "tool", "ai", "human"]


def as_a_node(agent):
    return one_node(agent)


def with_its_own_history(agent):
    async def node(state):
        return {
            "messages": (await agent.ainvoke({"messages": [state["messages"][-1].text]}))["messages"][-1:]
        }

    return one_node(node)


def in_a_tool(agent):
    async def delegate(request: str) -> str:
        """Ask the helper."""
        return (await agent.ainvoke({"messages": [request]}))["messages"][-1].text

    def script(messages):
        return (
            messages[-1].text if messages[-1].type == "tool" else call("delegate", request=messages[-1].text)
        )

    return create_agent(ScriptedChatModel(script), [delegate])


@pytest.mark.parametrize("wrap", [as_a_node, with_its_own_history, in_a_tool])
async def test_an_abort_in_a_subgraph_that_keeps_its_history(wrap):
    async def wait() -> str:
        """Wait, in a model's call, which an abort stops."""
        return (await ScriptedChatModel(["word " * 5000], delay=0.005).ainvoke("?")).text

    agent = create_agent(calling(call("pay"), call("wait")), [pay, wait], checkpointer=True)
    async with chat_with(wrap(agent)) as chat:
        await chat.send_frame({"type": "text", "data": {"text": "go"}})
        while (await until(chat, "tool_call"))["data"]["status"] != "completed":
            pass
        await asyncio.sleep(0.05)
        await chat.send_frame({"type": "abort"})
        assert (await chat.wait()).status == "aborted"
        assert [(await chat.say("and?")).reply for _ in range(2)] == [f"{CUT_OFF} | paid"] * 2


async def test_a_subgraph_that_keeps_its_history_takes_each_input_whichever_write_a_crash_follows(
    monkeypatch, settings
):
    settings.MEKIK = {"POLL_SECONDS": 0.01}
    crash = Crash(monkeypatch)
    echo = one_node(lambda state: {"messages": AIMessage(f"{len(state['messages'])}")}, checkpointer=True)
    graph = with_its_own_history(echo).copy({"checkpointer": OwnSaver(crash)})
    app = MekikApp(graph, storage=InMemoryStorage())
    for writes in crash.each():
        async with AsyncChat(app) as chat:
            crash.writes = -1
            await chat.say("one")
            crash.writes = writes
            assert (await chat.say("two")).reply == "3", writes


async def test_a_pause_that_was_withdrawn_in_such_a_subgraph_is_not_taken_up_again():
    def node(state):
        text = state["messages"][-1].text
        return {"messages": AIMessage(interrupt("sure?") if text == "ask" else text.upper())}

    async with chat_with(with_its_own_history(one_node(node, checkpointer=True))) as chat:
        await chat.say("ask")
        await chat.app.awithdraw(chat.conversation_id)
        await chat.wait()
        assert (await chat.say("hello")).reply == "HELLO"


@pytest.mark.parametrize("is_last", [False, True])
async def test_a_value_that_the_states_schema_refuses_is_given_up(is_last):
    class State(BaseModel):
        messages: Annotated[list, add_messages]
        desk: Literal["billing", "sales"] = "sales"

    def answer(state):
        return {
            "messages": AIMessage(
                f"{state.desk} read {[each.text for each in state.messages if each.type == 'human']}"
            )
        }

    nodes = [lambda state: {"desk": [m for m in state.messages if m.type == "human"][-1].text}, answer]
    async with chat_with(in_a_row(*nodes[:: -1 if is_last else 1], state=State)) as chat:
        assert (await chat.say("nonsense")).status == ("finished" if is_last else "error")
        assert (await chat.say("sales")).reply == "sales read ['nonsense', 'sales']"


@pytest.mark.django_db(transaction=True)
async def test_so_is_one_that_it_refuses_only_as_it_is_read_back():
    class State(BaseModel):
        messages: Annotated[list, add_messages]
        #: A tuple is stored as a list.
        seat: Annotated[tuple[int, int], Strict()] | None = None

    def node(state):
        return {"seat": (1, 2)} if state.messages[-1].text == "book" else {"messages": AIMessage("hello")}

    async with AsyncChat(one_node(node, State)) as chat:
        assert (await chat.say("book")).status == "finished"
        assert (await chat.say("hi")).reply == "hello"


def fussy(messages):
    if any(len(each.text) > 2000 for each in messages):
        raise ContextOverflowError("the prompt is too long")
    return call("dump") if messages[-1].text == "dump" else " / ".join(each.text for each in messages)


@pytest.mark.parametrize(
    ("first", "remembered"),
    [("x" * 3000, f"{'x' * 1000} {LEFT_OUT}"), ("dump", f"dump /  / {'y' * 1000} {LEFT_OUT}")],
    ids=["a message", "a result"],
)
async def test_what_a_provider_refused_is_left_out(first, remembered):
    def dump() -> str:
        """Return too much."""
        return "y" * 3000

    async with chat_with(create_agent(ScriptedChatModel(fussy), [dump])) as chat:
        assert (await chat.say(first)).status == "error"
        assert (await chat.say("hello")).reply == f"{remembered} / hello"


def failure(status_code, code=None):
    error = RuntimeError("no")
    error.status_code, error.code = status_code, code
    return error


@pytest.mark.parametrize(
    ("error", "remembered"),
    [(failure(503), "refund A-7"), (failure(400), "refund A-7"), (failure(400, "content_filter"), LEFT_OUT)],
    ids=["down", "out of credit", "filtered"],
)
async def test_a_short_message_is_left_out_only_if_a_filter_refused_it(error, remembered):
    model = ScriptedChatModel([error, "Hello."])
    async with chat_with(create_agent(model)) as chat:
        assert [(await chat.say(text)).status for text in ("refund A-7", "again")] == ["error", "finished"]
    assert [each.text for each in model.requests[-1].messages] == [remembered, "again"]


async def test_an_error_that_is_not_a_models_leaves_nothing_out():
    def node(state):
        if len(state["messages"]) == 1:
            raise failure(400, "content_filter")
        return {"messages": AIMessage(state["messages"][0].text)}

    async with chat_with(one_node(node)) as chat:
        assert [(await chat.say(text)).reply for text in ("refund A-7", "again")][1] == "refund A-7"


async def test_results_that_came_late_get_no_stand_in():
    def node(state):
        calls = [AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": id}]) for id in "ab"]
        so_far = [each.text for each in state["messages"] if each.type == "tool"]
        return {
            "messages": [
                *calls,
                *(ToolMessage("paid", tool_call_id=id) for id in "ab"),
                AIMessage(str(so_far)),
            ]
        }

    async with chat_with(one_node(node)) as chat:
        assert [(await chat.say("go")).reply for _ in range(2)] == ["[]", "['paid', 'paid']"]


async def test_a_state_that_was_edited_during_a_pause_is_not_mended():
    model = calling(call("pay"))
    graph = in_a_row(asks(model), lambda state: interrupt("sure?") and None, ToolNode([pay]), asks(model))
    graph = graph.copy({"checkpointer": InMemorySaver()})
    async with chat_with(graph) as chat:
        await chat.say("go")
        await graph.aupdate_state({"configurable": {"thread_id": chat.conversation_id}}, {"messages": []})
        await chat.answer("yes")
        assert (await chat.answer("yes")).reply == "paid"


async def test_a_result_that_no_call_asked_for_is_dropped_once_a_provider_has_refused_it():
    def stray(state):
        return {"messages": [ToolMessage("?", tool_call_id="none")] * (len(state["messages"]) == 1)}

    with Provider() as provider:
        provider.script.append(Reply("Hello."))
        async with chat_with(in_a_row(stray, by_hand(provider.model("chat")))) as chat:
            assert (await chat.say("one")).status == "error"
            assert (await chat.say("two")).reply == "Hello."
    assert [each["content"] for each in provider.requests[-1]["messages"]] == ["one", "two"]
