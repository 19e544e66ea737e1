"""What the engine relies on in a storage. It holds in memory, and on SQLite, PostgreSQL and MariaDB."""

import asyncio
import json
from dataclasses import fields, replace
from decimal import Decimal
from functools import partial

import pytest

from mekik_django.app import environment
from mekik_django.engine.errors import LeaseLost
from mekik_django.engine.rules import pauses, turns
from mekik_django.engine.rules.questions import Pause, PauseRules, Vote
from mekik_django.engine.rules.records import (
    ConversationRecord,
    Cursor,
    Head,
    Owner,
    Revisions,
    State,
    Takeover,
    TaskRecord,
    TurnRequest,
    digest,
)
from mekik_django.ilmek.checkpoint import Entry
from mekik_django.protocol.errors import Busy, NotFound, NotInterrupted
from mekik_django.stores import InMemoryStorage
from tests.stores.support import AWKWARD, appending, claim, create, lines, nothing, post, running, say

ID = "conv-a"
ON_THE_ORM = pytest.mark.every_database, pytest.mark.django_db(transaction=True)


@pytest.fixture(params=["memory", pytest.param("orm", marks=ON_THE_ORM)])
def storage(request):
    return InMemoryStorage() if request.param == "memory" else request.getfixturevalue("orm")


def read(storage, fn, *args):
    return storage.read(partial(fn, *args))


def setting(**fields):
    def change(draft):
        for name, value in fields.items():
            setattr(draft, name, value)

    return change


async def texts(storage, id=ID):
    return [json.loads(line)["data"].get("text") for line in await read(storage, lines, storage, id)]


async def test_a_conversation_reads_back_as_it_was_committed(storage):
    record = ConversationRecord(ID, "desk", Owner("verified", "Ada 🙂 'x' %s"))
    await storage.commit(ID, nothing, create=record)
    assert await read(storage, storage.conversations.get, ID) == record
    await storage.commit(ID, say(AWKWARD))
    await storage.commit(ID, claim())
    draft = await storage.commit(ID, turns.abort)
    assert await read(storage, storage.conversations.get, ID) == draft.conversation
    assert draft.conversation.abort is True


async def test_every_field_of_a_conversation_is_saved(storage):
    """A field that is added to the record is covered too, and fails here until it has a column."""
    samples = {str: "text", int: 7, int | None: 8, bool: True, State: "paused", Takeover: "held"}
    values = {field.name: samples[field.type] for field in fields(ConversationRecord)[3:]}

    def change(draft):
        draft.conversation, draft.active = replace(draft.conversation, **values), True

    created = (await create(storage)).conversation
    await storage.commit(ID, change)
    assert await read(storage, storage.conversations.get, ID) == replace(created, **values)


async def test_a_retry_keeps_what_a_newer_release_stored_in_the_request(storage):
    request = TurnRequest.from_stored({"text": "hi", "meta": {}, "files": ["photo"]})
    await create(storage, change=partial(turns.begin, request=request, door="socket", start=Cursor(0, 0)))
    await storage.commit(ID, partial(turns.end, status="error"))
    await storage.commit(ID, partial(turns.retry, door="admin"))
    retried = await read(storage, storage.conversations.turn, ID, 2)
    assert retried.request.as_stored() == {"text": "hi", "meta": {}, "files": ["photo"]}


async def test_only_the_exact_id_finds_a_conversation(storage):
    await create(storage)
    for id in "CONV-A", "conv-a ", "conv-b":
        assert await read(storage, storage.conversations.get, id) is None
    with pytest.raises(NotFound):
        await storage.commit("conv-b", nothing)
    heads = await read(storage, storage.conversations.heads, [ID, *(f"other-{n}" for n in range(5000))])
    assert heads == {ID: Head(0, "", False, False)}


async def test_only_conversations_that_moved_on_or_are_gone_are_reported(storage):
    revisions = {"behind": 1, "level": 2, "ahead": 3}
    for id in revisions:
        await create(storage, id, post("one"))
        await storage.commit(id, post("two"))
    moved = await read(storage, storage.conversations.moved, Revisions(revisions, gone=0))
    assert moved == {"behind": 2, "gone": None}


async def test_any_text_comes_back_from_the_transcript_and_the_turn(storage):
    await create(storage)
    draft = await storage.commit(ID, say(AWKWARD, client_key=digest(AWKWARD)))
    assert await read(storage, lines, storage) == list(draft.batches[0].lines)
    assert await read(storage, storage.conversations.turn, ID, 1) == draft.new_turn
    assert await read(storage, storage.conversations.accepted, ID, digest(AWKWARD)) is True
    assert await read(storage, storage.conversations.accepted, ID, digest(AWKWARD.upper())) is False


async def test_changes_made_at_once_keep_their_order_and_get_gapless_seq(storage):
    ids = [f"conv-{number}" for number in range(30)]
    await asyncio.gather(*(create(storage, id) for id in ids))
    await asyncio.gather(*(storage.commit(id, post(f"{id} {n}")) for n in range(5) for id in ids))
    for id in ids:
        frames = map(json.loads, await read(storage, lines, storage, id))
        assert [(f["seq"], f["data"]["text"]) for f in frames] == [(n + 1, f"{id} {n}") for n in range(5)]


async def test_history_is_paged_by_watermark_or_by_cursor(storage):
    await create(storage, change=post("one", "two"))
    await storage.commit(ID, say("three"))
    await storage.commit(ID, turns.abort)  # Only a `run` frame, so only the revision moves.
    await storage.commit(ID, post("four"))

    async def after(seq, revision, limit=10):
        batches = await read(storage, storage.history.after, ID, Cursor(seq, revision), limit)
        return [(batch.last_seq, batch.revision) for batch in batches]

    assert await after(0, 0) == [(2, 1), (3, 2), (3, 3), (4, 4)]
    assert await after(0, 0, limit=2) == [(2, 1), (3, 2)]
    assert await after(3, 0) == [(3, 2), (3, 3), (4, 4)]
    assert await after(3, 2) == [(3, 3), (4, 4)]
    assert await after(4, 4) == []


async def test_a_commit_of_many_megabytes_is_kept_whole(storage):
    await create(storage)
    many = [f"{number} " + "🙂" * 10_000 for number in range(500)]
    await storage.commit(ID, post(*many))
    assert await texts(storage) == many


async def test_a_page_of_large_frames_is_bounded_in_size_in_both_directions(storage):
    await create(storage, change=post("small"))
    for _ in range(5):
        await storage.commit(ID, post("x" * 600_000))
    first = await read(storage, storage.history.after, ID, Cursor(0, 0), 200)
    last = await read(storage, storage.history.up_to, ID, Cursor(6, 6), 200)
    assert [[batch.revision for batch in page] for page in (first, last)] == [[1, 2, 3], [5, 6]]


async def test_a_change_that_raises_leaves_nothing_and_fails_no_other(storage):
    await asyncio.gather(create(storage), create(storage, "conv-b"))

    def change(draft):
        say()(draft)
        draft.entries = [Entry("task", "key", "value")]
        raise Busy

    failed, _ = await asyncio.gather(
        storage.commit(ID, change), storage.commit("conv-b", post("kept")), return_exceptions=True
    )
    assert isinstance(failed, Busy)
    assert (await texts(storage), await texts(storage, "conv-b")) == ([], ["kept"])
    assert (await read(storage, storage.conversations.get, ID)).state == "idle"
    assert await read(storage, storage.checkpoints.journal, ID) == []


async def test_listeners_hear_of_a_commit_before_its_committer_does(storage):
    heard = []
    storage.listeners.add(heard.extend)
    draft = await create(storage, change=post("hello"))
    assert heard == [draft.news()]
    with pytest.raises(NotInterrupted):
        await storage.commit(ID, partial(pauses.answer, votes={}, meta={}, door="socket"))
    assert heard == [draft.news()]


async def test_appends_follow_what_was_committed_since_and_are_heard(storage):
    one, other = await running(storage), await running(storage, "conv-b")
    before = (await storage.commit(ID, post("between"))).conversation
    heard = []
    storage.listeners.add(heard.extend)
    assert await storage.append([appending(one, AWKWARD, "last"), appending(other, "other")]) == [True, True]
    assert (await texts(storage))[-3:] == ["between", AWKWARD, "last"]
    after = await read(storage, storage.conversations.get, ID)
    assert after == replace(before, last_seq=4, revision=before.revision + 1, writes=1)
    (batch,) = await read(storage, storage.history.after, ID, before.cursor, 10)
    assert [json.loads(line)["seq"] for line in batch.lines] == [3, 4]
    assert [news.conversation_id for news in heard] == [ID, "conv-b"]
    assert (list(heard[0].batches), heard[0].revision) == ([batch], after.revision)


async def test_an_append_needs_the_lease_of_a_turn_that_was_not_aborted(storage):
    stale, aborted, good = [await running(storage, id) for id in ("stale", "aborted", "good")]
    await storage.commit("stale", turns.hand_over)
    await storage.commit("stale", claim())
    await storage.commit("aborted", turns.abort)
    missing = appending(good, "new")._replace(conversation_id="GOOD")
    first = storage.append([appending(stale, "new"), missing])
    second = storage.append([appending(aborted, "new"), appending(good, "new")])
    assert await asyncio.gather(first, second) == [[False, False], [False, True]]
    assert ["new" in await texts(storage, id) for id in ("stale", "aborted", "good")] == [False, False, True]


async def test_a_live_lease_has_one_holder(storage):
    await create(storage, change=say())
    drafts = await asyncio.gather(*(storage.commit(ID, claim()) for _ in range(5)))
    assert [draft.grant is not None for draft in drafts] == [True, False, False, False, False]
    assert await read(storage, storage.conversations.due, ["desk"], 10) == []


async def test_a_lease_that_ran_out_is_taken_over_and_its_old_holder_fenced(storage):
    await create(storage, change=say())
    old = (await storage.commit(ID, claim(-1))).conversation.holder
    assert await read(storage, storage.conversations.due, ["desk"], 10) == [(ID, "desk", "due", 1)]
    new = (await storage.commit(ID, claim())).grant.conversation
    assert (new.attempts, new.holder != old) == (1, True)
    with pytest.raises(LeaseLost):
        await storage.commit(ID, partial(turns.fence, holder=old, lease_seconds=60))


async def test_due_conversations_come_longest_overdue_first_and_only_for_the_apps_asked(storage):
    for id, app, seconds in [
        ("a", "desk", -10),
        ("b", "desk", -500),
        ("c", "other", -900),
        ("d", "DESK", -1),
    ]:
        await create(storage, id, say(), app)
        await storage.commit(id, claim(seconds))
    due = storage.conversations.due
    assert await read(storage, due, ["desk"], 10) == [("b", "desk", "due", 1), ("a", "desk", "due", 1)]
    assert await read(storage, due, ["desk", "other"], 2) == [
        ("c", "other", "due", 1),
        ("b", "desk", "due", 1),
    ]


async def test_turns_that_end_together_each_keep_their_own_outcome(storage):
    ids = [f"conv-{number}" for number in range(20)]
    await asyncio.gather(*(create(storage, id, say()) for id in ids))

    def end(draft):
        turns.end(draft, "error", error=f"{draft.conversation.id} 'failed' %s")
        draft.turn_changes["notes"] = {"cost": Decimal("0.10"), "text": AWKWARD}

    for draft in await asyncio.gather(*(storage.commit(id, end) for id in ids)):
        id = draft.conversation.id
        turn = await read(storage, storage.conversations.turn, id, 1)
        assert (turn.status, turn.error) == ("error", f"{id} 'failed' %s")
        assert turn.notes == {"cost": Decimal("0.10"), "text": AWKWARD}
        assert await read(storage, storage.conversations.get, id) == draft.conversation


async def test_pauses_keep_their_order_their_partial_answers_and_their_count(storage):
    store = storage.conversations
    asked = [Pause(ID, id, 0, 0, {"payload": AWKWARD}, PauseRules(timeout=60)) for id in ("z", "Z", "a")]
    await create(storage, change=say())
    opened = (await storage.commit(ID, partial(pauses.open_all, pauses=asked))).opened
    assert await read(storage, store.pauses, ID) == opened

    def answer(*ids):
        return storage.commit(
            ID, partial(pauses.answer, votes=dict.fromkeys(ids, decision), meta={}, door="server")
        )

    decision = Vote(AWKWARD, Decimal("1.50"), "server")
    await answer("Z")
    first, answered, last = await read(storage, store.pauses, ID)
    assert [first, replace(answered, votes=()), last] == [
        opened[0],
        replace(opened[1], decision=decision),
        opened[2],
    ]
    assert [(vote.answer, vote.door) for vote in answered.votes] == [(AWKWARD, "server")]
    with pytest.raises(NotInterrupted):
        await answer("Z")
    assert (await answer("z", "a")).new_turn.request.answers == dict.fromkeys("zZa", Decimal("1.50"))
    assert await read(storage, store.pauses, ID) == []
    await storage.commit(ID, partial(pauses.open_all, pauses=asked[:1]))
    assert [pause.id for pause in await read(storage, store.pauses, ID)] == ["z~2"]
    assert [await read(storage, store.occurrences, ID, id) for id in "zZq"] == [2, 1, 0]


@pytest.mark.parametrize("keep", [False, True])
async def test_the_latest_checkpoint_is_the_last_one_written(storage, keep):
    await asyncio.gather(create(storage), create(storage, "conv-b", setting(checkpoints=["other"])))
    assert await read(storage, storage.checkpoints.latest, ID) is None
    await storage.commit(ID, setting(checkpoints=["z"], keep_checkpoints=keep))
    await storage.commit(ID, setting(checkpoints=["y", "a"], keep_checkpoints=keep))
    assert [await read(storage, storage.checkpoints.latest, id) for id in (ID, "conv-b")] == ["a", "other"]


async def test_journal_entries_are_added_replaced_removed_and_dropped(storage):
    async def journal(id=ID):
        return {(e.task_id, e.key): e.value for e in await read(storage, storage.checkpoints.journal, id)}

    entries = [Entry("t", "key", "1"), Entry("t", "KEY", "2"), Entry("u", AWKWARD * 20, "3")]
    for id in ID, "conv-b":
        await create(storage, id, setting(entries=entries))
    changed = [Entry("t", "key", "4"), Entry("t", "KEY", None)]
    await storage.commit(ID, setting(entries=changed, replaces_entries=True))
    assert await journal() == {("t", "key"): "4", ("u", AWKWARD * 20): "3"}
    await storage.commit(ID, setting(entries=entries[:1], drop_journal=True))
    assert await journal() == {("t", "key"): "1"}
    assert len(await journal("conv-b")) == 3


async def test_a_task_follows_the_status_of_its_turn(storage):
    task = TaskRecord("task-1", ID, "desk", digest("owner"), "running", 1, {"text": AWKWARD})
    await create(storage, change=setting(tasks=[task]))
    assert await read(storage, storage.tasks.get, "task-1") == task
    assert await read(storage, storage.tasks.get, "TASK-1") is None
    await storage.commit(ID, say(task_id="task-1"))
    draft = await storage.commit(ID, turns.abort)
    assert await read(storage, storage.tasks.get, "task-1") == replace(
        task, status="aborted", updated=draft.now
    )


async def test_a_blocking_commit_takes_its_place_among_the_others(storage):
    await create(storage)

    def commit_now():
        with storage.atomic():
            storage.commit_now(ID, post("now"))

    await asyncio.gather(
        *(
            job
            for _ in range(10)
            for job in (storage.commit(ID, post("later")), environment.run_sync(commit_now))
        )
    )
    frames = [json.loads(line) for line in await read(storage, lines, storage)]
    assert [frame["seq"] for frame in frames] == list(range(1, 21))


async def test_it_works_again_after_a_release(storage):
    await create(storage)
    storage.release()
    await storage.commit(ID, post("again"))
    assert await texts(storage) == ["again"]
