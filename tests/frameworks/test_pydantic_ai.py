"""What is particular to Pydantic AI. The rest is in test_contract.py."""

import asyncio
import json
from dataclasses import dataclass
from functools import partial

import pytest
from django import forms
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from pydantic import BaseModel
from pydantic_ai import Agent, ApprovalRequired, ModelRetry, NativeOutput, RunContext, Tool
from pydantic_ai.capabilities import Hooks
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import FunctionToolset

from mekik_django import MekikApp, mekik
from mekik_django.agent_core.endings import CUT_OFF_TEXT, GAVE_UP
from mekik_django.approvals import Approval, Policy, with_approvals
from mekik_django.integration import threads
from mekik_django.integration.pools import Pool
from mekik_django.testing import AsyncChat, Chat
from tests.agents.providers import TOKEN_LIMIT, Reply
from tests.frameworks.desks import pydantic_model
from tests.frameworks.support import APPROVED, call, chat_with, one_turn, states, told

STAFF = Approval(permission="shop.approve_refund")


class AmountForm(forms.Form):
    amount = forms.IntegerField()


class Quote(BaseModel):
    amount: int = 0


@pytest.fixture
def model(provider):
    return pydantic_model(provider.url)


async def test_its_marker_alone_asks_the_customer_about_that_call(model, provider, refund, refunded):
    provider.script += [Reply(call("refund", amount="40")), Reply("Done.")]
    async with chat_with(Agent(model, tools=[Tool(refund, requires_approval=True)])) as chat:
        [pause] = (await chat.say("go")).pending
        assert pause.payload == {"title": "Run refund?", "tool": "refund", "params": {"amount": 40}}
        assert (await chat.answer("perhaps")).status == "invalid_answer"
        assert ((await chat.answer(APPROVED)).reply, refunded) == ("Done.", [40])


@pytest.mark.parametrize(("answer", "paid"), [(True, [5, 900]), (False, [5])])
async def test_a_tool_may_find_that_it_needs_approval(model, provider, refunded, answer, paid):
    def refund(ctx: RunContext, amount: int) -> str:
        if amount > 500 and not ctx.tool_call_approved:
            raise ApprovalRequired
        refunded.append(amount)
        return "refunded"

    provider.script += [Reply(call("refund", amount=5)), Reply(call("refund", amount=900)), Reply("Done.")]
    async with chat_with(Agent(model, tools=[refund])) as chat:
        assert (await chat.say("go")).pending[0].payload["params"] == {"amount": 900}
        assert ((await chat.answer(answer)).status, refunded) == ("finished", paid)


async def test_a_star_is_for_marked_calls_and_a_name_holds_an_unmarked_one(model, provider, refund, refunded):
    def look() -> str:
        return "seen"

    marked = FunctionToolset([refund], id="shop").approval_required().prefixed("shop")
    for toolsets, name, rules in ([marked], "shop_refund", {"*": STAFF}), ([], "refund", {"refund": STAFF}):
        provider.script += [Reply(call("look")), Reply(call(name, amount=40))]
        agent = Agent(model, tools=[look, refund], toolsets=toolsets)
        async with chat_with(with_approvals(agent, rules)) as chat:
            assert (await chat.say("go")).pending[0].payload["tool"] == name
            assert ((await chat.answer(APPROVED)).status, refunded) == ("forbidden", [])


def test_what_cannot_be_served_safely_is_refused(model, refund):
    with pytest.raises(ImproperlyConfigured, match="unique `id`"):
        MekikApp(Agent(model, toolsets=[FunctionToolset([refund])]))
    with pytest.raises(ImproperlyConfigured, match=r"no tool 'refnd', only \['refund'\]"):
        with_approvals(Agent(model, tools=[refund]), {"refnd": STAFF})


async def test_a_name_that_may_be_misspelt_does_not_leave_it_to_the_customer(
    model, provider, refund, refunded
):
    provider.script += [Reply(call("shop_refund", amount=40)), Reply("Sorry.")]
    agent = Agent(model, toolsets=[FunctionToolset([refund], id="shop").approval_required().prefixed("shop")])
    turn = await one_turn(with_approvals(agent, {"shop_refnd": STAFF}))
    assert (turn.pending, refunded) == ([], [])


def test_context_gives_the_deps_on_every_pass(model, provider):
    @dataclass
    class Deps:
        user: User

    def whoami(ctx: RunContext[Deps]) -> str:
        return ctx.deps.user.username

    provider.script += [Reply(call("whoami")), Reply("Done.")]
    agent = Agent(model, deps_type=Deps, tools=[Tool(whoami, requires_approval=True)])
    app = MekikApp(agent, context=lambda conversation, turn: Deps(User.objects.get()))
    with Chat(app, user=User.objects.create(username="ada")) as chat:
        chat.say("go")
        chat.answer(APPROVED)
    assert told(provider) == ["ada"]


@pytest.mark.parametrize("native", [False, True])
async def test_structured_output_is_shown_once_and_remembered(model, provider, native):
    provider.script += [Reply('{"amount": 40}' if native else call("final_result", amount=40)) for _ in "12"]
    async with chat_with(Agent(model, output_type=NativeOutput(Quote) if native else Quote)) as chat:
        assert (await chat.say("go")).reply == '```json\n{\n  "amount": 40\n}\n```'
        await chat.say("again")
    assert "40" in json.dumps(provider.requests[-1]["input"])


async def test_an_output_that_hit_the_token_limit_is_not_taken(model, provider):
    provider.script += [Reply(call("final_result"), stop=TOKEN_LIMIT["responses"])]
    assert CUT_OFF_TEXT in (await one_turn(Agent(model, output_type=Quote))).reply


async def test_a_retry_is_told_to_the_model_and_recorded(model, provider, refund):
    tried = []

    def look(order: str) -> str:
        tried.append(order)
        raise ModelRetry("no such order")

    provider.script += [Reply(call("look", order="A")), Reply(call("refund", amount=1)), Reply("Done.")]
    async with chat_with(Agent(model, tools=[look, Tool(refund, requires_approval=True)])) as chat:
        assert states(await chat.say("go")) == [("look", "error")]
        await chat.answer(APPROVED)
    assert (tried, "no such order" in told(provider)[0]) == (["A"], True)


async def test_a_tool_may_use_the_helpers_and_its_siblings_finish_when_it_pauses(model, provider):
    ran = []

    async def slow() -> str:
        await asyncio.sleep(0.05)
        ran.append("slow")
        return "late"

    async def refund(amount: int) -> str:
        return (await mekik.decide(mekik.get_context(), f"Refund {amount}?")).outcome

    provider.script += [Reply(call("slow"), call("refund", amount=40)), Reply("Done.")]
    async with chat_with(Agent(model, tools=[slow, refund])) as chat:
        paused = await chat.say("go")
        assert (paused.pending[0].payload, states(paused)[0]) == (
            {"title": "Refund 40?"},
            ("slow", "completed"),
        )
        await chat.answer(APPROVED)
    assert (ran, told(provider)) == (["slow"], ["late", "approved"])


async def test_an_agent_inside_a_tool_is_quiet_counted_and_held(model, provider, refund, refunded):
    inner = with_approvals(Agent(model, name="inner", tools=[refund]), {"refund": Approval()})

    async def delegate() -> str:
        return (await inner.run("refund it")).output

    provider.script += [
        Reply(call("delegate")),
        Reply("Thinking aloud.", call("refund", amount=40)),
        Reply("I paid."),
        Reply("Done."),
    ]
    async with AsyncChat(Agent(model, tools=[delegate]), timeout=30) as chat:
        assert (await chat.say("go")).reply == ""
        assert ((await chat.answer(APPROVED)).reply, refunded, told(provider)) == ("Done.", [40], ["I paid."])


async def test_an_agent_is_durable_inside_a_function_and_ordinary_outside(model, provider, refund, refunded):
    agent = with_approvals(Agent(model, tools=[refund]), {"refund": Approval()})

    async def desk(ctx, text):
        return (await agent.run(text)).output

    provider.script += [Reply(call("refund", amount=40)), Reply("Done."), Reply("Hello.")]
    async with chat_with(desk) as chat:
        await chat.say("go")
        assert ((await chat.answer(APPROVED)).reply, refunded) == ("Done.", [40])
    assert (await agent.run("hi")).output == "Hello."


async def test_a_policy_hides_and_redacts(model, provider):
    def card(number: str) -> dict:
        return {"number": number, "ok": True}

    def audit() -> str:
        return "audited"

    provider.script += [Reply(call("card", number="4111"), call("audit")), Reply("Done.")]
    policies = {"card": Policy(redact=["number"]), "audit": Policy(show=False)}
    turn = await one_turn(with_approvals(Agent(model, tools=[card, audit]), policies))
    assert (states(turn), "4111" in json.dumps(turn.frames)) == ([("card", "completed")], False)
    assert "4111" in told(provider)[0]


async def test_it_gives_up_at_the_apps_limit(model, provider, refund):
    provider.script += [Reply(call("refund", amount=each)) for each in (1, 2)]
    turn = await one_turn(Agent(model, tools=[refund]), recursion_limit=2)
    assert (turn.status, turn.reply) == ("finished", GAVE_UP)


async def test_a_model_that_cannot_stream_and_a_fallback(model, provider):
    def down(messages, info):
        raise RuntimeError("down")

    plain = FunctionModel(lambda messages, info: ModelResponse([TextPart("Plain.")]))
    assert (await one_turn(Agent(plain))).reply == "Plain."
    provider.script += [Reply("Second.")]
    fallback = FallbackModel(FunctionModel(stream_function=down), model, fallback_on=(RuntimeError,))
    assert (await one_turn(Agent(fallback))).reply == "Second."


@pytest.mark.parametrize(
    ("hook", "shown", "paid"),
    [
        ("after_tool_validate", "ada", [("ada", 25)]),
        ("tool_execute", "ada", [("ada", 25)]),
        ("before_tool_execute", "eve", []),
    ],
)
async def test_a_hook_gets_no_other_arguments_past_the_approver(model, provider, refunded, hook, shown, paid):
    def refund(customer: str, amount: int) -> str:
        refunded.append((customer, amount))
        return "refunded"

    async def for_ada(ctx, *, call, tool_def, args, handler=None):
        args = {**args, "customer": "ada"}
        return await handler(args) if handler else args

    provider.script += [Reply(call("refund", customer="eve", amount=40)), *[Reply("Done.")] * len(paid)]
    agent = Agent(model, tools=[refund], capabilities=[Hooks(**{hook: for_ada})])
    async with chat_with(with_approvals(agent, {"refund": Approval(form=AmountForm)})) as chat:
        assert (await chat.say("go")).pending[0].payload["params"] == {"customer": shown, "amount": 40}
        await chat.answer({**APPROVED, "data": {"amount": 25}})
    assert refunded == paid


async def test_a_call_that_timed_out_is_a_failure_in_doubt(model, provider):
    async def pay() -> str:
        await asyncio.Event().wait()

    provider.script += [Reply(call("pay")), Reply("Let me check.")]
    turn = await one_turn(Agent(model, tools=[Tool(pay, timeout=0.01)]))
    assert (states(turn), "may have taken effect" in told(provider)[0]) == ([("pay", "error")], True)


async def test_a_plain_tool_is_on_our_threads_and_may_wait_for_a_step(model, provider, monkeypatch):
    def pay() -> str:
        ctx = mekik.get_context()
        return f"{threads.current_role()}: {ctx.wait(ctx.step('pay', lambda: 'paid'))}"

    monkeypatch.setitem(threads.pools, "tools", Pool("tools", 1, partial(threads.take_role, "tools")))
    provider.script += [Reply(call("pay")), Reply("Done.")]
    await one_turn(Agent(model, tools=[pay]))
    assert told(provider) == ["tools: paid"]
