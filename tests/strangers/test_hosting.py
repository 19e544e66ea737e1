"""What Django and Channels users do around a consumer."""

import asyncio
import copy
import json
import subprocess
import sys
from dataclasses import dataclass

import pytest
from channels.layers import get_channel_layer
from channels.testing import WebsocketCommunicator

from mekik_django import MekikApp, mekik, signals
from mekik_django.auth import Identity
from mekik_django.consumers import MekikConsumer
from mekik_django.stores import InMemoryStorage
from mekik_django.testing import AsyncChat
from tests.engine.test_turns import echo
from tests.servers import ROOT

FORK = """
import asyncio, os, django
django.setup()
from mekik_django.app import environment

def use_the_pool():
    asyncio.run(asyncio.wait_for(environment.run_sync(int), 20))

use_the_pool()
if child := os.fork():
    raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
use_the_pool()
"""


async def test_an_app_may_be_subclassed_and_copied(make_app):
    @dataclass(init=False)  # This makes it unhashable.
    class Shop(MekikApp):
        pass

    app = copy.copy(Shop(make_app(echo).graph, storage=InMemoryStorage()))
    async with AsyncChat(app) as chat:
        await app.apost(chat.conversation_id, "Hello")
        assert (await chat.receive())["data"] == {"text": "Hello"}
    with pytest.raises(TypeError, match=r"MekikApp\(\) got an unexpected keyword argument 'greetings'"):
        MekikApp(app.graph, greetings="Hello")


async def test_what_a_client_sent_before_it_left_is_handled(make_app):
    ran, incoming = asyncio.Event(), asyncio.Queue()

    async def work(state, ctx):
        ran.set()

    async def send(message):
        if message["type"] != "websocket.accept":
            raise OSError("the client has left")

    incoming.put_nowait({"type": "websocket.connect"})
    for frame in {"type": "hello"}, {"type": "text", "data": {"text": "bye"}}:
        incoming.put_nowait({"type": "websocket.receive", "text": json.dumps(frame)})
    incoming.put_nowait({"type": "websocket.disconnect", "code": 1000})
    await MekikConsumer(app=make_app(work, storage=InMemoryStorage()))(
        {"type": "websocket"}, incoming.get, send
    )
    assert await asyncio.wait_for(ran.wait(), 10)


@pytest.mark.django_db(transaction=True)
async def test_a_subclass_may_join_groups(make_app, settings):
    settings.CHANNEL_LAYERS = {"default": {"BACKEND": "channels.layers.InMemoryChannelLayer"}}

    class Announcing(MekikConsumer):
        groups = ["everyone"]

        async def announce(self, message):
            await self.send(message["text"])

    socket = WebsocketCommunicator(Announcing.as_asgi(app=make_app(echo)), "/")
    await socket.connect(10)
    await get_channel_layer().group_send("everyone", {"type": "announce", "text": "closing soon"})
    assert await socket.receive_from(10) == "closing soon"
    await socket.disconnect(timeout=10)
    assert get_channel_layer().groups == {}


async def test_a_callbacks_errors_leave_the_socket_open(make_app):
    def on_event(event):
        if event.event_type == "buy":
            raise mekik.UserError("Out of stock")
        app.post("conv-other", "hi")

    app = make_app(echo, on_genui_event=on_event, storage=InMemoryStorage())
    async with AsyncChat(app) as chat:
        for event_type in "post", "buy":
            await chat.send_frame({"type": "genui_event", "streamId": "s", "eventType": event_type})
        assert (await chat.wait()).status == "not_found"
        assert (await chat.receive())["data"] == {"code": "internal", "message": "Out of stock"}
        assert (await chat.say("on")).reply == "echo on"


async def test_surveys_do_not_queue_behind_their_receiver(make_app):
    ratings = []

    def receive(rating, **kwargs):
        ratings.append(rating)

    signals.survey_received.connect(receive)
    async with AsyncChat(make_app(echo, storage=InMemoryStorage())) as chat:
        for rating in range(50):
            await chat.send_frame({"type": "survey", "rating": rating})
        await chat.send_frame({"type": "nonsense"})
        await chat.receive()
        assert ratings == list(range(50))


@pytest.mark.django_db(transaction=True)
async def test_a_token_librarys_stand_in_is_a_verified_id(make_app):
    class TokenUser:
        pk = 404

        def __getattr__(self, claim):
            return None

    app = make_app(echo, authenticator=lambda credential: Identity("404", user=TokenUser()))
    async with AsyncChat(app) as chat:
        assert (chat.user_id, (await chat.say("hi")).reply) == ("404", "echo hi")


def test_the_pool_works_after_a_fork():
    done = subprocess.run([sys.executable, "-c", FORK], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
