"""The model is told what was said past it, by the agent loop and by LangGraph alike."""

from datetime import timedelta

import pytest
from langchain.agents import create_agent
from langgraph.graph import MessagesState

from mekik_django import MekikApp, mekik
from mekik_django.agents import run_agent
from mekik_django.app import service_of
from mekik_django.engine.rules import takeover
from mekik_django.engine.rules.mailbox import MAX_MISSED, OVERTAKEN
from mekik_django.stores import InMemoryStorage
from mekik_django.testing import AsyncChat, ScriptedChatModel
from tests.agents.support import agent_app, node_app, told
from tests.langgraph_runtime.support import chat_with, one_node


def script(messages):
    if messages[-1].text == "boom":
        raise ValueError("the model is down")
    return "ok"


@pytest.fixture
def model():
    return ScriptedChatModel(script)


@pytest.fixture(params=["loop", "langgraph"])
def app(request, model):
    if request.param == "loop":
        return agent_app(model)
    return MekikApp(create_agent(model, []), storage=InMemoryStorage())


def heard(model):
    told(model)
    return [(message.type, message.text) for message in model.requests[-1].messages]


async def test_a_takeover_and_remembered_posts_reach_the_model_once(app, model):
    async with AsyncChat(app) as chat:
        id = chat.conversation_id
        await chat.say("hello")
        await service_of(app).app.storage.commit(id, lambda draft: takeover.take_over(draft, "1"))
        await chat.say("it is broken")
        await app.apost(id, "I will send a new one.", author="Amy")
        await app.apost(id, "A mere notice.")
        await app.apost(id, "It has shipped.", remember=True)
        await app.ahand_back(id)
        await chat.say("when?")
        await chat.say("thanks")
    assert heard(model) == [
        ("human", "hello"),
        ("ai", "ok"),
        ("human", "it is broken"),
        ("ai", "[Amy, a member of staff, wrote:] I will send a new one."),
        ("ai", "It has shipped."),
        ("human", "when?"),
        ("ai", "ok"),
        ("human", "thanks"),
    ]


async def test_the_model_is_warned_of_a_queued_message_that_a_takeover_has_overtaken(app, model):
    async with AsyncChat(app) as chat:
        id = chat.conversation_id
        await service_of(app).app.storage.commit(id, lambda draft: takeover.take_over(draft, "1"))
        for words in "Ship to Oslo.", "By air.":
            await app.asend(id, words, after=timedelta(0))
        await chat.advance(timedelta(0))
        await chat.say("No, Bergen.")
        await app.ahand_back(id)
        await chat.wait()
        await chat.wait()
    assert [text for _, text in heard(model)] == [
        "No, Bergen.",
        OVERTAKEN,
        "Ship to Oslo.",
        "ok",
        OVERTAKEN,
        "By air.",
    ]


async def test_an_agent_without_a_history_is_told_though_its_node_pauses_first(model):
    async def agent(state, ctx):
        await run_agent(ctx, model, await mekik.ask(ctx, "Which order?"))

    async with AsyncChat(node_app(agent)) as chat:
        for post in "It has shipped.", "It is late.":
            await chat.app.apost(chat.conversation_id, post, remember=True)
            await chat.say("hello")
            await chat.say("ORD-1")
            assert heard(model)[1:] == [("ai", post), ("human", "ORD-1")]


async def test_what_was_missed_outlasts_a_turn_that_fails(app, model):
    async with AsyncChat(app) as chat:
        await app.apost(chat.conversation_id, "It has shipped.", remember=True)
        assert (await chat.say("boom")).status == "error"
        await chat.say("again")
    assert heard(model).count(("ai", "It has shipped.")) == 1


async def test_only_the_latest_missed_messages_are_kept(app, model):
    async with AsyncChat(app) as chat:
        for number in range(MAX_MISSED + 5):
            await app.apost(chat.conversation_id, str(number), remember=True)
        await chat.say("hello")
    assert [text for kind, text in heard(model) if kind == "ai"] == list(map(str, range(5, MAX_MISSED + 5)))


async def test_a_missed_post_is_not_taken_for_the_reply_of_a_graph_that_says_nothing():
    async with chat_with(one_node(lambda state: {}, MessagesState)) as chat:
        await chat.app.apost(chat.conversation_id, "From Amy.", author="Amy")
        turn = await chat.say("hello")
    assert (turn.status, turn.reply) == ("finished", "")
