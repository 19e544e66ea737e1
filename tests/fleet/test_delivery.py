"""Two live nodes, on each channel layer and on none."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from django.utils.module_loading import import_string
from redis import Redis

from mekik_django.backplane import GROUP
from tests.servers import bot_texts, eventually, of_type, outcome, streamed


def numbers(count):
    return "".join(f"{number} " for number in range(count))


def is_token(frame):
    return frame["type"] == "genui"


@asynccontextmanager
async def layer_of(pair):
    settings = pair.fleet.settings["CHANNEL_LAYERS"]["default"]
    layer = import_string(settings["BACKEND"])(**settings["CONFIG"])
    try:
        yield layer
    finally:
        await getattr(layer, "close_pools", layer.flush)()


async def test_turns_that_alternate_between_nodes_have_gapless_seq(pair):
    async with pair.a.tab() as here, pair.b.tab(again=here) as there:
        for number in range(6):
            typing, watching = (here, there) if number % 2 else (there, here)
            assert bot_texts(await typing.say(f"turn{number} burst+3")) == [f"turn{number} done"]
            assert outcome(await watching.until_end()) == "finished"
    transcript = pair.fleet.transcript(here.conversation_id)
    assert [frame["seq"] for frame in transcript] == list(range(1, len(transcript) + 1))
    typed = [frame for frame in transcript if frame.get("from") == "user"]
    assert here.stored == [frame for frame in transcript if frame not in typed[1::2]]
    assert there.stored == [frame for frame in transcript if frame not in typed[::2]]


async def test_a_burst_of_20000_tokens_arrives_whole_on_the_other_node(pair):
    async with pair.a.tab() as here, pair.b.tab(again=here) as there:
        await here.say("burst burst+20000")
        frames = await there.until_end()
    assert streamed(frames) == numbers(20_000)
    assert len(frames) > 20_000
    assert frames == pair.fleet.lines(here.conversation_id)


async def test_busy_abort_and_a_late_tab_are_right_across_nodes(pair):
    async with pair.a.tab() as here:
        await here.start("stuck drip+100000")
        await here.until(is_token)
        async with pair.b.tab(again=here) as there:
            await there.until(lambda frame: outcome([frame]) == "started")
            assert outcome(await there.say("second")) == "busy"
            await there.send({"type": "abort"})
            assert outcome(await here.until_end()) == outcome(await there.until_end()) == "aborted"
            assert bot_texts(await there.say("third")) == ["third done"]


async def test_a_conversation_is_greeted_once_whichever_node_opens_it(pair):
    async with pair.a.tab("/greeting/") as here, pair.b.tab("/greeting/", again=here) as there:
        await there.say("first")
        await here.until_end()
    assert bot_texts(here.frames) == bot_texts(there.frames) == ["Hello", "first done"]


async def test_racing_approvals_on_both_nodes_pay_once(pair):
    async with AsyncExitStack() as stack:
        first = await stack.enter_async_context(pair.a.tab())
        (pause,) = of_type(await first.say("race ask pay"), "interrupt")
        tabs = [await stack.enter_async_context(node.tab(again=first)) for node in (pair.a, pair.b) * 3]
        await asyncio.gather(*(tab.send({"type": "resume", "answers": {pause["id"]: "yes"}}) for tab in tabs))
        frames = await first.until_end()
        for tab in tabs:
            # A socket's frames are handled in order, so this refusal comes after the approval was.
            await tab.send({"type": "nonsense"})
            await tab.until(lambda frame: outcome([frame]) == "bad_request")
    refusals = [outcome([frame]) for tab in tabs for frame in of_type(tab.frames, "error")]
    assert sum(code in ("busy", "not_interrupted") for code in refusals) == 5
    assert len(of_type(frames, "interrupt_resolved")) == 1
    assert pair.fleet.payments("race") == 1


async def test_a_partial_answer_on_one_node_is_completed_on_the_other(pair):
    async with pair.a.tab("/both/") as here, pair.b.tab("/both/", again=here) as there:
        left, right = of_type(await here.say("both ask"), "interrupt")
        await there.until_end()
        assert outcome(await here.answer({left["id"]: "yes"})) == "incomplete_resume"
        frames = await there.answer({right["id"]: "no"})
    answers = {frame["id"]: frame["data"]["answer"] for frame in of_type(frames, "interrupt_resolved")}
    assert (answers, outcome(frames)) == ({left["id"]: "yes", right["id"]: "no"}, "finished")


async def test_with_redis_killed_in_a_stream_both_tabs_get_everything(redis_pair):
    pair = redis_pair
    async with pair.a.tab() as here, pair.b.tab(again=here) as there:
        await here.start("outage drip+50 call+hold drip+50")
        await there.until(is_token)
        pair.redis.kill()
        try:
            pair.fleet.release("outage")
            seen = [await here.until_end(), await there.until_end()]
            assert [outcome(frames) for frames in seen] == ["finished", "finished"]
            lines = pair.fleet.lines(here.conversation_id)
            assert (here.frames[1:], there.frames[1:]) == (lines[1:], lines)
            assert streamed(lines) == numbers(50) * 2
            assert bot_texts(await there.say("meanwhile")) == ["meanwhile done"]
        finally:
            pair.redis.start()


@pytest.mark.slow
async def test_hints_alone_deliver_and_do_again_after_a_restart_of_redis_or_a_bad_message(redis_pair):
    pair = redis_pair
    (unpolled,) = pair.fleet.nodes("daphne", POLL_SECONDS=3600)

    async def hints_arrive():
        """A hint may be lost, so go on with turns until one is heard of."""
        async with asyncio.timeout(90):
            before = here.stored[-1]["seq"] if here.stored else 0
            heard = asyncio.create_task(there.until_seq(before + 1))
            while not heard.done():
                await here.say("ping")
                await asyncio.wait([heard], timeout=0.3)
            await heard

    async with pair.b.tab() as here, unpolled.tab(again=here) as there:
        await hints_arrive()
        pair.redis.kill()
        await eventually(lambda: "The backplane is down" in unpolled.log.read_text(), 60)
        pair.redis.start()
        await hints_arrive()

        with Redis(port=pair.redis.port, host="127.0.0.1") as redis:
            redis.publish(f"asgi__group__{GROUP}", b"\xc1 is not msgpack")
        lies = [[here.conversation_id, 10**15, True], [here.conversation_id, -1, False], ["nobody", 1, True]]
        async with layer_of(pair) as layer:
            for hints in None, "text", [None, [], [1, 2, 3], [here.conversation_id, "9", True]], lies:
                await layer.group_send(GROUP, {"type": GROUP, "hints": hints})
        await hints_arrive()
    unpolled.kill()
    assert there.stored == pair.fleet.transcript(here.conversation_id)[: len(there.stored)]
    assert "A task of the engine failed" not in unpolled.log.read_text()
