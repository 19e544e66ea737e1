"""A customer's files in graphs that do more with a message than to hand it to a model."""

from base64 import b64encode
from typing import Annotated, Any, TypedDict

import pytest
from deepagents import create_deep_agent
from django.core.files.uploadedfile import SimpleUploadedFile
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, PIIMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import interrupt
from pydantic import BaseModel, Field

from mekik_django import MekikApp, mekik
from mekik_django.agent_core import attachments
from mekik_django.models import CheckpointPiece, LangGraphCheckpoint, LangGraphWrite
from mekik_django.testing import Chat, ScriptedChatModel
from mekik_django.uploads import Uploads
from tests.langgraph_runtime.support import call
from tests.uploads.conftest import stored_files  # noqa: F401
from tests.uploads.samples import PDF, photo, png

pytestmark = pytest.mark.usefixtures("stored_files")

PHOTO = b64encode(png()).decode()


class InOpenAisForm(TypedDict):
    messages: Annotated[list, add_messages(format="langchain-openai")]


def chat_with(graph):
    return Chat(MekikApp(graph, uploads=Uploads(types=["*/*"])), timeout=30)


def graph_of(node, state=MessagesState):
    return StateGraph(state).add_node("node", node).add_edge(START, "node").compile()


def counting(text):
    return ScriptedChatModel(lambda messages: f"{repr(messages).count(text)} of them")


def converting(model):
    return graph_of(lambda state: {"messages": [model.invoke(state["messages"])]}, InOpenAisForm)


def redacting(model):
    return create_agent(model, middleware=[PIIMiddleware("email")])


@pytest.mark.parametrize(
    ("build", "name", "content", "sign"),
    [
        (converting, "a.png", png(), PHOTO),
        (converting, "a.pdf", PDF, b64encode(PDF).decode()),
        (converting, "a.txt", b"it leaks", "it leaks"),
        (redacting, "a.txt", b"it leaks, says ada@example.org", "it leaks"),
    ],
    ids=["converted picture", "converted PDF", "converted text", "redacted text"],
)
def test_a_file_that_the_graph_rewrites_is_neither_stored_nor_doubled(build, name, content, sign, settings):
    settings.MEKIK = {"KEEP_CHECKPOINTS": True}
    with chat_with(build(counting(sign))) as chat:
        first = chat.say("See", files=[SimpleUploadedFile(name, content)])
        assert [first.reply, chat.say("And?").reply, chat.say("Well?").reply] == ["1 of them"] * 3
    stored = repr(
        [[*m.objects.values_list()] for m in (LangGraphCheckpoint, LangGraphWrite, CheckpointPiece)]
    )
    assert ("See" in stored, sign in stored) == (True, False)


def test_a_question_that_quotes_a_message_has_its_label_alone():
    with chat_with(graph_of(lambda state: interrupt({"about": state["messages"][-1]}))) as chat:
        [pending] = chat.say("See", files=[photo()]).pending
    assert ("photo.png" in repr(pending.payload), PHOTO in repr(pending.payload)) == (True, False)


def test_an_attachment_in_the_state_is_stored_as_a_dict():
    class State(TypedDict):
        input: str
        files: list
        reply: str

    async def keep(state):
        if files := await mekik.files(mekik.get_context()):
            return {"files": files, "reply": "Kept."}
        return {"reply": " ".join(state["files"][0])}

    with chat_with(graph_of(keep, State)) as chat:
        assert chat.say("See", files=[photo()]).reply == "Kept."
        assert chat.say("And?").reply == "id name content_type size"


def test_a_deep_agent_in_a_long_conversation_has_the_new_file_after_a_pause(monkeypatch):
    monkeypatch.setattr(attachments, "MAX_MESSAGES", 2)

    def refund() -> str:
        """Refund it."""
        return "done"

    def script(messages):
        return call("refund") if "See" in messages[-1].text else f"{repr(messages).count(PHOTO)} of them"

    middleware = [HumanInTheLoopMiddleware({"refund": True})]
    with chat_with(create_deep_agent(ScriptedChatModel(script), [refund], middleware=middleware)) as chat:
        chat.say("one")
        chat.say("two")
        chat.say("See", files=[photo()])
        assert chat.answer({"approved": True}).reply == "1 of them"


class Line(BaseModel):
    order: Any = Field(None, exclude=True)


class Order(BaseModel):
    lines: list[Line]

    def model_post_init(self, context):
        for line in self.lines:
            line.order = self


def test_a_state_may_point_back_at_itself_in_a_field_that_is_not_stored():
    class State(MessagesState):
        order: Order

    def node(state):
        return {"order": Order(lines=[Line()]), "messages": [counting(PHOTO).invoke(state["messages"])]}

    graph = graph_of(node, State)
    graph.checkpointer = InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=[Order]))
    with chat_with(graph) as chat:
        assert [chat.say("See", files=[photo()]).reply, chat.say("And?").reply] == ["1 of them"] * 2
