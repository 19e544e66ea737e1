"""Users' code that hangs, and requests that wait."""

import asyncio
import signal
import threading
import uuid
from contextlib import closing

import psutil
import pytest

from mekik_django.engine.logs import about
from mekik_django.integration.pools import Pool
from tests.isolation.support import add_user, client, health, reply, start_and_leave, until_health
from tests.servers import eventually, streamed


async def stops(node):
    """Within `SHUTDOWN_SECONDS` and the 5 that the manual adds, with as much again for a busy machine."""
    node.process.send_signal(signal.SIGTERM)
    await asyncio.to_thread(node.process.wait, 12)


@pytest.mark.slow
async def test_hung_tools_stop_no_login_checkpoint_or_shutdown_and_fail_the_health_check(site, monkeypatch):
    add_user(site, "ada")
    monkeypatch.setitem(site.extra_env, "WITH_LANGGRAPH", "1")
    (node,) = site.nodes("uvicorn", SHUTDOWN_SECONDS=1, LEASE_SECONDS=15)
    assert await health(node) == (200, "ok\n")

    async def an_agent_goes_on():
        async with asyncio.timeout(20), node.tab("/agent/") as tab:
            assert streamed(await tab.say("look around")) == "agent done"

    await start_and_leave(node, "block tools", 64)
    await site.until_begun("block tools", 64)
    assert await reply(node, "hello", "/login/", token="ada") == ["hello done"]
    await an_agent_goes_on()
    await until_health(node, 503)
    assert await health(node) == (503, "unavailable\n")
    assert "The pool 'tools' is full: 64 threads are busy" in node.log.read_text()
    site.release("tools")
    await until_health(node, 200)

    await start_and_leave(node, "block agents", 64, "/agent/")
    await site.until_begun("block agents", 64)
    await an_agent_goes_on()
    await until_health(node, 503)
    await stops(node)
    assert site.sql("SELECT DISTINCT holder FROM mekik_django_conversation WHERE app = 'agent'") == [("",)]


@pytest.mark.parametrize("program", ["uvicorn", pytest.param("daphne", marks=pytest.mark.slow)])
async def test_slow_receivers_hold_up_no_turn_and_no_shutdown(site, monkeypatch, program):
    monkeypatch.setitem(site.extra_env, "WITH_A_QUICK_RECEIVER", "1")
    (node,) = site.nodes(program, SHUTDOWN_SECONDS=1, LEASE_SECONDS=15)
    add_user(site, program)
    before = site.states("ask slowly")
    await start_and_leave(node, "ask slowly", 200)
    await eventually(lambda: site.states("ask slowly") == before + ["paused"] * 200)
    assert await reply(node, "pay beside") == ["pay done"]
    assert await reply(node, f"notify {program}") == ["notify done"]
    await until_health(node, 503)
    assert "The pool 'receivers' is full" in node.log.read_text()
    await stops(node)


async def test_receivers_that_make_calls_whose_receivers_do_too_never_wait_for_each_other(site, monkeypatch):
    monkeypatch.setitem(site.extra_env, "WITH_CALLING_RECEIVERS", "1")
    (node,) = site.nodes("uvicorn", LEASE_SECONDS=15, THREADS=4)
    await start_and_leave(node, "auto together", 20)
    await site.until_begun("hold together", 20)
    site.release("together")
    await site.until_begun("posted", 20)
    await eventually(lambda: site.states("auto together") == ["idle"] * 20)


async def test_hung_callbacks_and_server_calls_stop_no_login_or_checkpoint(site, monkeypatch):
    add_user(site, "busy")
    add_user(site, "free")
    monkeypatch.setitem(site.extra_env, "WITH_LANGGRAPH", "1")
    (node,) = site.nodes("uvicorn", LEASE_SECONDS=15, THREADS=16)
    await start_and_leave(node, "look around", 4, "/budget/")
    await site.until_begun("block budget", 4)
    await start_and_leave(node, "hello", 4, "/context/")
    await site.until_begun("block context", 4)
    with closing(site.server.connect(site.entry["NAME"])) as other, closing(other.cursor()) as cursor:
        cursor.execute("BEGIN")
        cursor.execute("SELECT id FROM auth_user WHERE username = 'busy' FOR UPDATE")
        await start_and_leave(node, "notify busy", 4)
        await site.until_begun("notify busy", 4)
        assert await reply(node, "hello", "/login/", token="free") == ["hello done"]
        async with asyncio.timeout(20), node.tab("/agent/") as tab:
            assert streamed(await tab.say("look around")) == "agent done"
        assert site.states("notify busy") == ["running"] * 4
    await eventually(lambda: site.states("notify busy") == ["idle"] * 4)


@pytest.mark.parametrize("method", ["message/send", "message/stream"])
async def test_a2a_calls_that_wait_hold_no_thread(site, method):
    (node,) = site.nodes("uvicorn", LEASE_SECONDS=15, THREADS=4)
    name = method.replace("/", "-")

    def request():
        parts = [{"kind": "text", "text": f"hold {name}"}]
        message = {"kind": "message", "role": "user", "messageId": uuid.uuid4().hex, "parts": parts}
        return {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}

    async with client(node) as http:
        calls = asyncio.gather(*(http.post("/a2a", json=request()) for _ in range(100)))
        try:
            await site.until_begun(f"hold {name}", 100)
            await eventually(lambda: psutil.Process(node.process.pid).num_threads() < 25, 5)
        finally:
            site.release(name)
            responses = await calls
    assert all('"completed"' in each.text and "hold done" in each.text for each in responses)


def submit(pool, conversation_id, fn, *args):
    with about("desk", conversation_id):
        return pool.submit(fn, *args)


def test_one_conversation_that_holds_every_thread_leaves_the_others_a_spare_one():
    pool, release = Pool("test", 4), threading.Event()
    hung = [submit(pool, "greedy", release.wait, 60) for _ in range(50)]
    assert [submit(pool, f"other {number}", int, number).result(20) for number in range(3)] == [0, 1, 2]
    assert pool.load()[:2] == (4, 46)
    release.set()
    assert all(each.result(20) for each in hung)


def test_conversations_take_turns_in_a_pool():
    pool, release, order = Pool("test", 1), threading.Event(), []
    submit(pool, "first", release.wait, 60)
    calls = [submit(pool, id, order.append, id) for id in "aaabbc"]
    calls.pop(1).cancel()
    release.set()
    for call in calls:
        call.result(20)
    assert "".join(order) == "abcba"
