"""A word counts as one token. "pay the bill" and the call that it gets come to five."""

import asyncio
import io
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db.models import F, Sum
from django.utils import timezone
from langchain_core.language_models import BaseChatModel, FakeListChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from mekik_django import MekikApp, mekik
from mekik_django.a2a import a2a_urls
from mekik_django.agents import ask_model, run_agent
from mekik_django.auth import Identity
from mekik_django.engine.worker import runner
from mekik_django.exceptions import OverBudget
from mekik_django.mcp import mcp_urls
from mekik_django.models import Conversation, TokenUsage
from mekik_django.testing import AsyncChat, Chat, ScriptedChatModel
from mekik_django.usage import Budget
from tests.agents.support import APPROVED, agent_app, call, node_app, states
from tests.doors.callers import message, request, state, status_text

pytestmark = pytest.mark.every_database

DAY = timedelta(days=1)
SPENT = "No more today."
FIVE = Budget(tokens=5, per=DAY, message=SPENT)

closed = agent_app(ScriptedChatModel([]), app={"budget": Budget(0, DAY, SPENT), "name": "closed"})
urlpatterns = []


def echo(messages):
    return "ok"


def in_a_tenant(credential):
    name, _, tenant = credential.token.partition("@")
    return Identity(name, tenant=tenant)


def test_usage_can_be_summed_by_owner_tenant_app_model_and_day(make_agent):
    app = make_agent(ScriptedChatModel(echo), authenticator=in_a_tenant)
    for token, text in ("ada@acme", "one two"), ("ada@acme", "three"), ("bob@", "four"):
        with Chat(app, token=token) as chat:
            chat.say(text)
    groups = TokenUsage.objects.values_list("owner_id", "tenant", "app", "model", "day").order_by("owner_id")
    assert list(groups.annotate(Sum("input_tokens"), Sum("output_tokens"))) == [
        ("ada", "acme", "agent", "scripted", timezone.localdate(), 3, 2),
        ("bob", "", "agent", "scripted", timezone.localdate(), 1, 1),
    ]


def test_a_spent_budget_lets_an_answer_through_and_stops_the_next_call_to_the_model(make_agent):
    model = ScriptedChatModel([call("pay"), "It is paid."])
    with Chat(make_agent(model, budget=FIVE)) as chat:
        assert chat.say("pay the bill").status == "interrupted"
        turn = chat.answer(APPROVED)
        assert (states(turn), turn.reply.removeprefix("⚠️ ")) == ([("pay", "completed")], SPENT)
        assert chat.say("and now?").frames == [
            {"type": "error", "data": {"code": "over_budget", "message": SPENT}}
        ]
    assert (len(model.requests), TokenUsage.objects.count()) == (1, 1)
    assert Conversation.objects.get().turn_number == 2


def test_a_budget_is_one_owners_in_one_tenant_outlives_their_chats_and_ends_with_its_period(make_agent):
    app = make_agent(ScriptedChatModel(echo), budget=FIVE, authenticator=in_a_tenant)

    def status(token):
        with Chat(app, token=token) as chat:
            return chat.say("one two three four").status

    assert [status(token) for token in ("ada@acme", "ada@other", "ADA@acme")] == ["finished"] * 3
    Conversation.objects.all().delete()
    assert status("ada@acme") == "over_budget"
    TokenUsage.objects.update(created_at=F("created_at") - DAY)
    assert status("ada@acme") == "finished"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_function_gives_each_conversation_its_budget_and_the_server_is_held_to_it(is_async):
    def plan(conversation):
        return None if conversation.tenant == "paying" else Budget(0, DAY, SPENT)

    async def async_plan(conversation):
        return plan(conversation)

    app = agent_app(ScriptedChatModel(echo), app={"budget": async_plan if is_async else plan, "orm": True})
    ada = User.objects.create(username="ada")
    app.send(app.start(ada, tenant="paying"), "hello")
    with pytest.raises(OverBudget, match=SPENT):
        app.send(app.start(ada), "hello")
    with Chat(app) as chat:
        assert chat.say("hello").status == "over_budget"


async def test_a_typed_answer_passes_and_a_message_that_was_queued_in_time_is_told():
    model, heard = ScriptedChatModel(echo), []

    async def node(state, ctx):
        heard.append(state["input"])
        await mekik.approve(ctx, "Begin?")
        await run_agent(ctx, model, "one two three four", stream=False)
        return {"reply": await mekik.ask(ctx, "Which city?")}

    async with AsyncChat(node_app(node, budget=FIVE, when_busy="queue")) as chat:
        await chat.say("first")
        assert (await chat.say("second")).status == "queued"
        await chat.answer(APPROVED)
        assert (await chat.say("Ankara")).reply == "Ankara"
        assert (await chat.wait()).reply == f"⚠️ {SPENT}"
    assert set(heard) == {"first"}


async def test_the_result_has_the_usage_and_a_stop_is_replayed_whatever_the_budget_is_then():
    model, budget, results = ScriptedChatModel([call("look"), "Never said."]), [FIVE], []

    def look() -> str:
        """Look."""
        return "seen"

    async def node(state, ctx):
        results.append(await run_agent(ctx, model, state["input"], tools=[look]))
        await mekik.approve(ctx, "Anything else?")

    async with AsyncChat(node_app(node, budget=lambda conversation: budget[0])) as chat:
        assert (await chat.say("one two three")).reply == SPENT
        budget[0] = None
        assert (await chat.answer(APPROVED)).status == "finished"
    usage = {"input_tokens": 3, "output_tokens": 2, "total_tokens": 5}
    assert [(each.text, each.gave_up, each.usage) for each in results] == [(SPENT, True, usage)] * 2
    assert results[1].messages[0].usage_metadata == usage


async def test_ask_model_raises_and_never_passes_the_sentence_off_as_a_reply():
    model, replies = ScriptedChatModel(echo), []

    async def node(state, ctx):
        for _ in range(2):
            replies.append((await ask_model(ctx, model, ["one two three four"], stream=False)).text)

    async with AsyncChat(node_app(node, budget=FIVE)) as chat:
        turn = await chat.say("go")
    assert (turn.status, turn.reply, replies) == ("error", f"⚠️ {SPENT}", ["ok"])


class Silent(FakeListChatModel):
    def bind_tools(self, tools, **options):
        return self


@pytest.mark.parametrize("budget", [FIVE, None])
def test_a_model_that_reports_no_usage_is_named_once_if_there_is_a_budget(make_agent, caplog, budget):
    runner._warn_of_no_usage.cache_clear()
    with Chat(make_agent(Silent(responses=["ok"]), budget=budget)) as chat:
        assert [chat.say("hello").status for _ in range(3)] == ["finished"] * 3
    assert caplog.text.count("'Silent' reports no token usage") == (1 if budget else 0)


@pytest.mark.urls(__name__)
def test_an_a2a_or_mcp_caller_is_given_the_sentence(client, monkeypatch):
    monkeypatch.setitem(globals(), "urlpatterns", [*a2a_urls(closed), *mcp_urls(closed, name="desk")])

    def post(door, method, **params):
        return client.post(door, request(method, **params), content_type="application/json").json()["result"]

    task = post("/a2a", "message/send", message=message("hello"))
    assert (state(task), status_text(task)) == ("rejected", f"over_budget: {SPENT}")
    result = post("/mcp", "tools/call", name="desk", arguments={"message": "hello"})["structuredContent"]
    assert (result["status"], result["reply"]) == ("refused", f"over_budget: {SPENT}")


def test_usage_goes_with_its_user_or_when_pruning_is_asked_for():
    app = agent_app(ScriptedChatModel(echo), app={"orm": True})
    for user in User.objects.create(username="ada"), None, None:
        with Chat(app, user=user) as chat:
            chat.say("hello")
    User.objects.all().delete()
    TokenUsage.objects.exclude(conversation_id=chat.conversation_id).update(
        created_at=timezone.now() - 2 * DAY
    )
    counts = []
    for options in [], ["--usage", "--dry-run"], ["--usage", "--app=other"], ["--usage"]:
        call_command("mekik_prune", "--days=1", *options, stdout=io.StringIO())
        counts.append(TokenUsage.objects.count())
    assert counts == [2, 2, 2, 1]


def test_a_budget_that_makes_no_sense_is_named():
    with pytest.raises(ValueError, match="timedelta above zero, not 86400"):
        Budget(tokens=5, per=86400)
    with pytest.raises(ValueError, match="whole number from 0, not '5'"):
        Budget(tokens="5", per=DAY)
    with pytest.raises(ImproperlyConfigured, match="budget takes a Budget"):
        agent_app(ScriptedChatModel(echo), app={"budget": 5})


class ReportsUsageLast(BaseChatModel):
    """As OpenAI's does. It never gets that far."""

    _llm_type = "unfinished"
    content: str | list

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, *args, **options):
        raise NotImplementedError

    async def _astream(self, *args, **options):
        yield ChatGenerationChunk(message=AIMessageChunk(self.content))
        await asyncio.Event().wait()


@pytest.mark.parametrize(
    "content", ["Twenty-four characters..", [{"type": "text", "text": "Twenty-four characters.."}]]
)
def test_a_reply_that_is_stopped_before_its_usage_counts_as_an_estimate(make_agent, content):
    with Chat(make_agent(ReportsUsageLast(content=content), budget=FIVE)) as chat:
        chat.send_frame({"type": "text", "data": {"text": "12 letters.."}})
        while chat.receive()["type"] != "genui":
            pass
        chat.send_frame({"type": "abort"})
        assert chat.wait().status == "aborted"
        rows = TokenUsage.objects.values_list("input_tokens", "output_tokens", "is_estimate")
        assert list(rows) == [(3, 6, True)]
        assert chat.say("again").frames[0]["data"]["code"] == "over_budget"


@pytest.mark.parametrize("is_async", [True, False])
def test_a_langgraph_node_repeats_its_call_to_reach_its_answer_and_makes_no_further_one(is_async):
    model, paid = ScriptedChatModel(echo), []

    def node(state):
        model.invoke("one two three four five")
        paid.append(interrupt({"title": "Pay?"}))
        model.invoke("and now?")

    async def async_node(state):
        await model.ainvoke("one two three four five")
        paid.append(interrupt({"title": "Pay?"}))
        await model.ainvoke("and now?")

    graph = StateGraph(MessagesState).add_node("pay", async_node if is_async else node).add_edge(START, "pay")
    with Chat(MekikApp(graph.compile(), budget=FIVE)) as chat:
        assert chat.say("go").status == "interrupted"
        assert (chat.answer("yes").reply, paid, len(model.requests)) == (f"ok\n⚠️ {SPENT}", ["yes"], 2)


async def test_a_budget_function_that_fails_blocks_no_answer_and_fails_a_new_turn():
    plans = [None, None]

    async def node(state, ctx):
        return {"reply": await mekik.ask(ctx, "Which city?")}

    async with AsyncChat(node_app(node, budget=lambda conversation: plans.pop())) as chat:
        await chat.say("weather")
        assert (await chat.say("Ankara")).reply == "Ankara"
        assert (await chat.say("weather")).status == "error"
