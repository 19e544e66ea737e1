"""Sockets that say nothing for a while, on nodes that no other file's tests use."""

import json
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from websockets.sync.client import connect

pytestmark = pytest.mark.slow

IDLE_SECONDS = 30


@pytest.fixture(scope="module", autouse=True)
def _open_idle_sockets(pairs):
    """Open one on each pair before the first test, so that they idle together and the wait is paid once."""
    with ExitStack() as stack:
        for pair in pairs.values():
            url = f"ws://127.0.0.1:{pair.a.port}/ws/"
            pair.idle = stack.enter_context(connect(url, proxy=None, ping_interval=None, open_timeout=60))
            pair.idle.send('{"type": "hello"}')
            pair.welcome = pair.idle.recv(60)
            if pair.redis:
                # A socket that sends nothing must also outlive whatever Redis knew of its node.
                pair.redis.restart()
            pair.idle_since = time.monotonic()
        yield


async def test_a_socket_that_was_idle_for_30_seconds_gets_the_next_turn(pair):
    time.sleep(max(0, pair.idle_since + IDLE_SECONDS - time.monotonic()))
    welcome = json.loads(pair.welcome)["data"]
    idler = SimpleNamespace(user_id=welcome["userId"], conversation_id=welcome["conversationId"])
    async with pair.b.tab(again=idler) as there:
        await there.say("awake")
    lines = pair.fleet.lines(idler.conversation_id)
    assert lines[-2]["data"]["text"] == "awake done"
    assert [json.loads(pair.idle.recv(60)) for _ in lines] == lines
