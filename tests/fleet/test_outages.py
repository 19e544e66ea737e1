"""Trouble with the database, and the ways to connect to one."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from tests.fleet.cluster import LEASE_SECONDS, Fleet
from tests.servers import bot_texts, eventually, outcome, streamed

PATIENCE = 90


async def test_turns_and_sockets_go_on_after_the_database_restarts(fleet):
    a, b = fleet.nodes("daphne", "uvicorn")
    async with a.tab() as here, b.tab(again=here) as there, a.tab() as payer, b.tab() as idle:
        await idle.say("before")
        await here.start("restart call call+hold drip+20")
        await payer.start("cut pay+hold")
        await eventually(lambda: len(fleet.calls("restart")) == 2 and fleet.calls("cut"), PATIENCE)
        fleet.server.kill()
        try:
            assert outcome(await idle.say("refused")) == "internal"
            fleet.release("restart", "cut")
            await eventually(lambda: "Cannot poll the database" in b.log.read_text(), PATIENCE)
        finally:
            await asyncio.to_thread(fleet.server.start)
        assert bot_texts(await idle.say("after")) == ["after done"]
        assert bot_texts(await here.until_end()) == ["restart done"]
        assert await there.until_end() == fleet.lines(here.conversation_id)
        assert bot_texts(await payer.until_end()) == ["cut done"]
    assert fleet.steps("restart").count("call0") == 1
    assert (fleet.steps("cut"), fleet.payments("cut")) == (["pay0", "pay0"], 1)


async def test_a_commit_that_gets_no_answer_counts_once(fleet):
    (node,) = fleet.nodes("daphne")
    async with node.tab() as talker, node.tab() as payer:
        frames = await talker.say("word token+unanswered call")
        assert (streamed(frames), bot_texts(frames)) == ("word unanswered ", ["word done"])
        frames = await talker.say("stream drip+9 token+unanswered drip+2")
        assert streamed(frames) == "0 1 2 3 4 5 6 7 8 stream unanswered 0 1 "
        assert bot_texts(await payer.say("money pay+unanswered call")) == ["money done"]
    assert {path.name for path in fleet.folder.glob("*.unanswered")} == {
        "word.unanswered",
        "stream.unanswered",
        "money.unanswered",
    }
    assert (fleet.steps("money"), fleet.payments("money")) == (["pay0", "call1"], 1)


@pytest.mark.slow
async def test_tools_that_outlast_the_lease_and_empty_the_pool_run_once_on_another_alias(postgres, tmp_path):
    """The alias `default` is not configured at all, so any use of it fails."""
    options = {
        "alias": "elsewhere",
        "entry": {"OPTIONS": {"pool": {"min_size": 1, "max_size": 3, "timeout": PATIENCE}}},
        "DATABASE_ROUTERS": ["tests.fleet.routers.EverythingElsewhere"],
    }
    jobs = [f"slow{number}" for number in range(5)]
    with Fleet(tmp_path, postgres, **options) as fleet:
        a, b = fleet.nodes("uvicorn", "uvicorn")
        async with AsyncExitStack() as stack:
            tabs = [await stack.enter_async_context(a.tab()) for _ in jobs]
            for tab, job in zip(tabs, jobs, strict=True):
                await tab.start(f"{job} pay+hold ask")
            await eventually(lambda: len(fleet.calls()) == 3, PATIENCE)
            async with a.tab() as bystander:
                assert bot_texts(await bystander.say("unhindered")) == ["unhindered done"]
            await asyncio.sleep(LEASE_SECONDS * 1.5)
            fleet.release(*jobs)
            for tab, job in zip(tabs, jobs, strict=True):
                *_, pause, _ = await tab.until_end()
                assert bot_texts(await tab.answer({pause["id"]: "yes"})) == [f"{job} done"]
        assert [(fleet.steps(job), fleet.payments(job)) for job in jobs] == [(["pay0"], 1)] * 5
        assert b.process.pid not in [call["pid"] for call in fleet.calls()]


async def test_forty_busy_conversations_share_a_bounded_number_of_connections(postgres, tmp_path):
    with Fleet(tmp_path, postgres, MEKIK={"THREADS": 3, "LEASE_SECONDS": 15}) as fleet:
        (node,) = fleet.nodes("daphne")
        count = "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = %s"

        async def talk(number):
            async with node.tab() as tab:
                return bot_texts(await tab.say(f"many{number} call pay drip+5"))

        talks = asyncio.gather(*map(talk, range(40)))
        counts = []
        while not talks.done():
            counts.append((await asyncio.to_thread(postgres.sql, None, count, fleet.entry["NAME"]))[0][0])
        assert await talks == [[f"many{number} done"] for number in range(40)]
        # A writer, three readers and THREADS. A thread's closed connection may linger beside its next.
        assert 0 < max(counts) <= 1 + 3 + 3 * 2
