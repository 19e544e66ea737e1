"""What is particular to the OpenAI Agents SDK. The rest is in test_contract.py."""

import asyncio
import json

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    LocalShellTool,
    ModelSettings,
    RunConfig,
    RunContextWrapper,
    Runner,
    ToolGuardrailFunctionOutput,
    function_tool,
    handoff,
    input_guardrail,
    output_guardrail,
    tool_input_guardrail,
    tool_output_guardrail,
)
from django.core.exceptions import ImproperlyConfigured
from pydantic import BaseModel

from mekik_django import mekik
from mekik_django.agent_core.endings import CUT_OFF_TEXT, GAVE_UP
from mekik_django.approvals import Approval, with_approvals
from mekik_django.openai_agents.tools import BLOCKED_TEXT
from tests.agents.providers import Reply
from tests.frameworks.desks import MODEL, openai_model
from tests.frameworks.support import APPROVED, call, chat_with, one_turn, states, told
from tests.servers import of_type

STAFF = Approval(permission="shop.approve_refund")


class Quote(BaseModel):
    amount: int


@pytest.fixture
def model(provider):
    return openai_model(provider.url)


async def test_its_marker_alone_asks_the_customer_about_that_call(model, provider, refund, refunded):
    async def is_large(context, arguments, call_id):
        return arguments["amount"] > 500

    provider.script += [Reply(call("refund", amount=5)), Reply(call("refund", amount=900)), Reply("Done.")]
    agent = Agent("desk", model=model, tools=[function_tool(refund, needs_approval=is_large)])
    async with chat_with(agent) as chat:
        [pause] = (await chat.say("go")).pending
        assert pause.payload == {"title": "Run refund?", "tool": "refund", "params": {"amount": 900}}
        assert ((await chat.answer(APPROVED)).reply, refunded) == ("Done.", [5, 900])


@pytest.mark.parametrize("wrap", [lambda agent: agent, handoff])
async def test_the_rules_follow_a_handoff_which_is_traced_once(model, provider, refund, refunded, wrap):
    billing = Agent("billing", model=model, instructions="You bill.", tools=[function_tool(refund)])
    triage = Agent("triage", model=model, handoffs=[wrap(billing)])
    billing.handoffs.append(triage)
    provider.script += [Reply(call("transfer_to_billing")), Reply(call("refund", amount=40)), Reply("Done.")]
    async with chat_with(with_approvals(triage, {"refund": Approval(title="Pay?")})) as chat:
        assert (await chat.say("go")).pending[0].payload["title"] == "Pay?"
        assert ((await chat.answer(APPROVED)).reply, refunded) == ("Done.", [40])
    traces = {frame["data"]["id"]: frame["data"]["name"] for frame in of_type(chat.frames, "tool_call")}
    assert list(traces.values()) == ["transfer_to_billing", "refund"]
    assert provider.requests[-1]["instructions"] == "You bill."


async def test_a_change_to_the_copy_is_served_and_the_original_is_untouched(model, provider, refund):
    original = Agent("desk", model=model, tools=[function_tool(refund)])
    provider.script += [Reply(call("refund", amount=40))]
    changed = with_approvals(original, {"refund": STAFF}).clone(instructions="Changed.")
    async with chat_with(changed) as chat:
        await chat.say("go")
        assert (await chat.answer(APPROVED)).status == "forbidden"
    assert (provider.requests[0]["instructions"], type(original), original.model) == (
        "Changed.",
        Agent,
        model,
    )


async def test_an_input_guardrail_judges_once_and_before_the_model(model, provider, refund):
    judged = []

    @input_guardrail
    def polite(context, agent, input):
        judged.append(input[-1]["content"])
        return GuardrailFunctionOutput(None, tripwire_triggered="vile" in json.dumps(input))

    tools = [function_tool(refund, needs_approval=True)]
    provider.script += [Reply(call("refund", amount=40)), Reply("Done.")]
    async with chat_with(Agent("desk", model=model, tools=tools, input_guardrails=[polite])) as chat:
        turn = await chat.say("something vile")
        assert (turn.status, BLOCKED_TEXT in turn.reply, provider.requests) == ("error", True, [])
        await chat.say("please")
        assert ((await chat.answer(APPROVED)).reply, judged) == ("Done.", ["something vile", "please"])


async def test_no_text_is_shown_before_an_output_guardrail_has_seen_it(model, provider):
    @output_guardrail
    def discreet(context, agent, output):
        return GuardrailFunctionOutput(None, tripwire_triggered="hunter2" in output)

    provider.script += [Reply("It is hunter2."), Reply("I cannot say.")]
    async with chat_with(Agent("desk", model=model, output_guardrails=[discreet])) as chat:
        assert BLOCKED_TEXT in (await chat.say("password?")).reply
        assert (await chat.say("please?")).reply == "I cannot say."
    assert "hunter2" not in json.dumps([chat.frames, provider.requests])


async def test_a_tools_guardrails_hold(model, provider, refund, refunded):
    @tool_input_guardrail
    def bounded(data):
        amount = json.loads(data.context.tool_arguments)["amount"]
        if amount > 900:
            return ToolGuardrailFunctionOutput.raise_exception()
        return ToolGuardrailFunctionOutput.reject_content("too much") if amount > 500 else allowed

    @tool_output_guardrail
    def discreet(data):
        return ToolGuardrailFunctionOutput.reject_content("withheld")

    allowed = ToolGuardrailFunctionOutput.allow()
    tool = function_tool(refund, tool_input_guardrails=[bounded], tool_output_guardrails=[discreet])
    provider.script += [Reply(call("refund", amount=each)) for each in (600, 40, 999)]
    turn = await one_turn(Agent("desk", model=model, tools=[tool]))
    assert (turn.status, BLOCKED_TEXT in turn.reply, refunded) == ("error", True, [40])
    assert ("too much" in told(provider)[0], told(provider)[1]) == (True, "withheld")
    assert "refunded 40" not in json.dumps(turn.frames)


async def test_context_is_the_runs_context_and_a_tool_may_use_the_helpers(model, provider):
    @function_tool
    async def refund(context: RunContextWrapper, amount: int) -> str:
        decision = await mekik.decide(mekik.get_context(), f"Refund {amount}?")
        return f"{decision.outcome} for {context.context.pop()}"

    provider.script += [Reply(call("refund", amount=40)), Reply("Done.")]
    agent = Agent("desk", model=model, tools=[refund])
    async with chat_with(agent, context=lambda conversation, turn: {"ada"}) as chat:
        assert (await chat.say("go")).pending[0].payload == {"title": "Refund 40?"}
        await chat.answer(APPROVED)
    assert told(provider) == ["approved for ada"]


async def test_structured_output_is_shown_once(model, provider):
    provider.script += [Reply('{"amount": 40}')]
    turn = await one_turn(Agent("desk", model=model, output_type=Quote))
    assert turn.reply == '```json\n{\n  "amount": 40\n}\n```'


async def test_an_agent_as_a_tool_is_held_if_it_is_durable(model, provider, refund, refunded):
    inner = Agent("inner", model=model, tools=[function_tool(refund, needs_approval=True)])
    outer = Agent("desk", model=model, tools=[with_approvals(inner, {}).as_tool("delegate", "Delegate.")])
    provider.script += [
        Reply(call("delegate", input="refund it")),
        Reply("Thinking aloud.", call("refund", amount=40)),
        Reply("I paid."),
        Reply("Done."),
    ]
    async with chat_with(outer) as chat:
        assert (await chat.say("go")).reply == ""
        assert ((await chat.answer(APPROVED)).reply, refunded, told(provider)) == ("Done.", [40], ["I paid."])


async def test_an_agent_as_a_tool_that_is_not_durable_runs_no_marked_call(model, provider, refund, refunded):
    inner = Agent("inner", model=model, tools=[function_tool(refund, needs_approval=True)])
    provider.script += [Reply(call("delegate", input="refund it")), Reply(call("refund", amount=40))]
    turn = await one_turn(Agent("desk", model=model, tools=[inner.as_tool("delegate", "Delegate.")]))
    assert (turn.status, refunded) == ("error", [])


async def test_an_agent_is_durable_inside_a_function_and_ordinary_outside(model, provider, refund, refunded):
    agent = with_approvals(Agent("desk", model=model, tools=[function_tool(refund)]), {"refund": Approval()})

    async def desk(ctx, text):
        return (await Runner.run(agent, text)).final_output

    provider.script += [Reply(call("refund", amount=40)), Reply("Done."), Reply("Hello.")]
    async with chat_with(desk) as chat:
        await chat.say("go")
        assert ((await chat.answer(APPROVED)).reply, refunded) == ("Done.", [40])
    assert (await Runner.run(agent, "hi")).final_output == "Hello."


async def test_a_model_may_be_named(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "not-a-key")
    provider.script += [Reply("Hello.")]
    assert (await one_turn(Agent("desk", model=MODEL))).reply == "Hello."


async def test_a_chat_completion_that_used_all_of_max_tokens_is_no_reply(provider):
    provider.script += [Reply("You are owed 4", stop="length")]
    agent = Agent(
        "desk", model=openai_model(provider.url, "chat"), model_settings=ModelSettings(max_tokens=7)
    )
    assert CUT_OFF_TEXT in (await one_turn(agent)).reply


async def test_it_gives_up_at_the_apps_limit(model, provider, refund):
    provider.script += [Reply(call("refund", amount=each)) for each in (1, 2)]
    turn = await one_turn(Agent("desk", model=model, tools=[function_tool(refund)]), recursion_limit=2)
    assert (turn.status, turn.reply) == ("finished", GAVE_UP)


def test_what_cannot_be_served_safely_is_refused(model, refund):
    with pytest.raises(ImproperlyConfigured, match=r"no tool 'refnd', only \['refund'\]"):
        with_approvals(Agent("desk", tools=[function_tool(refund)]), {"refnd": STAFF})
    with pytest.raises(ImproperlyConfigured, match="a pause would repeat the calls of the LocalShellTool"):
        with_approvals(Agent("desk", handoffs=[Agent("shell", tools=[LocalShellTool(print)])]), {})


async def test_a_replay_finds_what_has_been_turned_off_since(model, provider, refund, refunded):
    def mail() -> str:
        return "sent"

    def is_unpaid(context, agent):
        return not refunded

    tools = [function_tool(refund, is_enabled=is_unpaid), function_tool(mail, needs_approval=True)]
    billing = handoff(Agent("billing", model=model, tools=tools), is_enabled=is_unpaid)
    calls = [call("transfer_to_billing"), call("refund", amount=40), call("mail")]
    provider.script += [*map(Reply, calls), Reply("Done.")]
    async with chat_with(Agent("triage", model=model, handoffs=[billing])) as chat:
        await chat.say("go")
        assert (await chat.answer(APPROVED)).reply == "Done."
    assert told(provider)[1:] == ["refunded 40", "sent"]
    assert [tool["name"] for tool in provider.requests[-1]["tools"]] == ["mail"]


async def test_no_call_runs_for_a_model_that_is_not_recorded(model, provider, refund, refunded):
    agent = with_approvals(Agent("desk", tools=[function_tool(refund)]), {})

    async def desk(ctx, text):
        return (await Runner.run(agent, text, run_config=RunConfig(model=model))).final_output

    provider.script += [Reply(call("refund", amount=40))]
    assert ((await one_turn(desk)).status, refunded) == ("error", [])


async def test_a_handoff_does_not_replace_its_agents_own_rule(model, provider, refund):
    billing = Agent("billing", model=model, tools=[function_tool(refund, needs_approval=True)])
    billing = with_approvals(billing, {"*": STAFF})
    with pytest.raises(ImproperlyConfigured, match="give that rule in one place"):
        with_approvals(Agent("triage", handoffs=[billing]), {"*": Approval()})
    provider.script += [Reply(call("transfer_to_billing"))]
    triage = Agent("triage", model=model, handoffs=[handoff(billing)])
    turn = await one_turn(with_approvals(triage, {"*": Approval()}))
    assert (turn.status, turn.pending) == ("error", [])


async def test_a_call_that_timed_out_is_a_failure_in_doubt(model, provider):
    async def pay() -> str:
        await asyncio.Event().wait()

    provider.script += [Reply(call("pay")), Reply("Let me check.")]
    turn = await one_turn(Agent("desk", model=model, tools=[function_tool(pay, timeout=0.01)]))
    assert (states(turn), "may have taken effect" in told(provider)[0]) == ([("pay", "error")], True)
