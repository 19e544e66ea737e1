"""Which pause a component's event answers, and what its client is told."""

from mekik_django import mekik
from mekik_django.testing import AsyncChat
from tests.servers import of_type


def stream_of(turn):
    return of_type(turn.frames, "genui")[-1]["streamId"]


async def tap(chat, stream, payload, **fields):
    event = {"streamId": stream, "eventType": "rate", "component": "card", "payload": payload, "id": "e"}
    await chat.send_frame({"type": "genui_event", **event, **fields})
    return await chat.wait()


def accepted(frames):
    chunks = [frame["chunk"] for frame in of_type(frames, "genui")]
    return [chunk["payload"]["keep"] for chunk in chunks if chunk.get("name") == "mekik:accepted"]


async def rate(state, ctx):
    mekik.ui(ctx, "card", {})
    return {"reply": f"rated {await mekik.on_event(ctx, 'rate')}"}


async def test_the_card_of_an_earlier_request_does_not_answer_for_the_new_one(make_app):
    async with AsyncChat(make_app(rate)) as chat:
        withdrawn = stream_of(await chat.say("one"))
        await chat.withdraw()
        answered = stream_of(await chat.say("two"))
        assert (await tap(chat, answered, 2)).reply == "rated 2"
        new = stream_of(await chat.say("three"))
        for old in withdrawn, answered:
            [refusal] = (await tap(chat, old, 1)).frames
            assert (refusal["data"]["code"], refusal["data"]["eventId"]) == ("not_interrupted", "e")
        # A client that gives no id is told nothing, as in mekik/1.
        await chat.send_frame(
            {"type": "genui_event", "streamId": answered, "eventType": "rate", "payload": 1}
        )
        assert (await tap(chat, new, 5)).reply == "rated 5"


async def test_in_one_request_a_rated_card_does_not_answer_for_the_next(make_app):
    async def both(state, ctx):
        ratings = []
        for parcel in "ab":
            mekik.ui(ctx, "card", {"parcel": parcel})
            ratings.append(await mekik.on_event(ctx, "rate"))
        return {"reply": str(ratings)}

    async with AsyncChat(make_app(both)) as chat:
        first = stream_of(await chat.say("go"))
        second = stream_of(await tap(chat, first, 1))
        assert (await tap(chat, first, 1)).status == "not_interrupted"
        assert (await tap(chat, second, 5)).reply == "[1, 5]"


async def test_one_card_may_answer_again_and_again_and_in_a_later_request(make_app):
    async def counter(state, ctx):
        if state["input"] == "show":
            mekik.mount(ctx, "card", {})
        first = await mekik.on_event(ctx, "rate")
        if state["input"] == "show":
            mekik.ui(ctx, "total", {"sum": first})
        return {"reply": str(first + await mekik.on_event(ctx, "rate"))}

    async with AsyncChat(make_app(counter)) as chat:
        card = stream_of(await chat.say("show"))
        await tap(chat, card, 1)
        assert (await tap(chat, card, 2)).reply == "3"
        await chat.say("use the card above")
        await tap(chat, card, 3)
        assert (await tap(chat, card, 4)).reply == "7"


async def test_an_event_that_names_no_component_goes_by_those_of_its_stream(make_app):
    async def shop(state, ctx):
        mekik.mount(ctx, "card", {})
        first = await mekik.on_event(ctx, "rate")
        mekik.ui(ctx, "total", {"sum": first})
        second = await mekik.on_event(ctx, "rate")
        mekik.ui(ctx, "card", {"parcel": "b"})
        return {"reply": str([first, second, await mekik.on_event(ctx, "rate")])}

    async with AsyncChat(make_app(shop)) as chat:
        card = stream_of(await chat.say("go"))
        await tap(chat, card, 1, component=None)
        turn = await tap(chat, card, 2, component=None)
        assert turn.status == "interrupted"
        assert (await tap(chat, card, 3, component=None)).status == "not_interrupted"
        assert (await tap(chat, stream_of(turn), 4, component=None)).reply == "[1, 2, 4]"


async def test_the_ui_of_a_pause_answers_that_pause_alone(make_app):
    async def left(state, ctx):
        mekik.text(ctx, f"left {await mekik.on_event(ctx, 'rate', ui={'component': 'card'}, payload='left')}")

    async def right(state, ctx):
        await mekik.on_event(ctx, "rate", ui={"component": "card"}, payload="right")

    async with AsyncChat(make_app(right, left)) as chat:
        ids = {pause.payload["title"]: pause.id for pause in (await chat.say("go")).pending}
        assert (await tap(chat, ids["left"], 1)).status == "incomplete_resume"
        assert (await tap(chat, ids["right"], 2)).reply == "left 1"
        await chat.say("again")
        assert (await tap(chat, ids["left"], 3)).status == "not_interrupted"


async def test_what_is_kept_is_stored_only_if_the_event_is_accepted(make_app):
    def on_event(event):
        if event.payload == "refuse":
            raise mekik.UserError("No.")
        return {"input": "go"} if event.payload == "start" else None

    async with AsyncChat(make_app(rate, on_genui_event=on_event)) as chat:
        refused = await tap(chat, "s", "refuse", keep=1)
        assert refused.frames[0]["data"] == {"code": "internal", "message": "No.", "eventId": "e"}
        await chat.send_frame(
            {"type": "genui_event", "streamId": "s", "eventType": "a", "id": "q", "keep": 2}
        )
        card = stream_of(await tap(chat, "s", "start", keep=3))
        assert (await tap(chat, "s", "start", keep=4, scope="graph")).status == "interrupted"
        assert (await tap(chat, card, 5, keep=5)).reply == "rated 5"
        assert (await tap(chat, "s", "start")).status == "interrupted"
    assert accepted(chat.frames) == [2, 3, 5]
