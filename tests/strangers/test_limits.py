import asyncio
import json
from contextlib import suppress

import pytest

from mekik_django import mekik
from mekik_django.access import limits
from mekik_django.auth import Identity
from mekik_django.consumers import MekikConsumer
from mekik_django.engine.rules.records import Owner
from mekik_django.protocol.errors import RateLimited
from mekik_django.protocol.oversize import fit
from mekik_django.stores import InMemoryStorage
from mekik_django.testing import AsyncChat
from tests.engine.test_turns import again, echo
from tests.internals import worker_of
from tests.servers import of_type, streamed


@pytest.fixture(autouse=True)
def _a_fresh_minute(monkeypatch):
    monkeypatch.setattr(limits, "_minute", limits.Window(3600))


@pytest.fixture
def app(make_app):
    return make_app(echo, storage=InMemoryStorage())


async def stored_texts(chat):
    async with again(chat) as replay:
        return [frame["data"]["text"] for frame in of_type(replay.frames, "text")]


async def test_a_frame_that_is_too_large_or_deep_is_refused_and_not_stored(app, settings):
    settings.MEKIK = {"MAX_FRAME_BYTES": 200, "MAX_DEPTH": 3}
    async with AsyncChat(app) as chat:
        large, deep = await chat.say("x" * 200), await chat.say("x", meta={"a": {"b": {"c": 1}}})
        assert "larger than 200 bytes" in large.frames[0]["data"]["message"]
        assert "deeper than 3 levels" in deep.frames[0]["data"]["message"]
        await chat.say("fits")
        assert await stored_texts(chat) == ["fits", "echo fits"]


async def test_a_flood_of_frames_closes_the_socket(app, settings):
    settings.MEKIK = {"FRAMES_PER_SECOND": 5}
    async with AsyncChat(app) as chat:
        for _ in range(50):
            await chat.send_frame({"type": "hello"})
        assert (await chat.wait()).status == "rate_limited"
        with pytest.raises(ConnectionResetError, match="4429"):
            await chat.receive()


async def test_turns_are_counted_by_address_since_asserted_ids_are_free(app, settings):
    settings.MEKIK = {"TURNS_PER_MINUTE": 2}
    async with AsyncChat(app) as one, AsyncChat(app) as two:
        statuses = [(await chat.say("hi")).status for chat in (one, two, one, two)]
        assert statuses == ["finished", "finished", "rate_limited", "rate_limited"]
        assert await stored_texts(one) == ["hi", "echo hi"]


async def test_new_conversations_are_counted_by_verified_user(make_app, settings):
    settings.MEKIK = {"CONVERSATIONS_PER_MINUTE": 1}
    app = make_app(echo, storage=InMemoryStorage(), authenticator=lambda given: Identity(given.token))
    async with AsyncChat(app, token="ada") as ada, AsyncChat(app, token="bob"):
        with pytest.raises(ConnectionRefusedError, match="more than 1 new conversations a minute"):
            await AsyncChat(app, token="ada").__aenter__()
        async with AsyncChat(app, token="ada", hello={"conversationId": ada.conversation_id}) as back:
            assert back.conversation_id == ada.conversation_id


@pytest.mark.parametrize(
    ("kind", "meta", "admitted"),
    [
        ("asserted", {"REMOTE_ADDR": "127.0.0.1", "HTTP_X_FORWARDED_FOR": "x"}, None),
        ("asserted", {"REMOTE_ADDR": "10.0.0.2"}, None),
        ("asserted", {"REMOTE_ADDR": "::ffff:10.0.0.2"}, None),
        ("asserted", {"REMOTE_ADDR": ""}, None),
        ("asserted", {"REMOTE_ADDR": "100.0.0.1"}, 12_000),
        ("verified", {"REMOTE_ADDR": "127.0.0.1"}, None),
        ("verified", {"REMOTE_ADDR": "127.0.0.1", "HTTP_X_FORWARDED_FOR": "x"}, 600),
        ("verified", {"REMOTE_ADDR": "10.0.0.2"}, 600),
    ],
)
def test_the_default_rates_spare_a_proxy_and_a_load_test(kind, meta, admitted):
    owner, address = Owner(kind, "ada"), limits.address_of(meta)
    count = 0
    with suppress(RateLimited):
        while count < 13_000:
            limits.admit("turn", owner, address)
            count += 1
    assert count == (admitted or 13_000)


def test_an_ipv6_customer_is_one_address():
    keys = {
        limits.address_of({"headers": [], "client": [ip, 1]}).key for ip in ("2001:db8::1", "2001:db8::2")
    }
    assert keys == {"2001:db8::/64"}


async def test_sockets_per_conversation(app, settings):
    settings.MEKIK = {"SOCKETS_PER_CONVERSATION": 2}
    async with AsyncChat(app) as first:
        async with again(first):
            with pytest.raises(ConnectionRefusedError, match="rate_limited"):
                await again(first).__aenter__()
        async with again(first) as third:
            assert third.conversation_id == first.conversation_id


class RawSocket:
    """A socket whose `send` waits, as uvicorn's does, while the client does not read."""

    def __init__(self, app, *frames):
        self.incoming, self.outgoing = asyncio.Queue(), asyncio.Queue(maxsize=5)
        self.incoming.put_nowait({"type": "websocket.connect"})
        for frame in frames:
            self.incoming.put_nowait({"type": "websocket.receive", "text": json.dumps(frame)})
        consumer = MekikConsumer(app=app)({"type": "websocket"}, self.incoming.get, self.outgoing.put)
        self.task = asyncio.create_task(consumer)

    async def read_to_the_close(self):
        frames = []
        while (message := await self.outgoing.get())["type"] != "websocket.close":
            frames += [json.loads(message["text"])] if "text" in message else []
        self.incoming.put_nowait({"type": "websocket.disconnect", "code": 1006})
        await self.task
        return frames, message["code"]


async def test_a_socket_that_says_nothing_is_closed(app, settings):
    settings.MEKIK = {"FIRST_FRAME_SECONDS": 0.05}
    assert await RawSocket(app).read_to_the_close() == ([], 4408)


async def test_a_stalled_reader_is_closed_slows_nobody_and_recovers_by_replay(make_app, settings):
    settings.MEKIK = {"STALL_SECONDS": 0.1, "JOIN_DELTAS": False}

    async def talk(state, ctx):
        await mekik.stream_text(ctx, [f"{number} " for number in range(500)])

    app = make_app(talk, storage=InMemoryStorage())
    async with AsyncChat(app) as chat:
        stalled = RawSocket(
            app, {"type": "hello", "userId": chat.user_id, "conversationId": chat.conversation_id}
        )
        sockets = worker_of(app).hub.connections[chat.conversation_id]
        while len(sockets) < 2:
            await asyncio.sleep(0.01)
        whole = (await chat.say("go")).reply
        while len(sockets) > 1:
            await asyncio.sleep(0.01)
        seen, code = await stalled.read_to_the_close()
        async with again(chat, watermark=max(frame.get("seq", 0) for frame in seen)) as back:
            assert (code, streamed(seen + back.frames)) == (4408, whole)
    assert 0 < len(streamed(seen)) < len(whole)


async def test_a_node_that_floods_without_waiting_is_stopped(make_app, monkeypatch):
    monkeypatch.setattr("mekik_django.engine.writing.writes.MAX_FRAMES", 100)

    async def flood(state, ctx):
        for _ in range(int(state["input"])):
            mekik.text(ctx, "x")

    async with AsyncChat(make_app(flood, storage=InMemoryStorage())) as chat:
        assert (await chat.say("1000")).status == "error"
        assert (await chat.say("3")).reply == "xxx"


def test_an_oversized_frame_keeps_its_meaning_if_it_can_and_its_place_always():
    frame = {"seq": 7, "type": "text", "id": "m", "data": {"text": "ж" * 400 + "\ud800\x00"}}
    assert json.loads(fit(json.dumps(frame), 1000)) == frame
    trace = {
        "seq": 8,
        "type": "tool_call",
        "data": {"id": "t", "status": "completed", "result": ["x" * 900] * 900},
    }
    sent = fit(json.dumps(trace), 5000)
    assert len(sent.encode()) <= 5000
    assert json.loads(sent) == {**trace, "data": {**trace["data"], "result": ["x" * 39 + "…"] * 39}}
