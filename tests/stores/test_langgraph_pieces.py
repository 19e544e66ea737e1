"""LangGraph's large checkpoints and writes go into pieces as ilmek's do."""

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import MessagesState, StateGraph

from mekik_django import MekikApp
from mekik_django.engine.errors import StorageError
from mekik_django.langgraph import DjangoSaver
from mekik_django.models import Checkpoint, CheckpointPiece, Conversation, LangGraphCheckpoint, LangGraphWrite
from mekik_django.stores.pieces import Pieces
from mekik_django.testing import Chat
from tests.stores import histories
from tests.stores.histories import after, prose
from tests.stores.support import sizes_written, stored_bytes

pytestmark = pytest.mark.every_database

graph = histories.langgraph_builder.compile()


def inside(subgraph):
    """A subgraph that is a node gives back the whole history, as its writes."""
    return StateGraph(MessagesState).add_node("inner", subgraph).set_entry_point("inner").compile()


def thread(chat):
    return {"configurable": {"thread_id": chat.conversation_id}}


def notes(saved):
    return [
        each.text for each in saved.checkpoint["channel_values"].get("messages", ()) if each.name == "note"
    ]


@pytest.mark.parametrize("served", [graph, inside(graph)], ids=["graph", "subgraph"])
def test_a_turn_writes_as_little_on_a_long_history_as_on_a_short_one(orm, served):
    def three_turns(first):
        sizes.clear()
        for number in range(first, first + 3):
            reply = chat.say(f"add {number} {number + 1}").reply
        assert reply == after(first + 3)
        return sum(sizes) / 3

    with sizes_written() as sizes, Chat(MekikApp(served, storage=orm), timeout=60) as chat:
        chat.say("add 0 30")
        early = three_turns(30)
        chat.say("add 33 400")
        late = three_turns(400)
    # One whole checkpoint has over 300,000 bytes by then, and a turn stores at least three.
    assert 700 < late < min(2.5 * early, 100_000)


@pytest.mark.parametrize(
    "served",
    [graph, inside(graph), inside(histories.langgraph_builder.compile(checkpointer=True))],
    ids=["graph", "subgraph", "lasting subgraph"],
)
def test_a_large_history_goes_through_a_pause_and_is_then_stored_about_once(orm, served):
    with Chat(MekikApp(served, storage=orm)) as chat:
        chat.say("add 0 150")
        chat.say("ask")
        assert chat.answer(True).reply == after(150)
    assert 100_000 < stored_bytes() < 170_000
    assert max(len(row.document) for row in LangGraphCheckpoint.objects.all()) < 11_000


def test_pieces_go_when_nothing_names_them_and_a_small_history_is_stored_whole(orm):
    with Chat(MekikApp(graph, storage=orm)) as chat:
        chat.say("add 0 150")
        assert chat.say("keep 50").reply == after(100, 150)
        assert 25_000 < stored_bytes() < 50_000
        assert chat.say("keep 5").reply == after(145, 150)
    assert (stored_bytes(), Checkpoint.objects.count()) == (0, 0)
    assert LangGraphCheckpoint.objects.get().encoding == "msgpack"


def test_the_saver_alone_reads_updates_prunes_and_deletes_a_thread_in_pieces(orm, settings):
    settings.MEKIK = {"KEEP_CHECKPOINTS": True}
    saver = DjangoSaver()
    with Chat(MekikApp(graph, storage=orm)) as chat:
        chat.say("add 0 100")
        chat.say("keep 50")
        history = list(saver.list(thread(chat)))
        assert [len(notes(saved)) for saved in history] == [50, 100, 100, 100, 0, 0]
        assert [len(value) for _, name, value in history[4].pending_writes if name == "messages"] == [101]
        saver.prune([chat.conversation_id])
        assert 25_000 < stored_bytes() < 50_000
        assert notes(saver.get_tuple(thread(chat))) == [*map(prose, range(50, 100))]
        added = {"role": "user", "name": "note", "content": prose(100)}
        histories.langgraph_builder.compile(saver).update_state(thread(chat), {"messages": [added]})
        assert chat.say("count").reply == after(50, 101)
    saver.delete_thread(chat.conversation_id)
    assert [
        m.objects.count() for m in (CheckpointPiece, Checkpoint, LangGraphCheckpoint, LangGraphWrite)
    ] == [0] * 4


def test_a_conversation_that_changes_its_runtime_keeps_the_state_of_each(orm):
    ilmek, langgraph = (MekikApp(each, name="desk", storage=orm) for each in (histories.graph, graph))
    with Chat(langgraph) as chat:
        chat.say("add 0 60")
    hello = {"userId": chat.user_id, "conversationId": chat.conversation_id}
    for app, text, reply in [
        (ilmek, "add 0 70", after(70)),
        (langgraph, "keep 1", after(59, 60)),
        (langgraph, "add 60 120", after(59, 120)),
        (ilmek, "keep 1", after(69, 70)),
        (langgraph, "count", after(59, 120)),
    ]:
        with Chat(app, hello=hello) as chat:
            assert chat.say(text).reply == reply
    Conversation.objects.get().delete()
    assert stored_bytes() == 0


def test_an_encrypted_history_is_stored_whole(orm):
    class Reversing:
        def encrypt(self, plaintext):
            return "reversed", plaintext[::-1]

        def decrypt(self, ciphername, ciphertext):
            return ciphertext[::-1]

    served = histories.langgraph_builder.compile(DjangoSaver(serde=EncryptedSerializer(Reversing())))
    with Chat(MekikApp(served, storage=orm)) as chat:
        chat.say("add 0 50")
        assert chat.say("count").reply == after(50)
    assert stored_bytes() == 0


def test_a_reader_whose_checkpoint_is_pruned_under_it_reads_the_new_one(orm, monkeypatch):
    def trim_and_join(pieces, manifest):
        monkeypatch.undo()
        chat.say("keep 30")
        return pieces.join(manifest)

    with Chat(MekikApp(graph, storage=orm)) as chat:
        chat.say("add 0 100")
        monkeypatch.setattr(Pieces, "join", trim_and_join)
        assert notes(DjangoSaver().get_tuple(thread(chat))) == [*map(prose, range(70, 100))]
    CheckpointPiece.objects.earliest("id").delete()
    with pytest.raises(StorageError, match="names a piece that is not stored"):
        DjangoSaver().get_tuple(thread(chat))
