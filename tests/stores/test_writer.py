"""What only a storage with transactions and connections can get wrong."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager
from functools import partial

import pytest
from django.db import IntegrityError, connection, connections, transaction

from demo_project.shop.models import Order
from mekik_django.app import environment
from mekik_django.engine.errors import StorageError, StorageUnavailable
from mekik_django.ilmek.checkpoint import Entry
from mekik_django.protocol.ids import now_ms
from tests.stores.support import appending, create, lines, post, running

pytestmark = [pytest.mark.every_database, pytest.mark.django_db(transaction=True)]


def only_on(*vendors):
    """Leaves the test out on the others. It is not a skip, since nothing is missing there."""
    return lambda test: test if connection.vendor in vendors else None


async def texts(orm, id):
    return [json.loads(line)["data"]["text"] for line in await orm.read(partial(lines, orm, id))]


async def in_one_batch(orm, changes):
    """Holds the writer until all of the changes have queued up."""
    busy, queued = threading.Event(), threading.Event()
    holding = asyncio.ensure_future(create(orm, "holding", lambda draft: (busy.set(), queued.wait(60))))
    await asyncio.to_thread(busy.wait, 60)
    commits = [orm.commit(id, change) for id, change in changes.items()]
    queued.set()
    await holding
    return await asyncio.gather(*commits, return_exceptions=True)


def write_entry(value, draft):
    post("lost")(draft)
    draft.entries = [Entry("task", "key", value)]


async def test_a_write_that_breaks_a_constraint_fails_alone(orm):
    await asyncio.gather(create(orm, "a"), create(orm, "b", partial(write_entry, "first")), create(orm, "c"))
    _, failed, _ = await in_one_batch(orm, {"a": post("a"), "b": partial(write_entry, "2"), "c": post("c")})
    assert isinstance(failed, IntegrityError)
    assert [await texts(orm, id) for id in "abc"] == [["a"], ["lost"], ["c"]]


@only_on("mysql")
async def test_a_row_above_the_packet_limit_fails_alone_and_for_good(orm):
    def packet_limit():
        with connections["default"].cursor() as cursor:
            cursor.execute("SELECT @@max_allowed_packet")
            return cursor.fetchone()[0]

    await asyncio.gather(*(create(orm, id) for id in "abc"))
    huge = partial(write_entry, "x" * (await orm.read(packet_limit) + 1_000_000))
    _, failed, _ = await in_one_batch(orm, {"a": post("a"), "b": huge, "c": post("c")})
    assert isinstance(failed, StorageError)
    assert not isinstance(failed, StorageUnavailable)
    assert [await texts(orm, id) for id in "abc"] == [["a"], [], ["c"]]


async def test_the_database_has_the_clock_in_milliseconds(orm):
    before = now_ms()
    draft = await create(orm)
    assert before - 2 <= draft.now <= now_ms() + 2


async def test_an_atomic_block_that_fails_keeps_and_announces_nothing(orm):
    await create(orm, "a")
    heard = []
    orm.listeners.add(heard.extend)

    def step():
        with orm.atomic():
            Order.objects.create(id="ORD-1", item="x", total=1)
            orm.commit_now("a", post("paid"))
            raise ValueError

    with pytest.raises(ValueError):
        await environment.run_sync(step)
    assert (await orm.read(Order.objects.count), await texts(orm, "a"), heard) == (0, [], [])


@asynccontextmanager
async def locked(orm, id, change):
    """As a view does that answers a pause inside its own transaction."""
    holding, done = threading.Event(), threading.Event()

    def hold():
        with transaction.atomic():
            orm.commit_now(id, change)
            holding.set()
            done.wait(60)

    holder = asyncio.ensure_future(environment.run_sync(hold))
    await asyncio.to_thread(holding.wait, 60)
    try:
        yield
    finally:
        done.set()
        await holder


@only_on("postgresql", "mysql")
async def test_a_locked_conversation_holds_up_no_other(orm):
    def replace_all(draft):
        post("other")(draft)
        draft.checkpoints, draft.drop_journal = ["checkpoint"], True

    others = "bcdef"
    await asyncio.gather(*(create(orm, id, replace_all) for id in "a" + others))
    async with locked(orm, "a", replace_all):
        waiting = orm.commit("a", post("last"))
        async with asyncio.timeout(20):
            drafts = await in_one_batch(orm, dict.fromkeys(others, replace_all))
        assert [draft.conversation.last_seq for draft in drafts] == [2] * 5
        assert not waiting.done()
    await waiting
    assert await texts(orm, "a") == ["other", "other", "last"]


@only_on("postgresql", "mysql")
async def test_appends_pass_over_a_locked_conversation(orm):
    appends = [appending(await running(orm, id), "new") for id in "ab"]
    async with locked(orm, "a", post("other")), asyncio.timeout(20):
        assert await orm.append(appends) == [False, True]


@only_on("postgresql", "mysql")
async def test_a_connection_that_the_server_closed_is_replaced_unnoticed(orm):
    await create(orm, "a")
    mine = "SELECT pg_backend_pid()" if connection.vendor == "postgresql" else "SELECT CONNECTION_ID()"
    end = "SELECT pg_terminate_backend(%s, 30000)" if connection.vendor == "postgresql" else "KILL %s"
    ids = set()

    def execute(sql, *params):
        with connections["default"].cursor() as cursor:
            cursor.execute(sql, params)
            return cursor.fetchone()

    await orm.commit("a", lambda draft: ids.update(execute(mine)))
    together = threading.Barrier(3)
    await asyncio.gather(
        *(orm.read(lambda: (ids.update(execute(mine)), together.wait(60))) for _ in range(3))
    )
    assert len(ids) == 4
    for id in ids:
        await environment.run_sync(partial(execute, end, id))
    await orm.commit("a", post("after"))
    assert await texts(orm, "a") == ["after"]
