"""Runs after the delivery and failover tests, so that its sockets have done their idling by then."""

import json
import time
from types import SimpleNamespace

IDLE_SECONDS = 30


async def test_a_socket_that_was_idle_for_30_seconds_gets_the_next_turn(pair):
    time.sleep(max(0, pair.idle_since + IDLE_SECONDS - time.monotonic()))
    welcome = json.loads(pair.welcome)["data"]
    idler = SimpleNamespace(user_id=welcome["userId"], conversation_id=welcome["conversationId"])
    async with pair.b.tab(again=idler) as there:
        await there.say("awake")
    lines = pair.fleet.lines(idler.conversation_id)
    assert lines[-2]["data"]["text"] == "awake done"
    assert [json.loads(pair.idle.recv(60)) for _ in lines] == lines
