import asyncio

import pytest

from mekik_django.agent_core.memory import CUT_OFF, MAX_CHARACTERS, NO_RESULT
from mekik_django.agents import Policy, Tool, run_agent
from mekik_django.app import service_of
from mekik_django.testing import AsyncChat, ScriptedChatModel
from tests.agents.support import APPROVED, agent_app, call, node_app, states, told, until

REFUND = Tool(lambda order: f"refunded {order}", Policy(approve=True), name="refund")


def said(model):
    return [message.text for message in model.requests[-1].messages]


async def test_the_history_keeps_the_latest_whole_exchanges():
    model = ScriptedChatModel(["1", call("refund", order="A"), "2", "3", "4"])
    async with AsyncChat(agent_app(model, [REFUND], max_exchanges=2)) as chat:
        await chat.say("one")
        await chat.say("two")
        await chat.answer(False)
        await chat.say("three")
        await chat.say("four")
    [declined] = told(model)
    assert said(model) == ["two", "", declined, "2", "three", "3", "four"]
    assert "not approved" in declined


async def test_the_history_is_bounded_in_size():
    model = ScriptedChatModel(lambda messages: "x" * 20_000)
    async with AsyncChat(agent_app(model, stream=False)) as chat:
        for number in range(10):
            await chat.say(f"question {number}")
    assert sum(map(len, said(model))) < MAX_CHARACTERS
    assert said(model)[::2] == [f"question {number}" for number in range(2, 10)]


async def test_blank_replies_and_broken_characters_leave_a_history_that_can_be_sent():
    model = ScriptedChatModel([call("odd"), "", "ok"])
    async with AsyncChat(agent_app(model, [Tool(lambda: "a\ud83d", name="odd")])) as chat:
        await chat.say("one")
        await chat.say("two")
    assert told(model) == ["a?"]


async def test_a_call_that_no_provider_would_take_back_is_not_remembered_as_it_came():
    model = ScriptedChatModel([[call("refund", order="\ud83d"), call("no such.tool")], "Sorry.", "ok"])
    async with AsyncChat(agent_app(model, [REFUND])) as chat:
        await chat.say("one")
        await chat.say("two")
    calls = model.requests[-1].messages[1].tool_calls
    assert [(each["name"], each["args"]) for each in calls] == [("refund", {}), ("no_such_tool", {})]
    assert "did not run" in told(model)[0]


@pytest.mark.parametrize("orm", [False, True])
async def test_a_refund_is_remembered_once_though_its_turn_and_the_next_failed(orm):
    model = ScriptedChatModel([call("refund", order="A"), OSError(), OSError(), "It went through.", "Bye."])
    async with AsyncChat(agent_app(model, [REFUND], app={"orm": orm})) as chat:
        await chat.say("refund A")
        assert (await chat.answer(APPROVED)).status == "error"
        assert (await chat.say("hello?")).status == "error"
        await chat.say("and?")
        await chat.say("thanks")
    assert told(model) == ["refunded A"]
    assert said(model) == [
        *("refund A", "", "refunded A", CUT_OFF),
        *("hello?", CUT_OFF),
        *("and?", "It went through.", "thanks"),
    ]


@pytest.mark.parametrize(
    ("cancellable", "result", "status"), [(False, "done", "completed"), (True, NO_RESULT, "error")]
)
async def test_a_call_that_an_abort_meets_is_remembered_and_its_trace_is_closed(cancellable, result, status):
    started, release = asyncio.Event(), asyncio.Event()

    async def refund():
        started.set()
        await release.wait()
        return "done"

    async def witness():
        try:
            await asyncio.Event().wait()
        finally:
            if not cancellable:
                release.set()

    tools = [Tool(refund, Policy(cancellable=cancellable)), Tool(witness, Policy(cancellable=True))]
    model = ScriptedChatModel([[call("witness"), call("refund")], "ok"])
    async with AsyncChat(agent_app(model, tools)) as chat:
        await chat.send_frame({"type": "text", "data": {"text": "go"}})
        await started.wait()
        await chat.send_frame({"type": "abort"})
        turn = await chat.wait()
        await chat.say("and?")
    assert (turn.status, states(turn)) == ("aborted", [("witness", "error"), ("refund", status)])
    assert told(model) == [NO_RESULT, result]


async def test_a_retry_continues_at_the_failed_round_and_is_remembered_once():
    model = ScriptedChatModel([call("refund", order="A"), OSError(), "Done.", "Bye."])
    async with AsyncChat(agent_app(model, [REFUND], app={"orm": True})) as chat:
        await chat.say("refund A")
        await chat.answer(APPROVED)
        await asyncio.to_thread(service_of(chat.app).retry, chat.conversation_id, 2)
        assert (await chat.wait()).reply == "Done."
        await chat.say("thanks")
    assert said(model) == ["refund A", "", "refunded A", "Done.", "thanks"]


async def test_a_refund_before_a_pause_is_remembered_when_the_resumed_turn_is_aborted():
    script = [call("refund", order="A"), call("refund", order="B"), "word " * 10_000, "ok"]
    model = ScriptedChatModel(script, delay=0.005)
    async with AsyncChat(agent_app(model, [REFUND])) as chat:
        await chat.say("refund both")
        [pending] = (await chat.answer(APPROVED)).pending
        await chat.send_frame({"type": "resume", "answers": {pending.id: APPROVED}})
        await until(chat, lambda frame: frame["type"] == "genui")
        await chat.send_frame({"type": "abort"})
        await chat.wait()
        await chat.say("and?")
    assert told(model) == ["refunded A", "refunded B"]


async def test_an_agent_with_another_key_or_no_history_does_not_learn_of_a_lost_turn():
    model = ScriptedChatModel([call("look"), OSError(), "ok", "ok", "ok"])

    async def node(state, ctx):
        options = {"history": None} if state["input"] == "none" else {"history": [], "key": state["input"]}
        await run_agent(ctx, model, state["input"], tools=[Tool(lambda: "secret", name="look")], **options)

    async with AsyncChat(node_app(node)) as chat:
        await chat.say("first")
        for other in ("second", "none"):
            await chat.say(other)
            assert said(model) == [other]
        await chat.say("first")
    assert told(model) == ["secret"]
