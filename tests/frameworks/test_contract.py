"""What holds on every runtime. Where one cannot keep a point, its name is beside that test."""

import asyncio
import json
from datetime import timedelta
from itertools import product
from typing import Annotated

import pytest
from django import forms
from django.contrib.auth.models import Group, User
from pydantic import AfterValidator

from mekik_django import MekikApp, mekik
from mekik_django.agent_core.endings import CUT_OFF_TEXT, REFUSED_TEXT
from mekik_django.agent_core.memory import MAX_EXCHANGES
from mekik_django.approvals import Approval, Policy
from mekik_django.engine.worker.serving import stop_workers
from mekik_django.models import TokenUsage
from mekik_django.testing import AsyncChat, Chat
from mekik_django.usage import Budget
from tests.agents.providers import FILTERED, JUST_ENDS, STALLS, TOKEN_LIMIT, Call, Refusal, Reply
from tests.frameworks.desks import MODEL, RUNTIMES, SYSTEM, desk
from tests.frameworks.support import APPROVED, Fickle, call, chat_with, last_request, one_turn, states, told
from tests.langgraph_runtime.support import Crash, until
from tests.servers import bot_texts, of_type

DAY = timedelta(days=1)
STAFF = "shop.approve_refund"
IMAGE = {"type": "image", "mime_type": "image/png", "base64": "iVBORw0KGgo="}
#: The OpenAI Agents SDK drops a chat completion's finish reason. test_openai_agents.py has what can be known.
TOLD_WHY = [each for each in product(RUNTIMES, ["chat", "responses"]) if each != ("openai_agents", "chat")]


class AmountForm(forms.Form):
    amount = forms.IntegerField(min_value=1)


@pytest.fixture(params=RUNTIMES)
def runtime(request):
    return request.param


@pytest.fixture
def make(runtime, provider):
    return lambda *tools, api="responses", **approvals: desk(runtime, provider.url, tools, approvals, api)


def amount_in(pause):
    """LangChain's middleware has a word of its own for the arguments."""
    return (pause.payload.get("params") or pause.payload["args"])["amount"]


def but_langgraph(why):
    """A LangGraph agent brings its own loop, so `why` says what that does instead."""
    return pytest.mark.parametrize("runtime", [name for name in RUNTIMES if name != "langgraph"])


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_text_streams_once_and_a_tool_shows_as_a_trace(make, provider, refund, api):
    provider.script += [Reply("Let me look.", call("refund", amount=40)), Reply("It is done.")]
    turn = await one_turn(make(refund, api=api))
    pieces = [frame["chunk"].get("content", "").strip() for frame in of_type(turn.frames, "genui")]
    assert (turn.status, bot_texts(turn.frames)) == ("finished", [])
    assert "".join(pieces).replace(" ", "") == "Letmelook.Itisdone."
    assert states(turn) == [("refund", "completed")]
    assert of_type(turn.frames, "tool_call")[0]["data"]["params"] == {"amount": 40}
    assert turn.tool_calls[0]["result"] == "refunded 40"
    assert all(request["stream"] for request in provider.requests)


async def test_a_pause_repeats_no_round_and_no_call(make, provider, refund, refunded):
    looked = []

    def look() -> str:
        """Look the order up."""
        looked.append(True)
        return "paid 40"

    provider.script += [Reply("One moment.", call("look")), Reply(call("refund", amount=40)), Reply("Done.")]
    async with chat_with(make(look, refund, refund=Approval())) as chat:
        paused = await chat.say("go")
        assert (paused.status, refunded) == ("interrupted", [])
        assert (paused.pending[0].payload["tool"], amount_in(paused.pending[0])) == ("refund", 40)
        turn = await chat.answer(APPROVED)
    assert (turn.status, turn.reply.strip()) == ("finished", "Done.")
    traces = {frame["data"]["id"]: frame["data"] for frame in of_type(chat.frames, "tool_call")}
    assert [(each["name"], each["status"]) for each in traces.values()] == [
        ("look", "completed"),
        ("refund", "completed"),
    ]
    assert (looked, refunded, told(provider)) == ([True], [40], ["paid 40", "refunded 40"])


async def test_each_call_of_a_round_has_its_own_decision(make, provider, refund, refunded):
    provider.script += [Reply(*(call("refund", amount=each) for each in (10, 20, 10))), Reply("Done.")]
    asked = []
    async with chat_with(make(refund, refund=Approval())) as chat:
        await chat.say("go")
        while chat.pending:
            asked += map(amount_in, chat.pending)
            answers = {p.id: {"approved": amount_in(p) == 10, "reason": "too much"} for p in chat.pending}
            await chat.send_frame({"type": "resume", "answers": answers})
            turn = await chat.wait()
    assert (turn.status, sorted(asked), refunded) == ("finished", [10, 10, 20], [10, 10])
    assert sorted("too much" in text for text in told(provider)) == [False, False, True]


def test_two_of_the_staff_decide_and_the_customer_cannot(make, provider, refund, refunded):
    provider.script += [Reply(call("refund", amount=900)), Reply("Done.")]
    app = MekikApp(make(refund, refund=lambda amount: Approval(permission=STAFF, quorum=amount // 400)))
    first, second = (User.objects.create_superuser(name) for name in ("first", "second"))
    with Chat(app, timeout=30) as chat:
        answers = {chat.say("go").pending[0].id: APPROVED}
        assert chat.answer(APPROVED).status == "forbidden"
        assert (app.answer(chat.conversation_id, answers, user=first), refunded) == (False, [])
        assert app.answer(chat.conversation_id, answers, user=second)
        assert (chat.wait().status, refunded) == ("finished", [900])


async def test_a_deadline_declines_the_call(make, provider, refund, refunded):
    provider.script += [Reply(call("refund", amount=40)), Reply("Sorry.")]
    async with chat_with(make(refund, refund=Approval(timeout=DAY))) as chat:
        await chat.say("go")
        await chat.advance(DAY)
        assert ((await chat.wait()).status, refunded) == ("finished", [])


@pytest.mark.parametrize(("edited", "paid"), [(25, [25]), (900, [])])
async def test_an_edit_reaches_the_tool_unless_it_needs_another_approver(
    make, provider, refund, refunded, edited, paid
):
    def rule(amount):
        return Approval(form=AmountForm, permission=STAFF if amount > 500 else None)

    provider.script += [Reply(call("refund", amount=40)), Reply("Done.")]
    async with chat_with(make(refund, refund=rule)) as chat:
        await chat.say("go")
        turn = await chat.answer({**APPROVED, "data": {"amount": edited}})
    assert (turn.status, refunded) == ("finished", paid)


@but_langgraph("its approver sees the arguments as the model wrote them")
@pytest.mark.parametrize(("edited", "paid"), [(4000, [4000]), (2500, [])])
async def test_a_check_that_converts_an_amount_does_not_convert_the_approved_one(
    make, provider, refunded, edited, paid
):
    def refund(amount: Annotated[int, AfterValidator(lambda euros: euros * 100)]) -> str:
        """Refund an amount."""
        refunded.append(amount)
        return "refunded"

    provider.script += [Reply(call("refund", amount=40)), Reply("Done.")]
    async with chat_with(make(refund, refund=Approval(form=AmountForm))) as chat:
        assert amount_in((await chat.say("go")).pending[0]) == 4000
        await chat.answer({**APPROVED, "data": {"amount": edited}})
    assert refunded == paid


def test_a_plain_tool_has_the_orm_and_the_turns_context(make, provider):
    def count_groups() -> str:
        """Count the groups."""
        return f"{Group.objects.count()} in {mekik.get_context().thread_id}"

    Group.objects.create(name="one")
    provider.script += [Reply(call("count_groups")), Reply("Done.")]
    with Chat(make(count_groups), timeout=30) as chat:
        chat.say("go")
    assert told(provider) == [f"1 in {chat.conversation_id}"]


@but_langgraph("its tools are atomic through mekik.tool")
def test_an_atomic_tool_that_fails_has_written_nothing(make, provider):
    def add_group(name: str) -> str:
        """Add a group."""
        Group.objects.create(name=name)
        if name == "bad":
            raise mekik.UserError("not that one")
        return "added"

    provider.script += [Reply(call("add_group", name="bad"), call("add_group", name="good")), Reply("Done.")]
    with Chat(make(add_group, add_group=Policy(atomic=True)), timeout=30) as chat:
        assert sorted(states(chat.say("go"))) == [("add_group", "completed"), ("add_group", "error")]
    assert list(Group.objects.values_list("name", flat=True)) == ["good"]
    assert ["not that one" in text for text in told(provider)] == [True, False]


@but_langgraph("its middleware decides whether a tool's exception ends the turn")
async def test_a_tools_exception_is_told_without_its_words_and_not_tried_again(make, provider, refund):
    tried = []

    def look() -> str:
        """Look the order up."""
        tried.append(True)
        raise RuntimeError("the password is hunter2")

    provider.script += [Reply(call("look")), Reply(call("refund", amount=40)), Reply("Done.")]
    async with chat_with(make(look, refund, refund=Approval())) as chat:
        assert states(await chat.say("go")) == [("look", "error")]
        assert ((await chat.answer(APPROVED)).status, tried) == ("finished", [True])
    assert "may have taken effect" in told(provider)[0]
    assert "hunter2" not in json.dumps([chat.frames, provider.requests])


async def test_wrong_arguments_and_unknown_tools_run_nothing(make, provider, refund, refunded):
    provider.script += [Reply(call("refund", amount="all"), call("shred")), Reply("Sorry.")]
    turn = await one_turn(make(refund))
    assert (turn.status, turn.reply, refunded, len(told(provider))) == ("finished", "Sorry.", [], 2)


async def answer_after_a_deploy(before, after, answer):
    async with AsyncChat(before, timeout=30) as first:
        assert (await first.say("go")).status == "interrupted"
    await stop_workers(grace=0)
    hello = {"userId": first.user_id, "conversationId": first.conversation_id}
    async with AsyncChat(after, hello=hello, timeout=30) as chat:
        return await chat.answer(answer)


@but_langgraph("the turn fails, and no call runs")
@pytest.mark.parametrize(
    ("answer", "paid"), [({"approved": False}, []), ({"approved": True, "data": {"amount": 25}}, [25])]
)
async def test_a_decision_stands_though_a_deploy_removes_the_approval(
    make, provider, refund, refunded, answer, paid
):
    provider.script += [Reply(call("refund", amount=40)), Reply("Done.")]
    turn = await answer_after_a_deploy(make(refund, refund=Approval(form=AmountForm)), make(refund), answer)
    assert (turn.status, refunded) == ("finished", paid)


async def test_a_call_that_has_run_is_not_put_to_an_approval_that_a_deploy_adds(
    make, provider, refund, refunded
):
    def mail() -> str:
        """Write to the customer."""
        return "sent"

    provider.script += [Reply(call("refund", amount=40)), Reply(call("mail")), Reply("Done.")]
    before, after = (
        make(refund, mail, mail=Approval()),
        make(refund, mail, mail=Approval(), refund=Approval()),
    )
    turn = await answer_after_a_deploy(before, after, APPROVED)
    assert (turn.status, refunded, told(provider)) == ("finished", [40], ["refunded 40", "sent"])


async def test_history_lasts_across_a_restart(make, provider, refund):
    provider.script += [Reply(call("refund", amount=40)), Reply("It is refunded."), Reply("Yes.")]
    async with AsyncChat(make(refund), timeout=30) as first:
        await first.say("Refund my kettle")
    await stop_workers(grace=0)
    hello = {"userId": first.user_id, "conversationId": first.conversation_id}
    async with AsyncChat(make(refund), hello=hello, timeout=30) as chat:
        await chat.say("Are you sure?")
    request = last_request(provider)
    places = [request.index(text) for text in ("Refund my kettle", "It is refunded.", "Are you sure?")]
    assert (places, request.count(SYSTEM), request.count("Are you sure?")) == (sorted(places), 1, 1)


@but_langgraph("the graph's own state holds its messages")
async def test_history_is_bounded(make, provider):
    async with chat_with(make()) as chat:
        for number in range(10):
            provider.script.append(Reply("Noted."))
            await chat.say(f"message {number}: " + "x" * 7_900)
    assert ["message 0:" in last_request(provider), "message 5:" in last_request(provider)] == [False, True]
    assert last_request(provider).count("Noted.") <= MAX_EXCHANGES


def test_usage_is_stored_once_and_a_spent_budget_stops_the_next_round(make, provider, refund, refunded):
    provider.script += [Reply(call("refund", amount=40))]
    app = MekikApp(make(refund, refund=Approval()), budget=Budget(37, DAY, "No more today."))
    with Chat(app, timeout=30) as chat:
        chat.say("go")
        assert "No more today." in chat.answer(APPROVED).reply
        assert (chat.say("and now?").status, refunded) == ("over_budget", [40])
    assert list(TokenUsage.objects.values_list("model", "input_tokens", "output_tokens")) == [(MODEL, 30, 7)]


async def test_an_image_reaches_the_model(runtime, make, provider):
    def with_image(text):
        content = [{"type": "text", "text": text}, IMAGE]
        shapes = {"ilmek": {"input": content}, "langgraph": {"messages": [("user", content)]}}
        return shapes.get(runtime, content)

    provider.script.append(Reply("A dent."))
    assert (await one_turn(make(), "See this", input=with_image)).reply == "A dent."
    assert "data:image/png;base64,iVBORw0KGgo=" in last_request(provider)


async def test_an_abort_lets_a_running_tool_finish_and_asks_the_model_nothing_more(make, provider):
    begun, may_end = asyncio.Event(), asyncio.Event()

    async def pay() -> str:
        """Pay."""
        begun.set()
        await may_end.wait()
        return "paid"

    provider.script += [Reply(call("pay"))]
    async with chat_with(make(pay)) as chat:
        await chat.send_frame({"type": "text", "data": {"text": "go"}})
        await begun.wait()
        await chat.send_frame({"type": "abort"})
        await chat.send_frame({"type": "resume", "answers": {"none": True}})
        await until(chat, "error")  # Frames are handled in order, so the abort has been.
        may_end.set()
        turn = await chat.wait()
        assert (turn.status, len(provider.requests)) == ("aborted", 1)
        assert of_type(chat.frames, "tool_call")[-1]["data"]["status"] == "completed"

        provider.script += [Reply("It was paid.")]
        await chat.say("Did it work?")
    assert told(provider) == ["paid"]


async def test_an_abort_cuts_a_round_off(make, provider):
    provider.script += [Reply("Well, let me", stop=STALLS)]
    async with chat_with(make()) as chat:
        await chat.send_frame({"type": "text", "data": {"text": "go"}})
        await until(chat, "genui")
        await chat.send_frame({"type": "abort"})
        assert (await chat.wait()).status == "aborted"
        assert await asyncio.to_thread(provider.hung_up.wait, 20)


@pytest.mark.parametrize(("runtime", "api"), TOLD_WHY)
@pytest.mark.parametrize("ending", ["filtered", "just ends", "refused"])
async def test_no_call_runs_from_a_reply_that_did_not_end_well(make, provider, refund, refunded, api, ending):
    reply, text = {
        "filtered": (Reply(call("refund", amount=40), stop=FILTERED[api]), REFUSED_TEXT),
        "just ends": (Reply(call("refund", amount=40), stop=JUST_ENDS), CUT_OFF_TEXT),
        "refused": (Reply(Refusal("I will not."), call("refund", amount=40)), ""),
    }[ending]
    provider.script += [reply]
    turn = await one_turn(make(refund, api=api))
    assert (turn.status, refunded, text in turn.reply) == ("error", [], True)


@but_langgraph("the turn fails")
@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_calls_that_hit_the_token_limit_are_made_again(make, provider, refund, refunded, api):
    cut = Reply(call("refund", amount=4), Call("refund", '{"amo'), stop=TOKEN_LIMIT[api])
    provider.script += [cut, Reply(call("refund", amount=40)), Reply("Done.")]
    turn = await one_turn(make(refund, api=api))
    assert (turn.status, refunded) == ("finished", [40])


# LangGraph marks such text as cut off, and the graph goes on.
@pytest.mark.parametrize(("runtime", "api"), [each for each in TOLD_WHY if each[0] != "langgraph"])
async def test_text_that_hit_the_token_limit_is_no_reply(make, provider, api):
    provider.script += [Reply("You are owed 4", stop=TOKEN_LIMIT[api])]
    turn = await one_turn(make(api=api))
    assert (turn.status, CUT_OFF_TEXT in turn.reply) == ("error", True)


@pytest.mark.parametrize("runtime", ["function", "pydantic_ai", "openai_agents"])
async def test_a_crash_after_any_write_pays_once_what_was_approved(runtime, monkeypatch):
    """The tests of ilmek and of LangGraph have their own."""
    paid = {}

    def refund(order_id: str, amount: int) -> str:
        """Refund an amount."""
        paid[mekik.idempotency_key()] = amount
        return "Refunded."

    with Fickle() as provider:
        graph = desk(runtime, provider.url, [refund], {"refund": Approval()})
        for _ in Crash(monkeypatch).each():
            paid.clear()
            async with chat_with(graph) as chat:
                [pause] = (await chat.say("go")).pending
                assert (await chat.answer(APPROVED)).status == "finished"
            assert list(paid.values()) == [amount_in(pause)]
            traces = {
                each["data"]["id"]: each["data"]["status"] for each in of_type(chat.frames, "tool_call")
            }
            assert list(traces.values()) == ["completed"]
