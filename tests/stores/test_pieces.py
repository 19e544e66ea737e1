"""Large checkpoints in the database: what a turn writes, what is read back, and what is left behind."""

import pytest

from mekik_django import MekikApp
from mekik_django.engine.errors import LeaseLost, StorageError
from mekik_django.engine.rules import turns
from mekik_django.ilmek import Checkpoint as IlmekCheckpoint
from mekik_django.models import Checkpoint, CheckpointPiece, Conversation
from mekik_django.stores import InMemoryStorage
from mekik_django.stores.pieces import IN_PIECES, Pieces
from mekik_django.testing import Chat
from tests.stores.histories import after, document, graph
from tests.stores.support import create, running, sizes_written, stored_bytes

pytestmark = pytest.mark.every_database


def storing(*checkpoints):
    return lambda draft: setattr(draft, "checkpoints", list(checkpoints))


def test_a_turn_writes_as_little_after_a_thousand_messages_as_after_forty(orm):
    def twenty_turns(first):
        sizes.clear()
        for number in range(first, first + 20):
            reply = chat.say(f"add {number} {number + 1}").reply
        assert reply == after(first + 20)
        return sum(sizes) / 20

    with sizes_written() as sizes, Chat(MekikApp(graph, storage=orm)) as chat:
        chat.say("add 0 40")
        early = twenty_turns(40)
        chat.say("add 60 980")
        late = twenty_turns(980)
    assert 700 < late < min(1.5 * early, 12_000)


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_large_state_goes_through_a_pause_and_comes_back_whole(orm, in_memory):
    with Chat(MekikApp(graph, storage=InMemoryStorage() if in_memory else orm)) as chat:
        chat.say("add 0 200")
        chat.say("ask")
        assert chat.answer(True).reply == after(200)
    assert CheckpointPiece.objects.exists() != in_memory


def test_pieces_go_when_nothing_names_them_and_a_small_state_is_stored_whole(orm):
    with Chat(MekikApp(graph, storage=orm)) as chat:
        chat.say("add 0 200")
        assert stored_bytes() > 130_000
        assert chat.say("keep 50").reply == after(150, 200)
        assert 25_000 < stored_bytes() < 36_000
        assert chat.say("keep 5").reply == after(195, 200)
    assert stored_bytes() == 0
    assert len(IlmekCheckpoint.loads(Checkpoint.objects.get().document).channels["history"]) == 5


def test_a_large_checkpoint_that_was_stored_whole_is_read_and_then_cut(orm):
    with Chat(MekikApp(graph, storage=orm)) as chat:
        chat.say("add 0 100")
        Checkpoint.objects.update(document=orm.checkpoints.latest(chat.conversation_id))
        CheckpointPiece.objects.all().delete()
        assert chat.say("add 100 101").reply == after(101)
    assert Checkpoint.objects.get().document.startswith(IN_PIECES)


def test_kept_checkpoints_keep_their_pieces_and_share_them(orm, settings):
    settings.MEKIK = {"KEEP_CHECKPOINTS": True}
    with Chat(MekikApp(graph, storage=orm)) as chat:
        for text in "add 0 100", "add 100 101", "keep 50", "keep 5":
            chat.say(text)
    assert stored_bytes() < 90_000
    lengths = []
    while text := orm.checkpoints.latest(chat.conversation_id):
        lengths.append(len(IlmekCheckpoint.loads(text).channels["history"]))
        Checkpoint.objects.latest("id").delete()
    assert lengths == [5, 50, 50, 101, 101, 100, 100, 0]


def test_the_pieces_of_kept_checkpoints_go_with_them_once_they_are_no_longer_kept(orm, settings):
    settings.MEKIK = {"KEEP_CHECKPOINTS": True}
    with Chat(MekikApp(graph, storage=orm)) as chat:
        chat.say("add 0 100")
        chat.say("keep 1")
        settings.MEKIK = {}
        assert chat.say("count").reply == after(99, 100)
    assert (Checkpoint.objects.count(), stored_bytes()) == (1, 0)


def test_conversations_with_the_same_state_do_not_lose_it_with_each_other(orm):
    app = MekikApp(graph, storage=orm)
    with Chat(app) as stays, Chat(app) as shrinks, Chat(app) as goes:
        for chat in stays, shrinks, goes:
            chat.say("add 0 100")
        shrinks.say("keep 1")
        Conversation.objects.get(id=goes.conversation_id).delete()
        assert stays.say("count").reply == after(100)
    assert set(CheckpointPiece.objects.values_list("conversation", flat=True)) == {stays.conversation_id}


async def test_a_write_that_fails_or_is_fenced_off_neither_adds_nor_deletes_a_piece(orm, monkeypatch):
    first, second = document(range(100)), document(range(100, 200))
    await running(orm)
    await orm.commit("conv-a", storing(first))
    before = await orm.read(stored_bytes)
    with pytest.raises(LeaseLost):
        await orm.commit("conv-a", lambda draft: (storing(second)(draft), turns.fence(draft, "other", 60)))
    monkeypatch.setattr(orm.usage, "save", lambda drafts: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        await orm.commit("conv-a", storing(second))
    assert await orm.read(lambda: (orm.checkpoints.latest("conv-a"), stored_bytes())) == (first, before)


async def test_a_reader_whose_checkpoint_is_replaced_under_it_reads_the_new_one(orm, monkeypatch):
    second, join = document(range(100, 200)), Pieces.join

    def replace_and_join(pieces, manifest):
        monkeypatch.undo()
        orm.commit_now("conv-a", storing(second))
        return join(pieces, manifest)

    await create(orm, change=storing(document(range(100))))
    monkeypatch.setattr(Pieces, "join", replace_and_join)
    assert await orm.read(lambda: orm.checkpoints.latest("conv-a")) == second


async def test_a_lost_piece_is_an_error_and_never_a_shorter_state(orm):
    await create(orm, change=storing(document(range(100))))
    await orm.read(lambda: CheckpointPiece.objects.earliest("id").delete())
    with pytest.raises(StorageError, match="conv-a names a piece that is not stored"):
        await orm.read(lambda: orm.checkpoints.latest("conv-a"))
