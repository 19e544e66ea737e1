"""What the speed rests on, counted rather than timed: transactions, queries, queues and tasks."""

import asyncio
import json
import re
import threading
from contextlib import AsyncExitStack
from functools import partial

import pytest
from django.db import connection
from django.db.backends.signals import connection_created

from mekik_django import MekikApp, mekik
from mekik_django.engine.delivery.feed import PAGE, QUEUED_BATCHES
from mekik_django.engine.errors import StorageUnavailable
from mekik_django.engine.rules import inputs
from mekik_django.engine.rules.records import Cursor, digest
from mekik_django.engine.worker.poller import Poller
from mekik_django.engine.worker.serving import stop_workers
from mekik_django.engine.writing import writes
from mekik_django.ilmek import START, Graph, channel
from mekik_django.models import CheckpointPiece
from mekik_django.protocol.frames import text_frame
from mekik_django.stores import InMemoryStorage, OrmStorage
from mekik_django.stores.pieces import MissingPiece
from mekik_django.testing import AsyncChat
from tests.bench.agent import graph
from tests.internals import worker_of
from tests.servers import eventually, streamed
from tests.stores.support import AWKWARD, appending, claim, create, lines, post, running, say


class Ledger:
    """The statements of a storage's writer, by transaction, and those of its readers."""

    def __init__(self):
        self.storage = OrmStorage()
        self.transactions, self.reads, self._open = [], [], []
        publish = self.storage.publish

        def committed(drafts):
            self.transactions.append(self._open)
            self._open = []
            publish(drafts)

        self.storage.publish = committed

    def watch(self, connection, **kwargs):
        if threading.current_thread().name in ("mekik-writer", "mekik-reader"):
            connection.execute_wrappers.append(self._note)

    def _note(self, execute, sql, *args):
        if not sql.startswith("BEGIN"):
            writer = threading.current_thread().name == "mekik-writer"
            # On MariaDB, a statement may begin with a setting that holds for it alone.
            verb = re.sub("^SET STATEMENT .*? FOR ", "", sql).split()[0]
            (self._open if writer else self.reads).append(verb)
        return execute(sql, *args)

    def take(self):
        taken, self.transactions = self.transactions, []
        return taken


@pytest.fixture
async def ledger(transactional_db, settings):
    settings.MEKIK = {"POLL_SECONDS": 3600, "LEASE_SECONDS": 3600, "JOIN_DELTAS": False}
    before, ledger = set(threading.enumerate()), Ledger()
    connection_created.connect(ledger.watch)
    yield ledger
    await stop_workers(grace=0)
    connection_created.disconnect(ledger.watch)
    ledger.storage.release()
    for thread in set(threading.enumerate()) - before:
        if thread.name in ("mekik-writer", "mekik-reader"):
            thread.join(60)


IDS = [f"conv-{number}" for number in range(50)]


async def together(ledger, change):
    """Make the change to 50 new conversations in one transaction."""
    await asyncio.gather(*(create(ledger.storage, id) for id in IDS))
    drafts = await in_one_batch(ledger, lambda id: ledger.storage.commit(id, change))
    assert len(ledger.transactions) == 2
    return drafts


async def in_one_batch(ledger, commit):
    """Hold the writer up until each of `IDS` has a commit waiting. Returns their drafts or errors."""
    entered, release = threading.Event(), threading.Event()
    holding = ledger.storage.commit(IDS[0], lambda draft: (entered.set(), release.wait(60)))
    await asyncio.to_thread(entered.wait, 60)
    ledger.take()
    waiting = [commit(id) for id in IDS]
    release.set()
    await holding
    return await asyncio.gather(*waiting, return_exceptions=True)


def receive(storage, id, client_key):
    """Commit a message as a socket does, and claim the turn that it begins."""

    def change(draft):
        frame, options = text_frame("m", "user", "hi", 0), {"queues": True, "over_budget": None}
        inputs.receive(draft, frame, {}, door="socket", client_key=client_key, **options)
        claim()(draft)

    return storage.commit(id, change, client_key=client_key)


def storing(*checkpoints):
    def change(draft):
        draft.checkpoints, draft.keep_checkpoints = list(checkpoints), True

    return change


@pytest.fixture
async def memory():
    yield InMemoryStorage()
    await stop_workers(grace=0)


@pytest.mark.every_database
async def test_a_short_turn_takes_two_transactions_however_old_its_conversation_is(ledger):
    delete = ["SELECT", "DELETE"] if connection.vendor == "mysql" else ["DELETE"]
    async with AsyncChat(MekikApp(graph, storage=ledger.storage)) as chat:
        await chat.say("first")
        ledger.take()
        for _ in range(20):
            await chat.say("hello")
            assert ledger.take() == [
                ["SELECT", "UPDATE", "INSERT", "INSERT", "SELECT"],
                ["SELECT", "UPDATE", "UPDATE", "INSERT", *delete, "INSERT"],
            ]
    assert ledger.reads == []


@pytest.mark.every_database
async def test_a_thousand_tokens_take_the_queries_of_ten(ledger):
    async with AsyncChat(MekikApp(graph, storage=ledger.storage)) as chat:
        await chat.say("first")
        ledger.take()
        await chat.say("stream 10 0")
        few = ledger.take()
        turn = await chat.say("stream 1000 0")
    assert streamed(turn.frames) == "".join(f"{number} " for number in range(1000))
    assert ledger.take() == few
    assert ledger.reads == []


@pytest.mark.every_database
async def test_writes_that_wait_together_share_three_statements(ledger):
    await together(ledger, post("hi"))
    assert ledger.take()[-1] == ["SELECT", "UPDATE", "INSERT"]


@pytest.mark.every_database
async def test_turns_that_begin_together_share_their_reads_and_each_gets_its_own_checkpoint(ledger):
    storage = ledger.storage
    await asyncio.gather(
        *(create(storage, id, storing("older", id)) for id in IDS[1:]), create(storage, IDS[0])
    )
    drafts = await in_one_batch(ledger, lambda id: receive(storage, id, digest(id)))
    assert [draft.grant.checkpoint for draft in drafts] == [None, *IDS[1:]]
    lookups = ["SELECT"] * (len(IDS) if connection.vendor == "mysql" else 1)
    assert ledger.take()[-1] == ["SELECT", *lookups, "UPDATE", "INSERT", "INSERT", "SELECT"]


@pytest.mark.every_database
async def test_repeated_messages_among_new_ones_are_not_taken_again(ledger):
    storage, (began, queued, other) = ledger.storage, IDS[:3]
    await asyncio.gather(*(create(storage, id) for id in IDS))
    await receive(storage, began, digest("again"))
    for id, client_id in (queued, "first"), (queued, "again"), (other, "first"):
        await receive(storage, id, digest(client_id))
    drafts = await in_one_batch(ledger, lambda id: receive(storage, id, digest("again")))
    assert [draft.conversation.id for draft in drafts if not draft.batches] == [began, queued]


@pytest.mark.every_database
async def test_a_checkpoint_that_cannot_be_read_fails_only_its_own_turn(ledger):
    storage = ledger.storage
    await asyncio.gather(*(create(storage, id) for id in IDS))
    await storage.commit(IDS[7], storing(json.dumps([f"note {number}" for number in range(9000)])))
    await storage.read(lambda: CheckpointPiece.objects.all().delete())
    outcomes = await in_one_batch(ledger, lambda id: receive(storage, id, digest(id)))
    assert isinstance(outcomes.pop(7), MissingPiece)
    assert all(draft.grant for draft in outcomes)


@pytest.mark.every_database
async def test_a_round_of_appends_takes_three_statements(ledger):
    appends = [appending(await running(ledger.storage, f"conv-{number}"), "hi") for number in range(50)]
    ledger.take()
    assert await ledger.storage.append(appends) == [True] * 50
    assert ledger.take() == [["SELECT", "UPDATE", "INSERT"]]


@pytest.mark.parametrize("answer", ["given", "refused", "lost", "raised"])
async def test_paced_tokens_are_appended_and_count_once_whatever_the_answer(memory, monkeypatch, answer):
    appended, append = [], memory.append

    def append_and_answer(appends):
        appended.extend(appends)
        if answer == "given":
            return append(appends)
        if answer == "raised":
            raise RuntimeError("can't start new thread")
        outcome = asyncio.get_running_loop().create_future()
        if answer == "refused":
            outcome.set_result([False] * len(appends))
        else:
            append(appends)
            outcome.set_exception(StorageUnavailable("no answer"))
        return outcome

    monkeypatch.setattr(memory, "append", append_and_answer)
    async with AsyncChat(MekikApp(graph, storage=memory)) as chat:
        turn = await chat.say("stream 20 5")
    assert streamed(turn.frames) == "".join(f"{number} " for number in range(20))
    assert appended


@pytest.mark.every_database
async def test_any_text_comes_back_from_statements_that_carry_many_rows(ledger):
    storage = ledger.storage
    for draft in await together(ledger, say(AWKWARD, client_key=digest(AWKWARD))):
        id = draft.conversation.id
        assert await storage.read(partial(storage.conversations.get, id)) == draft.conversation
        assert await storage.read(partial(storage.conversations.turn, id, 1)) == draft.new_turn
        assert await storage.read(partial(lines, storage, id)) == list(draft.batches[0].lines)


@pytest.mark.every_database
@pytest.mark.parametrize("sockets", [1, 50])
async def test_an_idle_poll_takes_two_queries_however_many_sockets_are_open(ledger, sockets):
    app = MekikApp(graph, storage=ledger.storage)
    async with AsyncExitStack() as exits:
        for _ in range(sockets):
            await exits.enter_async_context(AsyncChat(app))
        await Poller(worker_of(app)).poll()
    assert ledger.reads == ["SELECT", "SELECT"]


async def test_idle_polls_share_one_question_and_still_find_what_was_not_heard(memory, monkeypatch):
    worker, asked, sent = worker_of(MekikApp(graph, storage=memory)), [], []
    moved = memory.conversations.moved
    monkeypatch.setattr(memory.conversations, "moved", lambda ids: asked.append(ids) or moved(ids))
    memory.listeners.clear()

    async def send(line):
        sent.append(json.loads(line)["data"]["text"])

    for id in "ab":
        await create(memory, id)
        await Poller(worker).poll()
        feed = worker.hub.add_feed(id, Cursor(0, 0), send, gone=None)
        feed.start(catch_up=False)
        await Poller(worker).poll()
        await Poller(worker).poll()
        assert asked[-1] is asked[-2]
        await memory.commit(id, post(id))
        await Poller(worker).poll()
        await eventually(partial(sent.__contains__, id))
    await Poller(worker).poll()
    assert (sent, asked[-1]) == (["a", "b"], {"a": 1, "b": 1})
    worker.hub.remove_feed(feed)
    await Poller(worker).poll()
    assert asked[-1] == {"a": 1}


async def test_a_flood_waits_for_its_own_writes_and_lets_others_through(memory):
    backlogs, over = [], asyncio.Event()

    async def tokens():
        checkpointer = worker_of(app).runner(flooder.conversation_id).checkpointer
        while not over.is_set() or len(backlogs) < 5 * writes.DRAIN_FRAMES:
            yield "x"
            backlogs.append(checkpointer._backlog.frames)

    async def act(state, ctx):
        if state["input"] == "flood":
            await mekik.stream_text(ctx, tokens())

    flood = Graph("flood").channel("input", channel.last_write("")).node("act", act).edge(START, "act")
    app = MekikApp(flood.compile(), storage=memory)
    async with AsyncChat(app) as flooder, AsyncChat(app) as other:
        flooding = asyncio.create_task(flooder.say("flood"))
        await eventually(lambda: backlogs)
        assert (await other.say("hello")).status == "finished"
        over.set()
        assert streamed((await flooding).frames) == "x" * len(backlogs)
    assert max(backlogs) == writes.DRAIN_FRAMES - 1


async def test_a_backlog_keeps_each_delta_with_its_own_chunk_and_in_its_place(memory):
    async def act(state, ctx):
        await mekik.stream_text(ctx, ["a", "b"])
        mekik.message(ctx, "note", {})
        await mekik.stream_text(ctx, ["c", "d"])
        ctx.emit({"$mekik": "genui", "chunk": {"type": "text", "content": "e", "id": "own"}})
        await mekik.stream_text(ctx, ["f", "g"])

    mixed = Graph("mixed").channel("input", channel.last_write("")).node("act", act).edge(START, "act")
    async with AsyncChat(MekikApp(mixed.compile(), storage=memory)) as chat:
        frames = (await chat.say("go")).frames[1:-2]
    shown = [(f["chunk"]["id"], f["chunk"]["content"]) if "chunk" in f else (f["type"], "-") for f in frames]
    assert [(id, letter) for id, content in shown for letter in content] == list(
        zip([1, 1, "note", 1, 1, "own", 2, 2], "ab-cdefg", strict=True)
    )


async def test_a_stalled_reader_has_a_bounded_queue_and_then_gets_everything(memory):
    worker, reading, sent = worker_of(MekikApp(graph, storage=memory)), asyncio.Event(), []

    async def send(line):
        await reading.wait()
        sent.append(line)

    await create(memory)
    feed = worker.hub.add_feed("conv-a", Cursor(0, 0), send, gone=None)
    feed.start()
    texts = [str(number) for number in range(3 * PAGE)]
    for text in texts:
        await memory.commit("conv-a", post(text))
    assert len(feed._queue) == QUEUED_BATCHES
    reading.set()
    await eventually(lambda: len(sent) >= len(texts))
    assert [json.loads(line)["data"]["text"] for line in sent] == texts


async def test_sockets_that_leave_in_mid_stream_leave_nothing_behind(memory):
    app = MekikApp(graph, storage=memory)
    worker = worker_of(app)
    before = asyncio.all_tasks()
    async with AsyncExitStack() as exits:
        for _ in range(50):
            chat = await exits.enter_async_context(AsyncChat(app))
            await chat.send_frame({"type": "text", "data": {"text": "stream 20 1"}})
            await chat.receive()
        assert len(worker.hub.feeds) == len(worker.hub.connections) == 50
    assert worker.hub.feeds == worker.hub.connections == {}
    loop = asyncio.get_running_loop()
    await eventually(lambda: asyncio.all_tasks(loop) == before)
    assert worker.runners == {}
