import asyncio
import operator
import pickle
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command, interrupt

from mekik_django.engine.errors import StorageUnavailable
from mekik_django.engine.worker.runner import Runner
from mekik_django.engine.writing.checkpointer import TurnCheckpointer
from mekik_django.langgraph import DjangoSaver
from mekik_django.models import Conversation, JournalEntry, LangGraphCheckpoint, LangGraphWrite
from mekik_django.stores import OrmStorage
from mekik_django.testing import AsyncChat, Chat
from tests.langgraph_runtime.support import one_node, refund_agent

pytestmark = pytest.mark.django_db(transaction=True)


def thread(id):
    return {"configurable": {"thread_id": id}}


def count(state):
    return {"messages": [AIMessage(f"{len(state['messages'])} {state['messages'][-1].text}")]}


@pytest.mark.every_database
async def test_it_passes_langgraphs_conformance_suite():
    @checkpointer_test(name="DjangoSaver")
    async def saver():
        yield DjangoSaver()

    report = await validate(saver)
    assert [failure for result in report.results.values() for failure in result.failures] == []
    assert report.passed_all_base()
    assert report.results["prune"].passed


@pytest.mark.every_database
def test_on_its_own_it_keeps_threads_apart_whatever_their_ids():
    graph = one_node(lambda state: {"messages": [AIMessage(interrupt("?"))]}, checkpointer=DjangoSaver())
    ids = ["a", "A", "a ", "a\0", "é" * 500]
    for id in ids:
        graph.invoke({"messages": ["hi"]}, thread(id))
    for id in ids:
        state = graph.invoke(Command(resume=id), thread(id))
        assert [message.text for message in state["messages"]] == ["hi", id]


@pytest.mark.every_database
def test_a_conversation_keeps_one_checkpoint_and_takes_it_along_when_deleted():
    agent, refunded = refund_agent(5, 6)
    with Chat(agent) as chat:
        first, second = chat.say("go").pending
        chat.answer("Approve", to=first)
        assert chat.answer("Approve", to=second).reply == "refunded 5 | refunded 6"
        assert (LangGraphCheckpoint.objects.count(), JournalEntry.objects.count()) == (1, 0)
        assert chat.say("a\0b").status == "finished"
        assert chat.say("go").status == "interrupted"
    assert sorted(refunded) == [5, 6]
    assert LangGraphWrite.objects.exists()
    Conversation.objects.all().delete()
    assert (LangGraphCheckpoint.objects.count(), LangGraphWrite.objects.count()) == (0, 0)


def test_a_subclass_that_writes_in_its_own_way_is_called():
    class Audited(DjangoSaver):
        def put(self, config, checkpoint, metadata, new_versions):
            steps.append(metadata["step"])
            return super().put(config, checkpoint, metadata, new_versions)

    steps = []
    with Chat(one_node(count, checkpointer=Audited())) as chat:
        assert [chat.say(text).reply for text in "ab"] == ["1 a", "3 b"]
    assert steps == [-1, 0, 1, 2, 3, 4]


async def test_such_a_subclass_writes_nothing_if_the_lease_is_lost_just_before(workers, monkeypatch):
    class Audited(DjangoSaver):
        def put(self, config, checkpoint, metadata, new_versions):
            steps.append(metadata["step"])
            return super().put(config, checkpoint, metadata, new_versions)

    def steal(draft):
        draft.conversation.holder = "another process"

    async def check_and_lose(self, thread_id):
        await check(self, thread_id)
        await self.storage.commit(thread_id, steal)

    async def run_and_end(self):
        try:
            await run(self)
        finally:
            ended.set()

    steps, ended, check, run = [], asyncio.Event(), TurnCheckpointer.before_step, Runner.run
    monkeypatch.setattr(TurnCheckpointer, "before_step", check_and_lose)
    monkeypatch.setattr(Runner, "run", run_and_end)
    async with AsyncChat(one_node(count, checkpointer=Audited())) as chat:
        await chat.send_frame({"type": "text", "data": {"text": "a"}})
        await ended.wait()
    assert steps == []


def test_such_a_subclass_writes_again_when_the_database_is_back(monkeypatch):
    class Audited(DjangoSaver):
        def put(self, *args):
            return super().put(*args)

    def refuse_once(storage):
        monkeypatch.undo()
        refused.append(storage)
        raise StorageUnavailable("the database is starting up")

    refused = []
    monkeypatch.setattr(OrmStorage, "atomic", refuse_once)
    with Chat(one_node(count, checkpointer=Audited())) as chat:
        assert (chat.say("a").reply, len(refused)) == ("1 a", 1)


@pytest.mark.every_database
def test_a_bytearray_comes_back_as_it_was_written():
    saver = DjangoSaver()
    config = saver.put(thread("t"), empty_checkpoint(), {}, {})
    saver.put_writes(config, [("image", bytearray(b"abc")), ("size", 3)], "task")
    assert saver.get_tuple(config).pending_writes == [("task", "image", b"abc"), ("task", "size", 3)]


@pytest.mark.every_database
def test_pruning_takes_the_writes_whose_checkpoint_was_never_stored():
    with Chat(one_node(count)) as chat:
        chat.say("one")
        lost = {"configurable": {"thread_id": chat.conversation_id, "checkpoint_id": "lost"}}
        DjangoSaver().put_writes(lost, [("messages", [])], "task")
        assert LangGraphWrite.objects.get().conversation_id == chat.conversation_id
        assert chat.say("two").reply == "3 two"
    assert (LangGraphCheckpoint.objects.count(), LangGraphWrite.objects.count()) == (1, 0)


def test_keep_checkpoints_keeps_the_history(settings):
    settings.MEKIK = {"KEEP_CHECKPOINTS": True}
    with Chat(one_node(count)) as chat:
        chat.say("one")
        chat.say("two")
    assert len(list(DjangoSaver().list(thread(chat.conversation_id)))) == 6


def test_pruning_keeps_what_a_delta_channel_and_a_lasting_subgraph_need():
    class Log(TypedDict):
        input: str
        reply: str
        seen: Annotated[list, DeltaChannel(lambda seen, writes: [*seen, *(x for w in writes for x in w)])]

    class Inner(TypedDict):
        calls: Annotated[int, operator.add]

    inner = one_node(lambda state: {"calls": 1}, Inner, checkpointer=True)

    def node(state: Log):
        calls = inner.invoke({"calls": 0})["calls"]
        return {"seen": [state["input"]], "reply": f"{calls} {''.join(state['seen'])}"}

    with Chat(one_node(node, Log)) as chat:
        assert [chat.say(text).reply for text in "abcd"] == ["1 ", "2 a", "3 ab", "4 abc"]
    assert (LangGraphCheckpoint.objects.count(), LangGraphWrite.objects.count()) == (2, 0)


def test_a_lasting_subgraphs_delta_channel_leaves_one_checkpoint_too():
    class Log(TypedDict):
        seen: Annotated[list, DeltaChannel(lambda seen, writes: [*seen, *(x for w in writes for x in w)])]

    inner = one_node(lambda state: {"seen": ["-"]}, Log, checkpointer=True)

    def node(state):
        return {"messages": AIMessage("".join(inner.invoke({"seen": [state["messages"][-1].text]})["seen"]))}

    with Chat(one_node(node)) as chat:
        assert [chat.say(text).reply for text in "abc"] == ["a-", "a-b-", "a-b-c-"]
    assert LangGraphCheckpoint.objects.count() == 2


def test_the_latest_checkpoint_is_the_last_stored_whatever_the_clocks_say():
    saver, earlier, later = DjangoSaver(), empty_checkpoint(), empty_checkpoint()
    saver.put(saver.put(thread("t"), later, {}, {}), earlier, {}, {})
    assert saver.get(thread("t"))["id"] == earlier["id"]


def test_it_neither_writes_nor_reads_a_pickle():
    saver = DjangoSaver(serde=JsonPlusSerializer(pickle_fallback=True))
    with pytest.raises(ValueError, match="pickles"):
        saver.put(thread("t"), {**empty_checkpoint(), "channel_values": {"x": object()}}, {}, {})
    saver.put(thread("t"), empty_checkpoint(), {}, {})
    LangGraphCheckpoint.objects.update(encoding="pickle", document=pickle.dumps({}))
    with pytest.raises(ValueError, match="pickles"):
        saver.get(thread("t"))
