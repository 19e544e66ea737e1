"""Nodes that die, stop or freeze in the middle of a turn."""

import asyncio
import signal
import subprocess
import sys
from contextlib import AsyncExitStack

import psutil
import pytest

from tests.fleet.cluster import LEASE_SECONDS, Fleet
from tests.servers import ROOT, bot_texts, eventually, of_type, outcome

PATIENCE = 90


async def start(stack, fleet, node, other, script):
    """Start a script on `node`, wait until it is inside its held step, and give a tab on `other`."""
    job, *words = script.split()
    here = await stack.enter_async_context(node.tab())
    there = await stack.enter_async_context(other.tab(again=here))
    await here.start(script)
    steps = 1 + next(index for index, word in enumerate(words) if word.endswith("+hold"))
    await eventually(lambda: len(fleet.calls(job)) >= steps, PATIENCE)
    return here, there


def pids(fleet, job):
    return [call["pid"] for call in fleet.calls(job)]


def stored(fleet, tab, column):
    return fleet.sql(f"SELECT {column} FROM mekik_django_conversation WHERE id = %s", tab.conversation_id)[0][
        0
    ]


async def test_after_sigkill_the_other_node_finishes_each_kind_of_step_as_it_promises(fleet):
    a, b = fleet.nodes("daphne", "daphne")
    scripts = "plain call call+hold call", "atomic pay+hold call", "paid pay call+hold", "doubt once+hold"
    async with AsyncExitStack() as stack:
        tabs = [(await start(stack, fleet, a, b, script))[1] for script in scripts]
        a.kill()
        fleet.release("plain", "atomic", "paid", "doubt")
        replies = [bot_texts(await tab.until_end()) for tab in tabs]
    assert replies == [["plain done"], ["atomic done"], ["paid done"], ["doubt in doubt"]]
    assert fleet.steps("plain") == ["call0", "call1", "call1", "call2"]
    assert pids(fleet, "plain") == [a.process.pid] * 2 + [b.process.pid] * 2
    keys = [call["key"] for call in fleet.calls("plain")]
    assert keys[1] == keys[2]
    assert len(set(keys)) == 3
    assert (fleet.steps("atomic"), fleet.payments("atomic")) == (["pay0", "pay0", "call1"], 1)
    assert (fleet.steps("paid"), fleet.payments("paid")) == (["pay0", "call1", "call1"], 1)
    assert fleet.steps("doubt") == ["once0"]
    for tab in tabs:
        assert tab.frames[1:] == fleet.lines(tab.conversation_id)


async def test_a_node_that_thaws_after_a_takeover_writes_nothing_and_starts_no_step(fleet):
    a, b = fleet.nodes("daphne", "daphne")
    async with AsyncExitStack() as stack:
        tabs = [await start(stack, fleet, a, b, s) for s in ("cold call+hold call", "colder pay+hold call")]
        bystander = await stack.enter_async_context(a.tab())
        a.process.send_signal(signal.SIGSTOP)
        await eventually(lambda: psutil.Process(a.process.pid).status() == psutil.STATUS_STOPPED)
        fleet.release("cold", "colder")
        for _, there in tabs:
            assert outcome(await there.until_end()) == "finished"
        before = [fleet.lines(here.conversation_id) for here, _ in tabs]
        a.process.send_signal(signal.SIGCONT)
        stopped = [f"Stopped a turn of {here.conversation_id}" for here, _ in tabs]
        await eventually(lambda: all(line in a.log.read_text() for line in stopped), PATIENCE)
        assert [fleet.lines(here.conversation_id) for here, _ in tabs] == before
        for (here, _), lines in zip(tabs, before, strict=True):
            assert await here.until_end() == lines[1:]
        assert bot_texts(await bystander.say("thawed call")) == ["thawed done"]
    assert pids(fleet, "cold") == pids(fleet, "colder") == [a.process.pid, b.process.pid, b.process.pid]
    assert fleet.payments("colder") == 1


@pytest.mark.parametrize("word", ["token+freeze", "pay+freeze", "drip+9 token+freeze drip+2"])
@pytest.mark.slow
async def test_a_node_frozen_in_the_middle_of_a_write_does_not_keep_the_conversation(fleet, word):
    a, b = fleet.nodes("daphne", "daphne")
    job = f"frozen_{word.partition('+')[0]}"
    async with a.tab() as here, b.tab(again=here) as there, b.tab() as bystander:
        await here.start(f"{job} call {word} call")
        await eventually(lambda: psutil.Process(a.process.pid).status() == psutil.STATUS_STOPPED, PATIENCE)
        assert bot_texts(await bystander.say("unhindered")) == ["unhindered done"]
        async with asyncio.timeout(12 * LEASE_SECONDS):  # Less than an atomic step may idle before its write.
            assert bot_texts(await there.until_end()) == [f"{job} done"]
        lines = fleet.lines(here.conversation_id)
        a.process.send_signal(signal.SIGCONT)
        assert await here.until_end() == lines[1:]
        await eventually(lambda: "Stopped a turn" in a.log.read_text(), PATIENCE)
    assert fleet.lines(here.conversation_id) == lines
    assert fleet.payments(job) == word.count("pay")


@pytest.fixture(scope="module")
def on_postgres(postgres, tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("failover"), postgres) as fleet:
        yield fleet


@pytest.fixture
def one_fleet(on_postgres):
    """For what does not depend on the kind of database."""
    yield on_postgres
    for node in on_postgres.servers:
        node.kill()


async def test_after_sigterm_to_daphne_the_other_node_finishes_the_turn(one_fleet):
    fleet = one_fleet
    a, b = fleet.nodes("daphne", "daphne")
    async with AsyncExitStack() as stack:
        _, there = await start(stack, fleet, a, b, "term call call+hold")
        await asyncio.to_thread(a.kill, signal.SIGTERM)
        fleet.release("term")
        assert bot_texts(await there.until_end()) == ["term done"]
    assert fleet.steps("term") == ["call0", "call1", "call1"]


async def test_sigterm_to_uvicorn_lets_a_short_turn_finish_and_hands_a_long_one_over(one_fleet):
    fleet = one_fleet
    # No lease runs out within this test, so only a hand-over can move the turn.
    a, b = fleet.nodes("uvicorn", "uvicorn", LEASE_SECONDS=3600, SHUTDOWN_SECONDS=4)
    async with AsyncExitStack() as stack:
        _, short = await start(stack, fleet, a, b, "short call+hold")
        _, long = await start(stack, fleet, a, b, "long pay call+hold")
        a.process.send_signal(signal.SIGTERM)
        await eventually(lambda: "Waiting for application shutdown" in a.log.read_text(), PATIENCE)
        fleet.release("short")
        assert bot_texts(await short.until_end()) == ["short done"]
        await asyncio.to_thread(a.process.wait, PATIENCE)
        fleet.release("long")
        assert bot_texts(await long.until_end()) == ["long done"]
    assert pids(fleet, "short") == [a.process.pid]
    assert (fleet.steps("long"), fleet.payments("long")) == (["pay0", "call1", "call1"], 1)
    assert stored(fleet, long, "attempts") == 0
    assert "error" not in [frame["data"]["status"] for frame in of_type(long.frames, "tool_call")]


def worker(fleet):
    command = [sys.executable, "-m", "django", "mekik_worker"]
    return subprocess.Popen(command, env=fleet.env, cwd=ROOT, stdout=subprocess.DEVNULL)


@pytest.mark.slow
async def test_workers_recover_with_nobody_connected_and_give_up_after_three_attempts(postgres, tmp_path):
    with Fleet(tmp_path, postgres, MEKIK={"LEASE_SECONDS": 1}) as fleet:
        (node,) = fleet.nodes("daphne")
        async with node.tab() as tab:
            await tab.start("poison pay die")
            await asyncio.to_thread(node.process.wait, PATIENCE)
        workers = [worker(fleet) for _ in range(4)]
        try:
            await eventually(lambda: stored(fleet, tab, "state") == "failed", PATIENCE)
            await eventually(lambda: [each.poll() for each in workers].count(-signal.SIGKILL) == 3)
            *_, warning, end = fleet.lines(tab.conversation_id)
            assert "3 attempts" in warning["data"]["text"]
            assert outcome([end]) == "error"
            assert fleet.payments("poison") == 1

            fleet.python(
                "from mekik_django import MekikApp; from tests.fleet.asgi import graph\n"
                f"MekikApp(graph).send({tab.conversation_id!r}, 'fresh call')"
            )
            await eventually(lambda: stored(fleet, tab, "state") == "idle", PATIENCE)
            (survivor,) = (each for each in workers if each.poll() is None)
            assert pids(fleet, "fresh") == [survivor.pid]
            survivor.terminate()
            assert survivor.wait(PATIENCE) == 0
        finally:
            for each in workers:
                each.kill()
                each.wait()
