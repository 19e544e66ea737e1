"""One tool call: check its arguments, ask for approval, run it as a step, and trace it.

A failure is journaled like a result. The model's later rounds were recorded as replies to that failure, so a
replay must not run the call again and succeed behind its back.
"""

import json
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any, Self

from mekik_django import ilmek
from mekik_django.agent_core.blocks import as_shown
from mekik_django.agent_core.review import Review, journaled
from mekik_django.agent_core.text import as_text
from mekik_django.approvals.approval import NEEDS_ANOTHER_APPROVER, Approval, Arguments, covers, edited
from mekik_django.approvals.policy import Policy, redacted
from mekik_django.engine.errors import UserError
from mekik_django.engine.rules.questions import PauseRules
from mekik_django.engine.tracing import calling_tool
from mekik_django.ilmek import events
from mekik_django.ilmek.session import Pause
from mekik_django.mekik.context import Context, describe, off_loop, user
from mekik_django.mekik.tool_calls import Trace

#: `{"result": value}`, or `{"error": text for clients, "advice": more for the model}`.
Outcome = dict[str, Any]
#: The arguments as the tool gets them, and the same as JSON data.
Checked = tuple[dict[str, Any], dict[str, Any]]

IN_DOUBT = "It may have taken effect all the same. Check before you try it again."


class BadArguments(Exception):
    """A call's arguments are invalid. The message is for the model, and quotes no argument's value."""

    @classmethod
    def from_pydantic(cls, faults: Iterable[Mapping[str, Any]]) -> Self:
        return cls("; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults))


class CallFailed(UserError):
    """A call failed, or did not run. Its text is safe to show, and the model is told `for_model`."""

    def __init__(self, text: str, for_model: str = "") -> None:
        super().__init__(text)
        self.for_model = for_model or text


@dataclass(frozen=True, kw_only=True)
class Request:
    """A call as a model made it."""

    name: str
    given: Arguments
    #: The names of the tool's parameters, if they are known.
    parameters: Collection[str]
    #: Validates and converts the arguments, or raises `BadArguments`.
    check: Callable[[Arguments], Awaitable[Checked]]
    #: The framework hides this tool from front ends, so it gets no trace, whatever its policy says.
    is_hidden: bool = False


class Call:
    """One tool call, on one pass of its node.

    `key` is the same on every pass, and tells the call apart from the others in its node.
    """

    def __init__(self, ctx: Context, request: Request, policy: Policy, key: str) -> None:
        self.name = request.name
        self.key = key
        self.policy = policy
        #: The arguments as the model wrote them, or as an approver edited them.
        self.given = request.given
        #: Set by `check`: the arguments as the tool gets them, the same as JSON data, and that data redacted.
        self.arguments: dict[str, Any] = {}
        self.data: dict[str, Any] = {}
        self.shown: dict[str, Any] = {}
        self.was_edited = False
        self._ctx = ctx
        self._request = request
        self._around_step: Callable[[], AbstractContextManager[None]] = nullcontext

    @property
    def was_put_to_a_rule(self) -> bool:
        """Whether an earlier pass asked the tool's approval rule about this call. Read it before `hold`."""
        return is_recorded(self._ctx, f"rule:{self.key}")

    @property
    def has_run(self) -> bool:
        """Whether an earlier pass ran this call. Read it before `step`."""
        return is_recorded(self._ctx, f"tool:{self.key}")

    async def check(self, whose: str = "its") -> None:
        """Check the arguments, or raise `CallFailed`. `whose` names their author in its message."""
        try:
            self.arguments, self.data = await self._request.check(self.given)
        except BadArguments as error:
            raise CallFailed(f"The call did not run, because of {whose} arguments. {error}") from None
        self.shown = redacted(self.data, self.policy.redact)

    async def hold(
        self, approval: Callable[[], Awaitable[Approval | None]], key: str, *, always_decides: bool = False
    ) -> bool:
        """Pause if the arguments need an `approval`, and say whether they did. Raises `CallFailed`."""

        async def question() -> dict[str, Any] | None:
            if (found := await approval()) is None:
                return None
            return await journaled(found, self.arguments, self._request.parameters, always_decides)

        # The rule's result is journaled. A rule that reads the database could otherwise ask, after the pause,
        # a different question than the one that was answered.
        if (entry := await self._consult("rule", question)) is None:
            return False
        review = Review(self._ctx, self.name, self.shown, self.policy.redact, entry)
        decision = await review.decide(key, asker=None if always_decides else self.key)
        if not decision:
            raise CallFailed(review.declined(decision))
        if decision.data:
            await self._edit(decision.data, approval, review.rules)
        return True

    async def traced(self, trace: Trace, work: Callable[[], Awaitable[Any]]) -> Any:
        """Await `work`, and show it as a trace unless the call is hidden."""
        if self._request.is_hidden or not self.policy.show:
            return await work()
        self._around_step = trace.around_step
        async with trace.running(self.shown):
            result = await work()
            await trace.complete(as_shown(result, self.policy.redact))
        return result

    async def step(self, attempt: Callable[[], Awaitable[Outcome]]) -> Any:
        """The result of an `attempt`, which a replay does not make again. Raises `CallFailed`."""
        with calling_tool(self.name), self._around_step():
            outcome = await self._ctx.step(f"tool:{self.key}", attempt, cancellable=self.policy.cancellable)
        return result_of(outcome)

    async def attempt(self, work: Callable[[], Awaitable[Any]]) -> Outcome:
        """Await `work`. The outcome of a failure warns the model if the call may have taken effect."""
        outcome = await _attempt(work)
        if "result" in outcome:
            return outcome
        is_undone = self.policy.atomic or outcome["deliberate"]
        return {"error": outcome["error"], "advice": "" if is_undone else IN_DOUBT}

    @property
    def edit_notice(self) -> str:
        """Tells the model of an edit. It would otherwise report the amount that it had asked for."""
        return f"The approver changed the arguments to {as_text(self.shown)}."

    async def _edit(
        self,
        values: Mapping[str, Any],
        approval: Callable[[], Awaitable[Approval | None]],
        approved_under: PauseRules,
    ) -> None:
        """Take the approver's arguments. They pass the tool's own check, and the rule, as the model's did."""
        before = self.arguments
        # Only changed values are taken. The form started from the checked arguments, so an unchanged value
        # would pass the check again, and a check that converts it, say to cents, would do so twice.
        changed = {
            name: value for name, value in values.items() if name not in before or before[name] != value
        }
        self.given = await off_loop(edited, self.given, changed)
        await self.check("the approver's")
        for name, value in changed.items():
            if _is_another_number(value, self.arguments.get(name)):
                raise CallFailed(
                    f"The call did not run, because its check changed the {name} that was approved."
                )
        if self.arguments == before:
            return

        async def is_covered() -> bool:
            return covers(approved_under, await approval())

        self.was_edited = True
        if not await self._consult("edit", is_covered):
            raise CallFailed(NEEDS_ANOTHER_APPROVER)

    async def _consult(self, kind: str, rule: Callable[[], Awaitable[Any]]) -> Any:
        """Call an approval rule as a step. If the rule raises, the call fails and does not run."""
        outcome = await self._ctx.step(f"{kind}:{self.key}", partial(_attempt, rule))
        if "error" in outcome:
            raise CallFailed(f"The call did not run: {outcome['error']}")
        return outcome["result"]


def is_recorded(ctx: Context, key: str) -> bool:
    """Whether the next step under `key` has a record. A LangGraph node cannot tell, and gets `False`."""
    return isinstance(ctx, ilmek.Context) and ctx._would_replay(key)  # noqa: SLF001


def _is_another_number(one: Any, other: Any) -> bool:
    are_numbers = all(type(each) in (int, float, Decimal) for each in (one, other))
    return are_numbers and float(one) != float(other)


def whole_object(text: str | None) -> dict[str, Any] | None:
    """A call's arguments from their JSON text, or `None` unless that is a complete and valid object."""
    try:
        value = json.loads(text or "{}", strict=False)
        # NaN or half a surrogate pair could not be sent back to the provider, in this turn or a later one.
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def result_of(outcome: Outcome) -> Any:
    if "error" in outcome:
        raise CallFailed(
            outcome["error"], f"The call failed: {outcome['error']}\n{outcome['advice']}".strip()
        )
    return outcome["result"]


async def from_the_turn(ctx: Context, wanted: Collection[str]) -> dict[str, Any]:
    """The values of the parameters that a model neither sees nor sets."""
    values: dict[str, Any] = {"ctx": ctx} if "ctx" in wanted else {}
    if "user" in wanted:
        values["user"] = await user(ctx)
    return values


async def _attempt(work: Callable[[], Awaitable[Any]]) -> Outcome:
    """Await `work`, and return its result or its error.

    The error's text is the one that a client may see, because the model may repeat whatever it reads.
    """
    try:
        return {"result": await work()}
    except Pause:  # In a LangGraph node a pause is also an `Exception`, but it is no failure.
        raise
    except UserError as error:
        return {"error": events.describe(error), "deliberate": True}
    except Exception as error:
        return {"error": describe(error), "deliberate": False}
