"""What a stopped turn leaves in the transcript."""

import asyncio
from datetime import timedelta

import pytest
from langchain.agents import create_agent

from mekik_django import MekikApp, mekik
from mekik_django.agents import Tool
from mekik_django.engine.scope import current_turn
from mekik_django.engine.worker.runner import Runner
from mekik_django.engine.worker.serving import stop_workers
from mekik_django.stores import InMemoryStorage
from mekik_django.testing import AsyncChat, ScriptedChatModel
from tests.agents.support import agent_app
from tests.servers import of_type


def tab(chat, **hello):
    known = {"userId": chat.user_id, "conversationId": chat.conversation_id}
    return AsyncChat(chat.app, hello={**known, **hello})


def press_stop():
    """As if the customer's Stop arrived at this very line."""
    current_turn.get().abort.set()


def endings(turn):
    return [(call["name"], call["status"], call.get("stopped")) for call in turn.tool_calls]


async def test_a_call_that_never_began_is_not_run_and_one_that_finished_is_completed(make_app):
    ran = []

    async def work(state, ctx):
        await mekik.tool(ctx, "look", {}, lambda: ran.append("look"))
        press_stop()
        await mekik.tool(ctx, "pay", {}, lambda: ran.append("pay"))

    async with AsyncChat(make_app(work)) as chat:
        turn = await chat.say("go")
    assert (turn.status, ran) == ("aborted", ["look"])
    assert endings(turn) == [("look", "completed", None), ("pay", "error", "before")]


@pytest.mark.parametrize("loop", ["ours", "langchain"])
async def test_a_models_call_that_is_stopped_as_it_is_announced_is_not_run(loop, monkeypatch):
    ran, emit = [], Runner._emit

    def refund():
        """Refund the order."""
        ran.append("refund")

    def stop_at_the_trace(runner, event):
        emit(runner, event)
        if event["type"] == "custom" and event["payload"].get("$mekik") == "tool":
            runner.abort.set()

    monkeypatch.setattr(Runner, "_emit", stop_at_the_trace)
    model = ScriptedChatModel([ScriptedChatModel.call("refund")])
    if loop == "ours":
        app = agent_app(model, [Tool(refund)])
    else:
        app = MekikApp(create_agent(model, [refund]), storage=InMemoryStorage())
    async with AsyncChat(app) as chat:
        turn = await chat.say("go")
    await stop_workers(grace=0)
    assert (turn.status, endings(turn), ran) == ("aborted", [("refund", "error", "before")], [])


async def test_a_call_that_ran_before_the_pause_is_not_called_not_run(make_app):
    passes = []

    async def work(state, ctx):
        if passes:
            press_stop()
        passes.append(1)
        await mekik.tool(ctx, "pay", {}, lambda: "paid")
        await mekik.approve(ctx, "Ship it too?")

    async with AsyncChat(make_app(work)) as chat:
        await chat.say("go")
        turn = await chat.answer(True)
    assert (turn.status, endings(turn)) == ("aborted", [("pay", "completed", None)])
    assert turn.tool_calls[0]["result"] == "paid"


async def test_a_call_that_its_node_gave_up_on_may_have_run(make_app):
    release = asyncio.Event()

    async def work(state, ctx):
        try:
            async with asyncio.timeout(0):
                await mekik.tool(ctx, "pay", {}, release.wait)
        except TimeoutError:
            release.set()

    async with AsyncChat(make_app(work)) as chat:
        assert endings(await chat.say("go")) == [("pay", "error", "during")]


async def test_only_a_client_that_asks_is_replayed_how_runs_ended(make_app):
    async def work(state, ctx):
        if state["input"] == "stop":
            press_stop()
            await asyncio.Event().wait()
        return {"reply": "done"}

    async def replayed(**hello):
        async with tab(chat, **hello) as other:
            await other.send_frame({"type": "resume", "answers": {}})
            await other.wait()
        return [frame.get("seq") or (frame["type"], frame["data"]["status"]) for frame in other.frames[1:-1]]

    async with AsyncChat(make_app(work)) as chat:
        for text in "stop", "go", "stop":
            await chat.say(text)
        stopped, finished = ("past_run", "aborted"), ("past_run", "finished")
        assert await replayed() == [1, 2, 3, 4]
        assert await replayed(extensions=["runs"]) == [1, stopped, 2, 3, finished, 4, stopped]
        assert await replayed(extensions=["runs"], watermark=3) == [finished, 4, stopped]
        assert await replayed(extensions=["runs"], watermark=4) == [stopped]
        assert await replayed(extensions=["runs"], watermark=9) == []


async def test_a_deadlines_answer_is_marked_as_nobodys(make_app):
    async def work(state, ctx):
        await mekik.decide(ctx, "Refund?", timeout=timedelta(days=1))

    async with AsyncChat(make_app(work)) as chat:
        await chat.say("go")
        await chat.advance(timedelta(days=2))
        [resolved] = of_type((await chat.wait()).frames, "interrupt_resolved")
    assert resolved["data"] == {"answer": {"approved": False}, "timedOut": True}
