"""Messages that wait for their turn, and `mekik.ask`."""

import asyncio
from datetime import timedelta
from functools import partial

import pytest
from django.core.exceptions import ImproperlyConfigured

from mekik_django import mekik
from mekik_django.app import service_of
from mekik_django.engine.rules import takeover
from mekik_django.engine.rules.records import MAX_QUEUED
from mekik_django.engine.service import user_message
from mekik_django.exceptions import Busy, Interrupted, RateLimited
from mekik_django.testing import AsyncChat
from tests.engine.test_turns import again
from tests.servers import of_type

RECEIPTS = {"extensions": ["receipts", "queue", "no such thing"]}


async def desk(state, ctx):
    match state["input"]:
        case "refund":
            return {"reply": (await mekik.decide(ctx, "Refund?")).outcome}
        case "boom":
            await mekik.approve(ctx, "Sure?")
            raise ValueError("boom")
        case "hang":
            await asyncio.Event().wait()
        case "weather":
            city = await mekik.ask(ctx, "Which city?", timeout=timedelta(hours=1), default="nowhere")
            return {"reply": f"Weather for {city}."}
    return {"reply": f"echo {state['input']}"}


def text(words, id):
    return {"type": "text", "id": id, "data": {"text": words}}


async def replies(chat, count):
    return [(await chat.wait()).reply for _ in range(count)]


async def test_messages_that_come_during_a_pause_are_stored_at_once_and_answered_in_order(make_app):
    app = make_app(desk, when_busy="queue")
    async with AsyncChat(app) as chat:
        await chat.say("refund")
        assert (await chat.say("one")).status == "queued"
        await app.asend(chat.conversation_id, "two")
        assert (await chat.say("three")).status == "queued"
        async with again(chat) as reloaded:
            stored = [(f["data"]["text"], f.get("handling")) for f in of_type(reloaded.frames, "text")]
        assert stored == [("refund", None), ("one", "queued"), ("two", "queued"), ("three", "queued")]
        assert (await chat.answer(True)).reply == "approved"
        assert await replies(chat, 3) == ["echo one", "echo two", "echo three"]
        assert (await chat.say("four")).reply == "echo four"


async def test_a_queued_message_has_its_turn_after_an_error_and_after_an_abort(make_app):
    async with AsyncChat(make_app(desk, when_busy="queue")) as chat:
        await chat.say("boom")
        await chat.say("hang")
        await chat.say("last")
        assert (await chat.answer(True)).status == "error"
        assert (await chat.receive())["data"]["status"] == "started"
        await chat.send_frame({"type": "abort"})
        assert (await chat.wait()).status == "aborted"
        assert (await chat.wait()).reply == "echo last"


async def test_each_message_gets_a_receipt_and_a_resend_counts_once(make_app):
    async with AsyncChat(make_app(desk, when_busy="queue"), hello=RECEIPTS) as chat:
        assert chat.frames[0]["data"]["extensions"] == ["receipts", "queue"]
        await chat.send_frame(text("refund", "a"))
        assert await chat.receive() == {"type": "text_receipt", "data": {"id": "a", "seq": 1}}
        await chat.wait()
        await chat.send_frame(text("broken", "b"))
        assert (await chat.receive())["data"] == {"id": "b", "seq": 3, "handling": "queued"}
        await chat.send_frame(text("broken", "b"))
        assert (await chat.receive())["data"] == {"id": "b"}
        await chat.answer(False)
        turn = await chat.wait()
        assert (turn.frames[0]["data"], turn.reply) == (
            {"status": "started", "messageId": "b"},
            "echo broken",
        )
        await chat.send_frame(text("broken", "b"))
        assert (await chat.say("next")).reply == "echo next"


async def test_a_client_that_asks_for_nothing_gets_no_new_type_of_frame(make_app):
    async with AsyncChat(make_app(desk, when_busy="queue"), hello={"extensions": []}) as chat:
        await chat.say("refund")
        await chat.send_frame(text("broken", "b"))
        await chat.answer(True)
        assert (await chat.wait()).reply == "echo broken"
    assert {frame["type"] for frame in chat.frames} == {
        "welcome",
        "run",
        "interrupt",
        "interrupt_resolved",
        "text",
    }
    assert "extensions" not in chat.frames[0]["data"]


async def test_a_message_past_the_limit_is_refused_and_not_stored(make_app):
    app = make_app(desk, when_busy="queue")
    async with AsyncChat(app) as chat:
        await chat.say("refund")
        assert {(await chat.say(str(number))).status for number in range(MAX_QUEUED)} == {"queued"}
        assert (await chat.say("too many")).status == "rate_limited"
        with pytest.raises(RateLimited):
            await app.asend(chat.conversation_id, "too many")
        await chat.answer(True)
        assert await replies(chat, MAX_QUEUED) == [f"echo {number}" for number in range(MAX_QUEUED)]
        assert (await chat.say("next")).reply == "echo next"


async def test_a_caller_that_cannot_wait_is_refused_and_never_overtakes_the_queue(make_app, settings):
    app = make_app(desk, when_busy="queue")
    service = service_of(app, "a2a")
    async with AsyncChat(app) as chat:
        await chat.say("refund")
        await chat.say("mine")
        with pytest.raises(Interrupted):
            await service.say(chat.conversation_id, user_message("theirs"), {})

        def between_two_turns(draft, say):
            draft.conversation.state = "idle"
            say(draft)

        with pytest.raises(Busy):
            await service.say(chat.conversation_id, user_message("theirs"), {}, wrapper=between_two_turns)


async def test_when_busy_takes_one_of_two_words(make_app):
    with pytest.raises(ImproperlyConfigured, match="'refuse' or 'queue', not 'wait'"):
        make_app(desk, when_busy="wait")


@pytest.mark.parametrize("when_busy", ["refuse", "queue"])
async def test_the_next_typed_message_answers_an_ask_once(make_app, when_busy):
    async with AsyncChat(make_app(desk, when_busy=when_busy)) as chat:
        [pending] = (await chat.say("weather")).pending
        assert pending.data == {"payload": {"title": "Which city?"}, "event": "typed_answer"}
        assert (await chat.answer({"approved": True})).status == "invalid_answer"
        await chat.send_frame(text("Oslo", "a"))
        assert (await chat.wait()).reply == "Weather for Oslo."
        await chat.say("weather")
        await chat.send_frame(text("Oslo", "a"))
        assert (await chat.answer("Rome")).reply == "Weather for Rome."
        async with again(chat) as reloaded:
            typed = [f["data"]["text"] for f in of_type(reloaded.frames, "text") if f["from"] == "user"]
        assert typed == ["weather", "Oslo", "weather", "Rome"]


async def test_what_was_typed_before_the_question_does_not_answer_it(make_app):
    async with AsyncChat(make_app(desk, when_busy="queue")) as chat:
        await chat.say("refund")
        await chat.say("weather")
        await chat.say("thanks")
        await chat.answer(True)
        assert (await chat.wait()).status == "interrupted"
        assert (await chat.say("Oslo")).reply == "Weather for Oslo."
        assert (await chat.wait()).reply == "echo thanks"


async def test_no_answer_of_the_customers_ends_an_ask_while_staff_hold_the_conversation(make_app):
    app = make_app(desk)
    async with AsyncChat(app) as chat:
        await chat.say("weather")
        await service_of(app).app.storage.commit(
            chat.conversation_id, partial(takeover.take_over, user_pk="1")
        )
        turn = await chat.answer("Is that a person?")
        assert (turn.status, len(turn.pending)) == ("busy", 1)


async def test_an_ask_that_nobody_answers_gives_its_default(make_app):
    async with AsyncChat(make_app(desk)) as chat:
        await chat.say("weather")
        await chat.advance(timedelta(hours=1))
        assert (await chat.wait()).reply == "Weather for nowhere."
