"""A call of one of the agent loop's tools, from LangChain's request to its `ToolMessage`."""

from collections.abc import Awaitable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import ToolException

from mekik_django import mekik
from mekik_django.agent_core.blocks import as_shown, in_words, result_content, text_block
from mekik_django.agent_core.calls import Call, CallFailed, Outcome, Request, from_the_turn, result_of
from mekik_django.agent_core.memory import note_call
from mekik_django.agent_core.text import MAX_RESULT, as_text
from mekik_django.agents.model import require_ilmek
from mekik_django.agents.tools import Tool, as_tool
from mekik_django.approvals.approval import Approval, approval_for
from mekik_django.approvals.policy import Policy
from mekik_django.engine.rules.records import digest
from mekik_django.ilmek import Context, events
from mekik_django.mekik.tool_calls import Trace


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
    call = LoopCall(ctx, tool, tool.policy or Policy(), request, key)
    return await call.vet(f"approve:{key}") or await call.start()


def answer(request: ToolCall, result: Any) -> ToolMessage:
    return ToolMessage(
        result_content(result), tool_call_id=request["id"], name=request["name"], artifact=result
    )


def refusal(request: ToolCall, text: str) -> ToolMessage:
    return ToolMessage(
        as_text(text, MAX_RESULT), tool_call_id=request["id"], name=request["name"], status="error"
    )


class LoopCall:
    def __init__(self, ctx: Context, tool: Tool, policy: Policy, request: ToolCall, key: str) -> None:
        parameters = tool.schema["function"]["parameters"]["properties"]
        made = Request(name=tool.name, given=request["args"], parameters=parameters, check=tool._check)
        self._call = Call(ctx, made, policy, key)
        self._ctx = ctx
        self._tool = tool
        self._policy = policy
        self._request = request

    async def vet(self, approval_key: str) -> ToolMessage | None:
        """Return what the model is told if the call must not run. It pauses if approval is needed."""
        call = self._call
        try:
            await call.check()
            # A deploy may have added or removed the tool's rule, so what an earlier pass did comes first.
            if call.was_put_to_a_rule or (self._policy.approve is not False and not call.has_run):
                await call.hold(self._approval, approval_key)
        except CallFailed as failure:
            return refusal(self._request, failure.for_model)
        return None

    def start(self) -> Awaitable[ToolMessage]:
        """Begin the call. It is no `async def`, so that the trace's id is taken before anything is awaited.

        Concurrent calls then get the same ids on every pass.
        """
        return self._traced(Trace(self._ctx, self._tool.name))

    async def _approval(self) -> Approval | None:
        extras = partial(from_the_turn, self._ctx)
        with _tool_exceptions_as_ours():
            return await approval_for(self._policy.approve, self._tool.name, self._call.arguments, extras)

    async def _traced(self, trace: Trace) -> ToolMessage:
        call = self._call
        try:
            message = answer(self._request, await call.traced(trace, partial(call.step, self._noted)))
        except CallFailed as failure:
            return refusal(self._request, failure.for_model)
        if call.was_edited:
            notice, content = f"{call.edit_notice}\n", message.content
            message.content = notice + content if isinstance(content, str) else [text_block(notice), *content]
        return message

    async def _noted(self) -> Outcome:
        note = partial(note_call, self._ctx, mekik.idempotency_key(), self._tool.name, self._call.shown)
        note()
        outcome = await self._call.attempt(self._run)
        try:
            note((in_words(result_content(as_shown(result_of(outcome), self._policy.redact))), "success"))
        except CallFailed as failure:
            note((failure.for_model, "error"))
        return outcome

    async def _run(self) -> Any:
        policy = self._policy
        with _tool_exceptions_as_ours():
            return await self._ctx.step(
                "run",
                await self._tool._bind(self._ctx, self._call.arguments),
                atomic=policy.atomic,
                at_most_once=policy.at_most_once,
                cancellable=policy.cancellable,
            )


@contextmanager
def _tool_exceptions_as_ours() -> Iterator[None]:
    try:
        yield
    except ToolException as error:
        raise mekik.UserError(events.describe(error)) from error
