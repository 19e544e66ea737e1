"""What Pydantic AI and the OpenAI Agents SDK have in common, and the other runtimes do not."""

import pytest
from pydantic import BaseModel

from mekik_django.approvals import Policy
from tests.agents.providers import Reply
from tests.frameworks.desks import desk
from tests.frameworks.support import call, one_turn, told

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
