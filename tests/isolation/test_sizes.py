"""Large states, transcripts and results."""

import asyncio
import json
import threading
from contextlib import AsyncExitStack
from functools import partial

import pytest
from langchain_core.tools import tool
from websockets.asyncio.client import connect

from mekik_django import MekikApp, mekik
from mekik_django.doors import sockets
from mekik_django.engine.rules import reading
from mekik_django.stores import transcript
from mekik_django.testing import AsyncChat
from tests.agents.support import node_app
from tests.engine.conftest import ilmek_graph, langgraph_graph
from tests.engine.test_turns import again
from tests.isolation.support import megabytes, reply
from tests.servers import of_type

pytestmark = pytest.mark.usefixtures("stopped_workers")


async def test_finished_turns_do_not_keep_their_state_in_memory(site):
    (node,) = site.nodes("uvicorn", LEASE_SECONDS=15)
    async with node.tab() as other, node.tab() as tab:
        # asyncio drops cancelled timers early only if no live one is due before them.
        await other.start("hold memory")
        await tab.say("grow 5000000")
        for _ in range(3):
            await tab.say("hello")
        before = megabytes(node)
        for _ in range(30):
            await tab.say("hello")
        assert megabytes(node) - before < 60


async def test_readers_that_stall_in_a_replay_hold_a_bounded_page_each(site):
    (node,) = site.nodes("uvicorn", LEASE_SECONDS=15)
    async with node.tab() as tab:
        pass
    site.sql(
        "INSERT INTO mekik_django_framebatch (conversation_id, revision, last_seq, lines)"
        " SELECT %s, n, n, format(%s::text, n) FROM generate_series(1, 100) n",
        tab.conversation_id,
        '{"seq":%s,"type":"text","data":{"text":"' + "x" * 890_000 + '"}}',
    )
    site.sql(
        "UPDATE mekik_django_conversation SET last_seq = 100, revision = 100 WHERE id = %s",
        tab.conversation_id,
    )
    hello = {"type": "hello", "userId": tab.user_id, "conversationId": tab.conversation_id}
    before, url = megabytes(node), f"ws://127.0.0.1:{node.port}/ws/"
    async with AsyncExitStack() as stack:
        for _ in range(10):
            stalled = await connect(url, max_size=None, max_queue=1, compression=None, proxy=None)
            stack.callback(stalled.transport.abort)
            await stalled.send(json.dumps(hello))
            assert [json.loads(await stalled.recv())["type"] for _ in range(2)] == ["welcome", "text"]
        assert await reply(node, "hello") == ["hello done"]
        assert megabytes(node) - before < 150
    async with node.tab(again=tab) as reader:
        await reader.until_seq(100)
        assert [frame["seq"] for frame in reader.stored] == list(range(1, 101))


@pytest.mark.django_db(transaction=True)
async def test_a_huge_result_is_cut_once_and_off_the_loop(monkeypatch):
    cuts, fit = [], sockets.fit
    monkeypatch.setattr(sockets, "fit", lambda *args: cuts.append(threading.current_thread()) or fit(*args))

    async def report(state, ctx):
        await mekik.tool(ctx, "report", {}, lambda: [f"row {number:>44}" for number in range(100_000)])

    async def reload():
        async with again(chat) as tab:
            return of_type(tab.frames, "tool_call")[-1]

    async with AsyncChat(MekikApp(ilmek_graph("desk", [report])), timeout=60) as chat:
        live = of_type((await chat.say("go")).frames, "tool_call")[-1]
        assert await asyncio.gather(reload(), reload(), reload()) == [live] * 3
    assert 0 < len(live["data"]["result"]) < 100_000
    assert len(cuts) == 1 and cuts[0] is not threading.current_thread()


async def fan_out(state, ctx):
    async def fetch():
        return "x" * 40_000

    await asyncio.gather(*(mekik.tool(ctx, "fetch", {"page": page}, fetch) for page in range(1000)))


async def fan_out_with_large_arguments(state, ctx):
    async def store(page):
        async def echo():
            return page

        assert await mekik.tool(ctx, "store", {"text": "x" * 40_000}, echo) == page

    await asyncio.gather(*map(store, range(1000)))
    await mekik.approve(ctx, "Again?")


async def fan_out_in_langchain(state, ctx):
    all_began = asyncio.Barrier(1000)

    @tool
    async def fetch(page: int) -> str:
        """Get a page."""
        await all_began.wait()
        return "x" * 40_000

    await asyncio.gather(*(fetch.ainvoke({"page": page}) for page in range(1000)))


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("build", "node"),
    [
        (ilmek_graph, fan_out),
        (ilmek_graph, fan_out_with_large_arguments),
        pytest.param(langgraph_graph, fan_out_in_langchain, marks=pytest.mark.slow),
    ],
)
async def test_a_wide_fan_out_of_large_tool_calls_waits_for_the_writer(build, node):
    async with AsyncChat(MekikApp(build("desk", [node])), timeout=120) as chat:
        turn = await chat.say("go")
        if turn.pending:  # On the replay too, each call must get its own result.
            turn = await chat.answer("yes")
    assert (turn.status, [call["status"] for call in turn.tool_calls]) == ("finished", ["completed"] * 1000)


@pytest.mark.django_db(transaction=True)
async def test_history_reads_back_through_many_pages(monkeypatch):
    monkeypatch.setattr(reading, "PAGE_CHARACTERS", 1)
    monkeypatch.setattr(transcript, "PAGE_CHARACTERS", 1)

    async def node(state, ctx):
        for number in range(70 if state["input"] == "work" else 0):
            await mekik.tool(ctx, "count", {}, partial(int, number))
        return {"reply": " ".join(said.text for said in await mekik.history(ctx))}

    async with AsyncChat(node_app(node, orm=True), timeout=60) as chat:
        await chat.say("work")
        assert (await chat.say("more")).reply == "work work more"
