"""Asking for a yes or a no that authorises only what its deciders were shown."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Literal

from mekik_django.engine.rules.answers import APPROVE, REJECT, read_verdict
from mekik_django.engine.rules.questions import DECIDE, TIMEOUT, WITHDRAWN, PauseRules
from mekik_django.engine.scope import current_turn
from mekik_django.mekik.asking import Data, answer_to, pause_rules, question
from mekik_django.mekik.context import Context

APPROVE_OR_REJECT = ({"label": "Approve", "value": APPROVE}, {"label": "Reject", "value": REJECT})


@dataclass(frozen=True)
class Decision:
    """What `decide` returns. It is true only when approved."""

    outcome: Literal["approved", "rejected", "timed_out", "withdrawn"]
    #: The reason that the last person to decide gave, if any.
    reason: str = ""
    #: The form's `cleaned_data`, if it was approved.
    data: dict[str, Any] = field(default_factory=dict)
    #: The Django users whose answers made the outcome, in order.
    by: list[Any] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.outcome == "approved"


async def decide(
    ctx: Context,
    payload: str | Data,
    *,
    permission: str | None = None,
    obj: Any = None,
    quorum: int = 1,
    form: type | None = None,
    initial: Data | None = None,
    ui: Data | None = None,
    timeout: timedelta | None = None,
    key: str = "decision",
) -> Decision:
    """Pause until the question is approved or rejected. The node then runs again from its first line.

    The customer decides, or else `quorum` members of staff who have `permission`, on `obj` if one is given.
    They may edit `form`, which starts from `initial`. If the node asks anything else when it runs again,
    the answer is not used, and it pauses with the new question.
    """
    rules = await decision_rules(permission, obj, quorum, form, initial, timeout)
    return await decide_under(ctx, payload, rules, ui=ui, actions=APPROVE_OR_REJECT, key=key)


async def decision_rules(
    permission: str | None,
    obj: Any,
    quorum: int,
    form: type | None,
    initial: Data | None,
    timeout: timedelta | None,
) -> PauseRules:
    """The rules of a pause for these arguments of `decide`."""
    rules = pause_rules(permission, timeout, REJECT, form)
    rules = replace(rules, check=DECIDE, quorum=None if quorum == 1 else quorum, initial=initial or None)
    scope = current_turn.get()
    if scope and obj is not None:
        rules = replace(rules, obj=scope.forms.reference_to(obj))
    if scope and form and initial:
        rules = replace(rules, initial=await scope.forms.store_initial(initial))
    return rules.validated()


async def decide_under(
    ctx: Context, payload: str | Data, rules: PauseRules, *, ui: Data | None, actions: Iterable[Any], key: str
) -> Decision:
    """Like `decide`, with rules that `decision_rules` has made, perhaps on an earlier pass."""
    asked, scope = question(payload, rules, ui=ui, actions=actions), current_turn.get()
    answer, pause = await answer_to(ctx, asked, key)
    if scope is None or pause is None or pause.decision is None:
        return await _unchecked(ctx, asked, answer, key)
    if pause.decision.door == TIMEOUT:
        return Decision("timed_out")
    if pause.decision.door == WITHDRAWN:
        user = None if pause.decision.user_pk is None else await scope.load_user(pause.decision.user_pk)
        return Decision("withdrawn", by=[] if user is None else [user])
    last = pause.votes[-1]
    deciders = pause.approvals if last.approved and rules.quorum else [last]
    users = [await scope.load_user(vote.user_pk) for vote in deciders if vote.user_pk is not None]
    data = await scope.call(scope.forms.restore, last.data) if last.approved and last.data else {}
    outcome: Literal["approved", "rejected"] = "approved" if last.approved else "rejected"
    return Decision(outcome, last.reason, data, [user for user in users if user is not None])


async def _unchecked(ctx: Context, asked: Data, answer: Any, key: str) -> Decision:
    """Read the answer of a graph that runs outside a turn.

    No engine has checked the answer there, so the question is asked again until a valid one comes.
    """
    while True:
        with suppress(ValueError):
            verdict = read_verdict(answer)
            return Decision("approved" if verdict.approved else "rejected", verdict.reason)
        answer = await ctx.interrupt(asked, key=f"{key}:again")
