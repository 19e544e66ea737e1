"""Turns that kill their process, cannot be claimed, or come in their thousands."""

import asyncio
from collections import Counter

import pytest

from tests.isolation.support import reply, start_and_leave
from tests.servers import eventually, outcome


@pytest.mark.slow
async def test_a_turn_that_kills_its_process_fails_alone(site):
    (node,) = site.nodes("uvicorn", LEASE_SECONDS=1)
    await start_and_leave(node, "linger beside", 30)
    await start_and_leave(node, "die beside", 1)
    await site.until_begun("hold beside", 31)
    site.release("beside")
    deaths = 0
    while "running" in (states := site.states("linger beside") + site.states("die beside")):
        await asyncio.sleep(0.05)
        if node.process.poll() is not None:
            deaths += 1
            await asyncio.to_thread(node.start)
    assert (deaths, states) == (4, ["idle"] * 30 + ["failed"])


async def test_claims_that_fail_back_off_and_keep_nothing_else_from_resuming(site):
    (node,) = site.nodes("uvicorn", LEASE_SECONDS=1)
    await start_and_leave(node, "hold broken", 120)
    await start_and_leave(node, "hold sound", 1)
    node.kill()
    broken = "SELECT id FROM mekik_django_conversation WHERE title = 'hold broken'"
    site.sql(f"UPDATE mekik_django_turn SET request = '{{' WHERE conversation_id IN ({broken})")
    site.sql("UPDATE mekik_django_conversation SET due = 1 WHERE title = 'hold broken'")
    site.release("sound")
    node.start()
    await eventually(lambda: site.states("hold sound") == ["idle"])
    first = f"Could not take up {site.sql(broken)[0][0]}; trying again in "
    await eventually(lambda: f"{first}2 s" in node.log.read_text())
    assert node.log.read_text().count(f"{first}1 s") == 1


async def test_a_caller_who_has_many_turns_running_is_refused_until_one_ends(site):
    """The turns count whichever process runs them, and whether or not the caller has stayed."""
    (node,) = site.nodes("uvicorn", TURNS_PER_CALLER=20, TURNS_PER_PROCESS=5, LEASE_SECONDS=15)
    flood = {"headers": {"X-Forwarded-For": "203.0.113.7"}}
    async with node.tab(**flood) as paused:
        *_, pause, _ = await paused.say("ask first")
        firsts = await start_and_leave(node, "hold flood", 60, **flood)
        assert Counter(outcome([first]) for first in firsts) == {"started": 20, "rate_limited": 40}
        assert site.states("hold flood") == ["running"] * 20
        assert outcome(await paused.answer({pause["id"]: "yes"})) == "rate_limited"
        (other,) = await start_and_leave(node, "hello", 1, headers={"X-Forwarded-For": "203.0.113.8"})
        assert outcome([other]) == "started"
        site.release("flood")
        await eventually(lambda: site.states("hold flood") == ["idle"] * 20)
        assert outcome(await paused.answer({pause["id"]: "yes"})) == "finished"


async def test_a_full_process_leaves_turns_stored_for_any_process_with_room(site):
    (full,) = site.nodes("uvicorn", TURNS_PER_PROCESS=5, LEASE_SECONDS=15)
    firsts = await start_and_leave(full, "hold crowd", 12)
    assert {outcome([first]) for first in firsts} == {"started"}
    await site.until_begun("hold crowd", 5)
    (other,) = await asyncio.to_thread(site.nodes, "uvicorn", TURNS_PER_PROCESS=4, LEASE_SECONDS=15)
    await site.until_begun("hold crowd", 9)
    await asyncio.sleep(1)  # Two polls, in which neither may take more.
    assert Counter(site.began("hold crowd")) == {full.process.pid: 5, other.process.pid: 4}
    site.release("crowd")
    await eventually(lambda: site.states("hold crowd") == ["idle"] * 12)
    assert len(site.began("hold crowd")) == 12
    assert await reply(full, "hello") == ["hello done"]
