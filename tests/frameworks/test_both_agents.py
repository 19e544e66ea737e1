"""What Pydantic AI and the OpenAI Agents SDK have in common, and the other runtimes do not."""

import threading
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from mekik_django import MekikApp
from mekik_django.app import service_of
from mekik_django.approvals import Approval, Policy, with_approvals
from mekik_django.engine.worker.rehearsing import rehearse
from mekik_django.testing import AsyncChat
from tests.agents.providers import Reply
from tests.frameworks.desks import desk
from tests.frameworks.support import APPROVED, call, chat_with, one_turn, told

pytestmark = pytest.mark.parametrize("runtime", ["pydantic_ai", "openai_agents"])


class Line(BaseModel):
    amount: float


async def test_nan_inside_an_argument_passes_no_rule(runtime, provider, refunded):
    def refund(lines: list[Line]) -> str:
        refunded.extend(line.amount for line in lines)
        return "refunded"

    provider.script += [Reply(*(call("refund", lines=[{"amount": x}]) for x in ("NaN", 5))), Reply("Done.")]
    await one_turn(desk(runtime, provider.url, [refund], {"refund": Policy()}))
    assert (refunded, "not a finite number" in told(provider)[0]) == ([5], True)


async def test_a_call_that_ran_is_never_told_as_refused(runtime, provider, refunded):
    def within_the_balance(amount):
        if amount > 50 - sum(refunded):
            raise ValueError("it exceeds the balance")
        return amount

    def refund(amount: Annotated[int, AfterValidator(within_the_balance)]) -> str:
        refunded.append(amount)
        return "refunded"

    def mail() -> str:
        return "sent"

    provider.script += [Reply(call("refund", amount=40)), Reply(call("mail")), Reply("It was.")]
    async with chat_with(desk(runtime, provider.url, [refund, mail], {"mail": Approval()})) as chat:
        await chat.say("go")
        assert (await chat.answer(APPROVED)).status == "error"
        await chat.say("Was it paid?")
    assert (refunded, told(provider)) == ([40], ["refunded", "sent"])


async def test_a_pause_in_a_later_round_passes_the_check_before_a_deploy(runtime, provider, refund):
    provider.script += [Reply(call("refund", amount=each)) for each in (5, 900)]
    app = MekikApp(desk(runtime, provider.url, [refund], {"refund": lambda amount: amount > 500}))
    async with AsyncChat(app, timeout=30) as chat:
        await chat.say("go")
        await chat.answer(APPROVED)
        found = await rehearse(service_of(app).app, chat.conversation_id)
    assert (found.faults, found.doubts, len(found.questions)) == ([], [], 1)


async def test_a_second_policy_keeps_the_approval_of_the_first(runtime, provider, refund, refunded):
    provider.script += [Reply(call("refund", amount=40))]
    held = desk(runtime, provider.url, [refund], {"refund": Approval(permission="shop.approve_refund")})
    async with chat_with(with_approvals(held, {"refund": Policy(redact=["amount"])})) as chat:
        assert (await chat.say("go")).pending[0].payload["params"] == {"amount": "«redacted»"}
        assert ((await chat.answer(APPROVED)).status, refunded) == ("forbidden", [])


async def test_a_plain_tool_runs_on_the_pool_for_tools(runtime, provider):
    def where() -> str:
        return threading.current_thread().name

    provider.script += [Reply(call("where")), Reply("Done.")]
    await one_turn(desk(runtime, provider.url, [where]))
    assert "tools" in told(provider)[0]
