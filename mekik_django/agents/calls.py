"""One tool call: check its arguments, ask for approval, run it as a step, and trace it.

A failure is journaled like a result. The model's later rounds were recorded as replies to that failure, so a
replay must not run the call again and succeed behind its back.
"""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import ToolException

from mekik_django import mekik
from mekik_django.agents.memory import note_call
from mekik_django.agents.model import require_ilmek
from mekik_django.agents.policy import Approval, Policy, redacted
from mekik_django.agents.text import MAX_RESULT, as_text
from mekik_django.agents.tools import BadArguments, Tool, as_tool, from_the_turn
from mekik_django.engine.rules.records import digest
from mekik_django.ilmek import Context
from mekik_django.mekik.context import describe, off_loop
from mekik_django.mekik.tool_calls import Trace

#: `{"result": value}`, or `{"error": text for clients, "advice": more for the model}`.
Outcome = dict[str, Any]

IN_DOUBT = "It may have taken effect all the same. Check before you try it again."


async def call_tool(ctx: Context, tool: Any, arguments: Mapping[str, Any] | None = None) -> ToolMessage:
    """Call one tool under its policy, from a node's own code.

    The message's `status` is `"error"` if the call was malformed, declined or failed. Otherwise its
    `artifact` is the result.
    """
    require_ilmek(ctx)
    tool, arguments = as_tool(tool), dict(arguments or {})
    # The arguments are in the key, so that concurrent calls cannot swap approvals or results on a replay.
    key = f"{tool.name}:{digest(as_text(dict(sorted(arguments.items()))))[:12]}"
    request = ToolCall(name=tool.name, args=arguments, id=f"call_{digest(ctx.task_id, key)[:24]}")
    call = Call(ctx, tool, tool.policy or Policy(), request, key)
    return await call.vet(f"approve:{key}") or await call.start()


def answer(request: ToolCall, result: Any) -> ToolMessage:
    return ToolMessage(
        as_text(result, MAX_RESULT), tool_call_id=request["id"], name=request["name"], artifact=result
    )


def refusal(request: ToolCall, text: str) -> ToolMessage:
    return ToolMessage(
        as_text(text, MAX_RESULT), tool_call_id=request["id"], name=request["name"], status="error"
    )


class Call:
    def __init__(self, ctx: Context, tool: Tool, policy: Policy, request: ToolCall, key: str) -> None:
        self._ctx = ctx
        self._tool = tool
        self._policy = policy
        self._request = request
        self._key = key

    async def vet(self, approval_key: str) -> ToolMessage | None:
        """Return what the model is told if the call must not run. It pauses if approval is needed."""
        try:
            self._arguments, data = self._tool._check(self._request["args"])
        except BadArguments as error:
            return refusal(self._request, f"The call did not run, because of its arguments. {error}")
        self._shown = redacted(data, self._policy.redact)
        if self._policy.approve is False:
            return None
        # Journaled, or a rule that reads the database could ask another question than the one answered.
        rule = await self._ctx.step(f"rule:{self._key}", partial(_attempt, self._question))
        if "error" in rule:
            return refusal(self._request, f"The call did not run: {rule['error']}")
        if rule["result"] is None:
            return None
        approval = Approval(**rule["result"])
        # Answers go by their order, and a replay may refuse a call that was asked about: its skill failed to
        # load, say. So each question records whose it is, and another call's answer is passed over.
        while True:
            asker = await self._ctx.step(f"asker:{approval_key}", self._own_key)
            is_approved = await self._ask(approval, approval_key)
            if asker == self._key:
                return None if is_approved else refusal(self._request, approval.declined)

    def start(self) -> Awaitable[ToolMessage]:
        """Take the trace id now, so that concurrent calls get the same ids on every pass."""
        return self._traced(Trace(self._ctx, self._tool.name))

    async def _own_key(self) -> str:
        return self._key

    async def _question(self) -> dict[str, Any] | None:
        rule: Any = self._policy.approve
        if callable(rule):
            wanted = inspect.signature(rule).parameters
            takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values())
            arguments = {
                name: value for name, value in self._arguments.items() if takes_all or name in wanted
            }
            decide = partial(rule, **{**arguments, **await from_the_turn(self._ctx, wanted)})
            rule = await _call(decide)
        if not isinstance(rule, bool | Approval):
            raise TypeError(f"{self._tool.name}'s approve must return a bool or an Approval, not {rule!r}")
        return None if rule is False else asdict(Approval() if rule is True else rule)

    async def _ask(self, approval: Approval, key: str) -> bool:
        name, ui = self._tool.name, approval.ui
        if ui is not None and "props" in ui:
            ui = {**ui, "props": redacted(ui["props"], self._policy.redact)}
        deadline: dict[str, Any] = {}
        if approval.timeout is not None:
            deadline = {"timeout": approval.timeout, "default": {"approved": False}}
        given = await mekik.approve(
            self._ctx,
            {"title": approval.title or f"Run {name}?", "tool": name, "params": self._shown},
            ui=ui,
            actions=approval.actions,
            key=key,
            permission=approval.permission,
            **deadline,
        )
        return approval._is_given_by(given)

    async def _traced(self, trace: Trace) -> ToolMessage:
        policy = self._policy
        step = partial(self._ctx.step, f"tool:{self._key}", self._noted, cancellable=policy.cancellable)
        if not policy.show:
            return self._message(await step())
        with suppress(_Failed), trace.running(self._shown):
            outcome = await step()
            if "error" in outcome:
                raise _Failed(outcome["error"])
            trace.complete(redacted(outcome["result"], policy.redact))
        return self._message(outcome)

    async def _noted(self) -> Outcome:
        note = partial(note_call, self._ctx, self._tool.name, self._shown)
        note(None)
        outcome = await _attempt(self._run)
        if "error" in outcome:
            undone = self._policy.atomic or outcome.pop("deliberate")
            outcome = {"error": outcome["error"], "advice": "" if undone else IN_DOUBT}
            note(self._message(outcome))
        else:
            note(answer(self._request, redacted(outcome["result"], self._policy.redact)))
        return outcome

    async def _run(self) -> Any:
        policy = self._policy
        return await self._ctx.step(
            "run",
            await self._tool._bind(self._ctx, self._arguments),
            atomic=policy.atomic,
            at_most_once=policy.at_most_once,
            cancellable=policy.cancellable,
        )

    def _message(self, outcome: Outcome) -> ToolMessage:
        if "error" in outcome:
            return refusal(self._request, f"The call failed: {outcome['error']}\n{outcome['advice']}".strip())
        return answer(self._request, outcome["result"])


class _Failed(mekik.UserError):
    """Carries a recorded failure, whose text is already safe to show, into the trace."""


async def _attempt(work: Callable[[], Awaitable[Any]]) -> Outcome:
    """The model gets the same text as a client, because it may repeat whatever it reads."""
    try:
        return {"result": await work()}
    except (mekik.UserError, ToolException) as error:
        return {"error": str(error) or type(error).__name__, "deliberate": True}
    except Exception as error:
        return {"error": describe(error), "deliberate": False}


async def _call(function: Callable[[], Any]) -> Any:
    result = await off_loop(function)
    return await result if inspect.isawaitable(result) else result
