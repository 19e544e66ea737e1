"""When the writes that nobody waits for go out, on a clock that the test moves."""

import asyncio
from functools import partial

import pytest

from mekik_django import MekikApp
from mekik_django.engine.worker.serving import stop_workers
from mekik_django.engine.writing.batching import Pacer
from mekik_django.ilmek import START, Graph, channel
from mekik_django.stores import InMemoryStorage
from mekik_django.testing import AsyncChat
from tests.bench.agent import graph
from tests.servers import streamed


class Loop:
    now = 100.0

    def time(self):
        return self.now

    def call_at(self, when, callback):
        self.timer = when, callback

    def round_of(self, pacer, streams):
        """How long a write of each of so many streams waits."""
        began, written = self.now, []
        for number in range(streams):
            pacer.soon(f"conv-{number}", partial(written.append, number))
        when, callback = self.timer
        self.now = max(self.now, when)
        callback()
        assert written == list(range(streams))
        return self.now - began


@pytest.mark.parametrize(("streams", "gap"), [(1, 0), (2, 0.001), (11, 0.01), (500, 0.04)])
def test_the_gap_grows_with_the_streams_up_to_a_limit(streams, gap):
    pacer = Pacer(loop := Loop())
    assert [loop.round_of(pacer, streams) for _ in range(40)] == pytest.approx([0] + [gap] * 39)


def test_the_first_frame_after_a_quiet_spell_goes_at_once():
    pacer = Pacer(loop := Loop())
    loop.round_of(pacer, 500)
    loop.now += 0.05
    assert loop.round_of(pacer, 500) == 0


def test_a_stream_that_is_left_alone_loses_its_gap():
    pacer = Pacer(loop := Loop())
    loop.round_of(pacer, 500)
    loop.now += 2
    assert [loop.round_of(pacer, 1) for _ in range(3)] == [0, 0, 0]


async def test_steps_and_the_end_of_a_turn_wait_for_no_round(monkeypatch):
    monkeypatch.setattr(Pacer, "soon", lambda *arguments: None)
    async with AsyncChat(MekikApp(graph, storage=InMemoryStorage())) as chat:
        assert (await chat.say("steps 3")).status == "finished"
        assert streamed((await chat.say("stream 3 1")).frames) == "0 1 2 "
    await stop_workers(grace=0)


async def test_a_frame_that_cannot_be_encoded_fails_only_its_own_turn():
    async def act(state, ctx):
        id = object() if state["input"] == "bad" else 1
        ctx.emit({"$mekik": "genui", "chunk": {"type": "text", "content": "hi", "id": id}})
        await asyncio.sleep(0.01)

    emitting = Graph("emit").channel("input", channel.last_write("")).node("act", act).edge(START, "act")
    app = MekikApp(emitting.compile(), storage=InMemoryStorage())
    async with AsyncChat(app) as one, AsyncChat(app) as other:
        bad, good = await asyncio.gather(one.say("bad"), other.say("good"))
    await stop_workers(grace=0)
    assert (bad.status, good.status, streamed(good.frames)) == ("error", "finished", "hi")
