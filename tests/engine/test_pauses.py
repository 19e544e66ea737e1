import asyncio
from dataclasses import replace

import pytest

from mekik_django import mekik
from mekik_django.app import service_of
from mekik_django.engine.rules.records import NAMED_PREFIX, Owner
from mekik_django.exceptions import NotInterrupted
from mekik_django.testing import AsyncChat
from tests.engine.test_turns import again, until
from tests.internals import worker_of
from tests.servers import of_type


def desk(calls):
    async def gate(state, ctx):
        await mekik.tool(ctx, "look_up", {}, lambda: calls.append("look_up"))
        answer = await mekik.approve(ctx, {"title": "Refund?"}, actions=[mekik.action("Yes", True)])
        if answer == "crash":
            raise ValueError("after the answer")
        if answer == "hang":
            mekik.text(ctx, "working")
            await asyncio.Event().wait()
        if answer is True:
            await mekik.tool(ctx, "refund", {}, lambda: calls.append("refund"))
        return {"reply": f"{state['input']}: {answer}"}

    return gate


async def left(state, ctx):
    mekik.text(ctx, f"left {await mekik.approve(ctx, {'title': 'left'})};")


async def right(state, ctx):
    mekik.text(ctx, f"right {await mekik.approve(ctx, {'title': 'right'})};")


async def test_a_pause_resumes_without_repeating_a_tool(make_app):
    calls = []
    async with AsyncChat(make_app(desk(calls))) as chat:
        await chat.send_frame({"type": "resume", "answers": {}})
        assert (await chat.wait()).status == "not_interrupted"
        paused = await chat.say("mug")
        [pending] = paused.pending
        assert pending.data == {"payload": {"title": "Refund?"}, "actions": [{"label": "Yes", "value": True}]}
        assert (await chat.say("hello?")).status == "interrupted"
        assert chat.frames[-1]["type"] == "error"
        async with again(chat) as reloaded:
            assert reloaded.pending == [pending]
            turn = await reloaded.answer(True)
    assert [(f["type"], f.get("id"), f["data"]) for f in turn.frames[:2]] == [
        ("interrupt_resolved", pending.id, {"answer": True}),
        ("run", None, {"status": "started"}),
    ]
    assert (turn.reply, calls) == ("mug: True", ["look_up", "refund"])
    assert turn.tool_calls[0]["id"] == paused.tool_calls[0]["id"]


async def test_ids_never_repeat_across_turns(make_app):
    calls = []
    async with AsyncChat(make_app(desk(calls))) as chat:
        first = await chat.say("one")
        await chat.answer(False)
        second = await chat.say("two")
        assert (await chat.answer(True, to=first.pending[0])).status == "incomplete_resume"
    assert first.pending[0].id != second.pending[0].id
    assert first.tool_calls[0]["id"] != second.tool_calls[0]["id"]
    assert calls == ["look_up", "look_up"]


@pytest.mark.parametrize("runtime", ["ilmek"], indirect=True)  # In LangGraph, no two turns share an id.
async def test_a_named_conversation_counts_on_from_its_first_pauses_random_number(make_app, monkeypatch):
    monkeypatch.setattr("secrets.randbelow", lambda limit: 500)
    app, ids = make_app(desk([])), []
    named = (await service_of(app).create(Owner("asserted", "ada"), f"{NAMED_PREFIX}chat")).conversation
    async with AsyncChat(app, hello={"userId": "ada", "conversationId": named.id}) as chat:
        for text in "one", "two", "three":
            ids += [pending.id for pending in (await chat.say(text)).pending]
            await chat.answer(False)
    assert [id.rpartition("~")[2] for id in ids] == ["501", "502", "503"]


async def test_partial_answers_are_kept_until_all_are_in(make_app):
    async with AsyncChat(make_app(left, right)) as chat:
        by_title = {pending.payload["title"]: pending for pending in (await chat.say("go")).pending}
        await chat.answer("no", to=by_title["right"])
        partial = await chat.answer("B", to=by_title["right"])
        assert partial.frames == [
            {
                "type": "error",
                "data": {
                    "code": "incomplete_resume",
                    "message": f"answer all open interrupts: {by_title['left'].id}",
                },
            }
        ]
        async with again(chat) as other:
            turn = await other.answer("A", to=by_title["left"])
    assert len(of_type(turn.frames, "interrupt_resolved")) == 2
    assert sorted(turn.reply.split(";")) == ["", "left A", "right B"]


async def test_racing_answers_decide_once(make_app):
    calls = []
    async with AsyncChat(make_app(desk(calls))) as chat:
        [pending] = (await chat.say("mug")).pending
        async with again(chat) as one, again(chat) as two:
            await asyncio.gather(one.answer(True, to=pending), two.answer(True, to=pending))
        turn = await chat.wait()
    assert len(of_type(turn.frames, "interrupt_resolved")) == 1
    assert calls == ["look_up", "refund"]


async def test_a_failure_or_an_abort_after_the_answer_leaves_no_pause(make_app):
    async with AsyncChat(make_app(desk([]))) as chat:
        await chat.say("one")
        assert (await chat.answer("crash")).status == "error"
        [pending] = (await chat.say("two")).pending
        await chat.send_frame({"type": "resume", "answers": {pending.id: "hang"}})
        await until(chat, "genui")
        await chat.send_frame({"type": "abort"})
        assert (await chat.wait()).status == "aborted"
        await chat.say("three")
        assert (await chat.answer(None)).reply == "three: None"


async def test_an_answer_that_is_aborted_before_any_node_takes_it_leaves_no_pause(make_app):
    app = make_app(desk([]))
    async with AsyncChat(app) as chat:
        [pending] = (await chat.say("one")).pending
        worker = worker_of(app)
        worker.stopping = True
        await app.aanswer(chat.conversation_id, {pending.id: True})
        await app.aabort(chat.conversation_id)
        assert (await chat.wait()).status == "aborted"
        worker.stopping = False
        await chat.say("two")
        assert (await chat.answer(False)).reply == "two: False"


async def test_a_tab_that_loses_a_race_between_two_reads_is_told_that_no_pause_is_open(make_app):
    app = make_app(desk([]))
    async with AsyncChat(app) as chat:
        [pending] = (await chat.say("one")).pending
        service = service_of(app, "socket")
        # It read the conversation before the other tab's answer, and its pauses after that.
        torn = replace(await service.snapshot(chat.conversation_id), pauses=[])
        await chat.answer(True)
        with pytest.raises(NotInterrupted):
            await service.resume(torn, {pending.id: False}, {}, has_ui=True)


async def test_a_component_event_takes_the_first_route_that_fits(make_app):
    async def work(state, ctx):
        if state["input"] == "form":
            return {"reply": f"form {await mekik.approve(ctx, {})}"}
        if state["input"] == "rate":
            return {"reply": f"rated {await mekik.on_event(ctx, 'rate')}"}
        return {"reply": f"turn {state['input']}"}

    def on_event(event):
        return {"input": f"{event.event_type} {event.payload}"} if event.event_type != "ignored" else None

    async def tap(chat, event_type, payload, scope=None):
        frame = {"type": "genui_event", "streamId": "s", "eventType": event_type, "payload": payload}
        await chat.send_frame(frame | ({"scope": scope} if scope else {}))

    async with AsyncChat(make_app(work, on_genui_event=on_event)) as chat:
        [form] = (await chat.say("form")).pending
        await tap(chat, "submit", {"id": form.id, "answer": 1})
        assert (await chat.wait()).reply == "form 1"

        await chat.say("rate")
        await tap(chat, "rate", 4, scope="graph")
        assert (await chat.wait()).status == "interrupted"
        await tap(chat, "rate", 5, scope="component")
        assert (await chat.wait()).reply == "rated 5"

        await tap(chat, "rate", 1, scope="component")
        await tap(chat, "ignored", 2)
        await tap(chat, "buy", 3)
        turn = await chat.wait()
    assert [frame["type"] for frame in turn.frames] == ["run", "text", "run"]
    assert turn.reply == "turn buy 3"
