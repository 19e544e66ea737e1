"""The extensions `conversations` and `heartbeat`."""

import asyncio
import time

import pytest
from django.contrib.auth.models import User

from mekik_django import MekikApp, consumers, mekik
from mekik_django.auth import Identity
from mekik_django.engine.rules import listing
from mekik_django.engine.worker.serving import stop_workers
from mekik_django.testing import AsyncChat
from tests.engine.conftest import ilmek_graph

pytestmark = pytest.mark.django_db(transaction=True)


async def desk(state, ctx):
    match state["input"]:
        case "customer":
            await mekik.decide(ctx, "Sure?")
        case "manager":
            await mekik.decide(ctx, "Refund?", permission="shop.approve_refund")
        case "event":
            await mekik.wait_for(ctx, "paid")
        case "person":
            await mekik.hand_off(ctx)
    return {"reply": "Done."}


@pytest.fixture
async def make_app(storage):
    yield lambda name="desk", **options: MekikApp(
        ilmek_graph(name, [desk]), storage=storage, greeting="Hello!", **options
    )
    await stop_workers(grace=0)


@pytest.fixture
def ada():
    return User.objects.create_user("ada")


@pytest.fixture
def bob():
    return User.objects.create_user("bob")


def tab(app, user=None, token=None, **hello):
    extensions = ["receipts", "conversations", "heartbeat"]
    return AsyncChat(app, user=user, token=token, hello={"extensions": extensions, **hello})


async def begin(app, text, **who):
    async with tab(app, **who) as chat:
        await chat.say(text)
    # The list is ordered by the millisecond.
    await asyncio.sleep(0.002)
    return chat.conversation_id


async def listed(chat, ids=None):
    await chat.send_frame({"type": "list_conversations", "ids": ids})
    while (frame := await chat.receive())["type"] != "conversation_list":
        assert frame["type"] != "error"
    return frame["data"]["conversations"]


async def titles(app, ids=None, **who):
    async with tab(app, **who) as chat:
        return [entry["title"] for entry in await listed(chat, ids)]


@pytest.mark.every_database
async def test_a_user_sees_their_own_conversations_and_for_whom_each_waits(make_app, ada, bob):
    app = make_app()
    began = time.time() * 1000 - 1000
    ids = [await begin(app, text, user=ada) for text in ("hi", "customer", "manager", "event", "person")]
    await begin(app, "Bob's", user=bob)
    await begin(make_app("another"), "elsewhere", user=ada)
    async with tab(app, ada) as empty:
        assert empty.frames[0]["data"]["anonymous"] is False
        entries = await listed(empty)
    assert [entry["id"] for entry in entries] == ids[::-1]
    assert [(entry["title"], entry["waiting"]) for entry in entries] == [
        ("person", "staff"),
        ("event", "event"),
        ("manager", "staff"),
        ("customer", "customer"),
        ("hi", None),
    ]
    assert all(began < entry["updatedAt"] <= time.time() * 1000 for entry in entries)
    assert await titles(app, ids, userId=str(ada.pk)) == []


async def test_an_anonymous_id_lists_only_the_conversations_that_come_with_it(make_app):
    app = make_app()
    first, second = [await begin(app, text, userId="1") for text in ("first", "second")]
    foreign = await begin(app, "foreign", userId="2")
    async with tab(app, userId="1") as chat:
        assert chat.frames[0]["data"]["anonymous"] is True
        assert await listed(chat) == await listed(chat, "all") == await listed(chat, []) == []
    assert await titles(app, [first, foreign, 5, "\0", None], userId="1") == ["first"]
    assert await titles(app, [first, second], userId="1") == ["second", "first"]


@pytest.mark.every_database
async def test_a_token_lists_only_within_its_tenant(make_app):
    app = make_app(authenticator=lambda credential: Identity("ada", tenant=credential.token))
    await begin(app, "at Acme", token="acme")
    await begin(app, "at another", token="ACME")
    assert await titles(app, token="acme") == ["at Acme"]


async def test_a_conversation_is_unread_until_a_client_reports_its_last_frame(make_app, ada):
    app = make_app()
    id = await app.astart(ada)
    assert await titles(app, user=ada) == []
    await app.apost(id, "Your parcel is late.")
    async with tab(app, ada, conversationId=id) as chat:
        [before] = await listed(chat)
        assert (before["title"], before["unread"]) == ("", True)
        for seq in 10**30, 0, "nonsense":
            await chat.send_frame({"type": "read", "seq": seq})
            assert await listed(chat) == [{**before, "unread": False}]
        await app.apost(id, "It has arrived.")
        assert (await listed(chat))[0]["unread"]


async def test_newer_conversations_do_not_crowd_out_one_that_waits(make_app, ada, monkeypatch):
    monkeypatch.setattr(listing, "MAX_LISTED", 2)
    app = make_app()
    for text in "manager", "older", "newer":
        await begin(app, text, user=ada)
    assert await titles(app, user=ada) == ["newer", "manager"]


async def test_a_login_that_has_ended_lists_nothing(make_app, settings):
    settings.MEKIK = {"RECHECK_TOKENS": True}
    valid = {"ada"}
    app = make_app(authenticator=lambda given: Identity("ada") if given.token in valid else None)
    async with tab(app, token="ada") as chat:
        valid.clear()
        await chat.send_frame({"type": "list_conversations"})
        assert (await chat.wait()).status == "unauthorized"


async def test_a_client_that_did_not_ask_gets_no_new_frame(make_app):
    async with AsyncChat(make_app()) as chat:
        for type in "ping", "list_conversations":
            await chat.send_frame({"type": type})
        await chat.say("hi")
    assert {frame["type"] for frame in chat.frames} == {"welcome", "text", "run"}
    assert "anonymous" not in chat.frames[0]["data"]


async def test_a_socket_answers_a_ping_and_shows_life_while_a_callback_holds_it_up(make_app, monkeypatch):
    release = asyncio.Event()

    async def slow(event):
        await release.wait()

    async with tab(make_app(on_genui_event=slow)) as chat:
        await chat.send_frame({"type": "ping"})
        assert await chat.receive() == {"type": "pong"}
        monkeypatch.setattr(consumers, "BUSY_PONG_SECONDS", 0.01)
        await chat.send_frame({"type": "genui_event", "streamId": "s", "eventType": "click"})
        assert [await chat.receive(), await chat.receive()] == [{"type": "pong"}] * 2
        release.set()
