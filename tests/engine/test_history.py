"""`mekik.history`, and a turn that hands its conversation off."""

import pytest

from mekik_django import mekik
from mekik_django.testing import AsyncChat


def desk(seen, limit=50):
    async def act(state, ctx):
        match state["input"]:
            case "refund":
                mekik.text(ctx, "Let me ")
                mekik.text(ctx, "see.")
                await mekik.decide(ctx, "Refund?")
                return {"reply": "Refunded."}
            case "weather":
                seen.append(await mekik.history(ctx))
                while await mekik.ask(ctx, "Which city?") == "blah":
                    pass
            case "person":
                await mekik.hand_off(ctx, "Wants\na person")
                await mekik.decide(ctx, "Meanwhile?")
            case "person, then boom":
                await mekik.hand_off(ctx)
                raise ValueError("boom")
        seen.append(await mekik.history(ctx, limit))
        return {"reply": f"echo {state['input']}"}

    return act


def lines(history):
    return [f"{said.role}: {said.text}" for said in history]


async def test_history_has_all_that_was_said_and_ends_with_the_turns_own_message(make_app):
    seen = []
    app = make_app(desk(seen), when_busy="queue", greeting="Hello!")
    async with AsyncChat(app) as chat:
        await chat.say("refund")
        await chat.say("one")
        await chat.say("two")
        await app.apost(chat.conversation_id, "We are on it.", author="Amy")
        await app.apost(chat.conversation_id, {"type": "card", "data": {"title": "Größe"}})
        await chat.answer(True)
        await chat.wait()
        await chat.wait()
    earlier = [
        "assistant: Hello!",
        "user: refund",
        "assistant: Let me see.",
        "staff: We are on it.",
        'assistant: [card] {"title": "Größe"}',
        "assistant: Refunded.",
        "user: one",
    ]
    assert list(map(lines, seen)) == [earlier, [*earlier, "assistant: echo one", "user: two"]]
    assert seen[0][3] == mekik.Said("staff", "We are on it.", "Amy", files=[])
    assert [said.text for said in seen[1] if said.overtaken] == ["one", "two"]


async def test_history_is_the_same_when_its_node_runs_again_and_has_an_ask_afterwards(make_app):
    seen = []
    async with AsyncChat(make_app(desk(seen))) as chat:
        await chat.say("weather")
        await chat.say("blah")
        await chat.say("Oslo")
    first, _, again, afterwards = map(lines, seen)
    assert first == again == ["user: weather"]
    assert afterwards == [
        "user: weather",
        "assistant: Which city?",
        "user: blah",
        "assistant: Which city?",
        "user: Oslo",
    ]


async def test_a_short_history_finds_a_message_that_was_queued_long_before(make_app):
    seen = []
    app = make_app(desk(seen, limit=2), when_busy="queue")
    async with AsyncChat(app) as chat:
        await chat.say("refund")
        await chat.say("long ago")
        for number in range(12):
            await app.apost(chat.conversation_id, str(number))
        await chat.answer(True)
        await chat.wait()
    assert lines(seen[0]) == ["assistant: Refunded.", "user: long ago"]


@pytest.mark.parametrize("when_busy", ["refuse", "queue"])
async def test_after_a_hand_off_messages_start_no_turn_until_it_is_handed_back(make_app, when_busy):
    seen = []
    app = make_app(desk(seen), when_busy=when_busy)
    async with AsyncChat(app) as chat:
        await chat.say("person")
        turn = await chat.say("anyone there?")
        assert (turn.status, len(turn.pending)) == ("staff", 1)
        await app.ahand_back(chat.conversation_id)
        # The node runs again from its first line, and does not hand off a second time.
        assert (await chat.answer(True)).reply == "echo person"
        assert (await chat.say("thanks")).reply == "echo thanks"
    assert lines(seen[-1]) == [
        "user: person",
        "user: anyone there?",
        "assistant: echo person",
        "user: thanks",
    ]


async def test_a_hand_off_holds_though_its_turn_fails_and_keeps_the_queue_back(make_app):
    app = make_app(desk([]), when_busy="queue")
    async with AsyncChat(app) as chat:
        await chat.say("refund")
        await chat.say("person, then boom")
        await chat.say("queued")
        await chat.answer(True)
        assert (await chat.wait()).status == "error"
        assert (await chat.say("hello?")).status == "staff"
        await app.apost(chat.conversation_id, "Here I am.", author="Amy")
        await app.ahand_back(chat.conversation_id)
        turn = await chat.wait()
    assert [frame["type"] for frame in turn.frames] == ["text", "run", "text", "run"]
    assert turn.reply == "echo queued"
