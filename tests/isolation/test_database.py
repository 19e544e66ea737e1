"""A database that holds a lock, fails over, goes silent or restarts."""

import asyncio
from contextlib import closing

import pytest

from tests.isolation.support import Proxy, add_user, health, reply, until_health
from tests.servers import bot_texts, eventually, outcome

on_each_server = pytest.mark.parametrize(
    "site", ["postgres", pytest.param("mariadb", marks=pytest.mark.slow)], indirect=True
)


def attempts(site, tab):
    return site.sql("SELECT attempts FROM mekik_django_conversation WHERE id = %s", tab.conversation_id)[0][0]


@on_each_server
@pytest.mark.slow
async def test_only_she_whose_user_row_is_locked_waits(site):
    add_user(site, "locked")
    (node,) = site.nodes("uvicorn", LEASE_SECONDS=15)
    async with node.tab("/login/", token="locked") as earlier:
        *_, pause, _ = await earlier.say("ask first")
        with closing(site.server.connect(site.entry["NAME"])) as other, closing(other.cursor()) as cursor:
            cursor.execute("BEGIN")
            cursor.execute("SELECT id FROM auth_user WHERE username = 'locked' FOR UPDATE")
            # A new conversation refers to its owner, and so does her answer.
            opening = asyncio.gather(*(reply(node, "hello", "/login/", token="locked") for _ in range(3)))
            answering = asyncio.ensure_future(earlier.answer({pause["id"]: "yes"}))
            for _ in range(5):
                await asyncio.sleep(0.1)
                assert await asyncio.gather(reply(node, "pay a"), reply(node, "pay b")) == [["pay done"]] * 2
            assert not opening.done() and not answering.done()
            assert await health(node) == (200, "ok\n")
        assert await opening == [["hello done"]] * 3
        assert bot_texts(await answering) == ["ask done"]


async def test_connections_are_replaced_after_the_database_was_read_only(site, monkeypatch):
    monkeypatch.setitem(site.entry, "CONN_MAX_AGE", 600)
    (node,) = site.nodes("daphne", LEASE_SECONDS=15)
    name = site.entry["NAME"]
    async with node.tab() as tab, node.tab() as running:
        await running.start("hold failover")
        await site.until_begun("hold failover", 1)
        # As in a failover: the old connections end, and those made meanwhile reach a server that only reads.
        site.server.sql(None, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        try:
            site.server.sql(
                None, "SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = %s", name
            )
            site.release("failover")
            assert outcome(await tab.say("pay refused")) == "internal"
            assert await health(node) == (503, "unavailable\n")
        finally:
            site.server.sql(None, f"ALTER DATABASE {name} RESET default_transaction_read_only")
        assert bot_texts(await tab.say("pay afterwards")) == ["pay done"]
        assert bot_texts(await running.until_end()) == ["hold done"]
        assert (site.payments("refused"), site.payments("afterwards"), attempts(site, running)) == (0, 1, 0)
    assert await health(node) == (200, "ok\n")
    assert "Replacing the connections" in node.log.read_text()


async def test_a_step_that_writes_to_a_replica_fails_once(site, monkeypatch):
    replica = {**site.entry, "OPTIONS": {"options": "-c default_transaction_read_only=on"}}
    monkeypatch.setitem(site.settings["DATABASES"], "replica", replica)
    (node,) = site.nodes("uvicorn", LEASE_SECONDS=15)
    async with asyncio.timeout(20), node.tab() as tab:
        assert (outcome(await tab.say("replica once")), len(site.began("replica once"))) == ("error", 1)
    assert "Replacing the connections" not in node.log.read_text()


async def test_the_connections_in_djangos_pool_are_replaced_too(site, monkeypatch):
    monkeypatch.setitem(site.entry, "OPTIONS", {"pool": {"min_size": 4}})
    (node,) = site.nodes("uvicorn", LEASE_SECONDS=15)
    assert await reply(node, "count") == ["count done"]
    await asyncio.to_thread(site.server.restart)
    assert await reply(node, "count") == ["count done"]


@on_each_server
async def test_connections_that_go_silent_are_cut_and_replaced(site, monkeypatch):
    async with Proxy(site.server.port) as proxy:
        monkeypatch.setitem(site.entry, "PORT", proxy.port)
        monkeypatch.setitem(site.entry, "CONN_MAX_AGE", 600)
        (node,) = await asyncio.to_thread(site.nodes, "uvicorn", QUERY_SECONDS=2, LEASE_SECONDS=15)
        async with node.tab() as tab:
            await tab.say("pay before")
            proxy.silence()
            async with asyncio.timeout(30):
                assert bot_texts(await tab.say("pay silent")) == ["pay done"]
            assert (site.payments("silent"), attempts(site, tab)) == (1, 0)
            assert "did not answer in QUERY_SECONDS" in node.log.read_text()

            proxy.last_words = b""  # Now to new connections too.
            proxy.silence()
            assert await health(node) == (503, "unavailable\n")
            proxy.last_words = None
            await until_health(node, 200)


@pytest.mark.parametrize("last_words", [b"", pytest.param(b"set_config", marks=pytest.mark.slow)])
async def test_a_database_that_does_not_answer_fails_the_health_check_until_it_does(
    site, monkeypatch, last_words
):
    """New connections go silent too: at once, or when Django sets their time zone."""
    async with Proxy(site.server.port) as proxy:
        monkeypatch.setitem(site.entry, "PORT", proxy.port)
        monkeypatch.setitem(site.entry, "TIME_ZONE", "Europe/Istanbul")
        proxy.last_words = last_words
        (node,) = await asyncio.to_thread(site.nodes, "uvicorn", QUERY_SECONDS=2)
        assert await health(node) == (503, "unavailable\n")
        proxy.last_words = None
        await until_health(node, 200)


@on_each_server
@pytest.mark.parametrize("poll_seconds", [3600, pytest.param(0.5, marks=pytest.mark.slow)])
async def test_a_lasting_connection_that_died_in_a_restart_costs_no_attempt(site, monkeypatch, poll_seconds):
    """With a long poll, only the turn itself can find out."""
    monkeypatch.setitem(site.entry, "CONN_MAX_AGE", 600)
    (node,) = site.nodes("uvicorn", LEASE_SECONDS=15, POLL_SECONDS=poll_seconds)
    name = f"restart{poll_seconds}"
    async with node.tab() as tab:
        await tab.say("pay warm")
        await asyncio.to_thread(site.server.restart)
        async with asyncio.timeout(12):  # Less than a lease.
            assert bot_texts(await tab.say(f"pay {name}")) == ["pay done"]
        assert (site.payments(name), attempts(site, tab)) == (1, 0)
        await asyncio.to_thread(site.server.restart)
        assert bot_texts(await tab.say("count")) == ["count done"]


async def test_a_tools_connection_that_died_alone_costs_no_attempt(site, monkeypatch):
    monkeypatch.setitem(site.entry, "CONN_MAX_AGE", 600)
    (node,) = site.nodes("uvicorn", LEASE_SECONDS=15)
    async with node.tab() as tab:
        await tab.say("count")
        last_counted = "SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE query LIKE %s"
        assert site.sql(last_counted, 'SELECT COUNT(*) %"shop_order"') == [(True,)]
        async with asyncio.timeout(12):
            assert bot_texts(await tab.say("pay alone")) == ["pay done"]
        assert (site.payments("alone"), attempts(site, tab)) == (1, 0)


async def test_the_health_check_alone_starts_the_poller_under_daphne(site):
    (node,) = site.nodes("daphne", LEASE_SECONDS=1)
    async with node.tab() as tab:
        await tab.start("hold orphan")
        await site.until_begun("hold orphan", 1)
    node.restart()
    site.release("orphan")
    assert await health(node) == (200, "ok\n")
    await eventually(lambda: site.states("hold orphan") == ["idle"])


async def test_an_idle_poller_whose_query_fails_is_logged_once_and_fails_the_health_check(site):
    (node,) = site.nodes("uvicorn")
    site.sql("ALTER TABLE mekik_django_conversation RENAME outbox_due TO renamed")
    try:
        async with asyncio.timeout(20):
            while "the poller has not got through" not in node.log.read_text():
                await health(node)
                await asyncio.sleep(0.2)
        assert await health(node) == (503, "unavailable\n")
        assert node.log.read_text().count("Cannot poll the database") == 1
    finally:
        site.sql("ALTER TABLE mekik_django_conversation RENAME renamed TO outbox_due")
    await until_health(node, 200)
