"""How many tokens an owner may use, and whether they have used them up."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from mekik_django.engine.rules.reading import UsageStore
from mekik_django.engine.rules.records import ConversationRecord
from mekik_django.protocol.ids import now_ms


@dataclass(frozen=True)
class Budget:
    """Each owner may use this many `tokens`, input and output together, in any period as long as `per`."""

    tokens: int
    per: timedelta
    #: What the customer is told. It may be a lazy translation.
    message: Any = "You have reached your usage limit for now. Please try again later."

    def __post_init__(self) -> None:
        if type(self.tokens) is not int or self.tokens < 0:
            raise ValueError(f"a budget's tokens are a whole number from 0, not {self.tokens!r}")
        if not isinstance(self.per, timedelta) or self.per <= timedelta(0):
            raise ValueError(f"a budget's per is a timedelta above zero, not {self.per!r}")


BudgetOption = Budget | Callable[..., Any] | None


def refusal_under(budget: Any, usage: UsageStore, conversation: ConversationRecord) -> str | None:
    """The sentence for the customer, if the budget is spent. It blocks."""
    if budget is None:
        return None
    if not isinstance(budget, Budget):
        raise TypeError(f"the function given as budget= returns a Budget or None, not {budget!r}")
    since = max(0, now_ms() - budget.per // timedelta(milliseconds=1))
    return str(budget.message) if usage.spent(conversation.usage_key, since) >= budget.tokens else None
