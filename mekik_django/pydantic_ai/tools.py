"""A Pydantic AI tool call, held for approval and traced. Its step is in `durability.py`."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from pydantic import ValidationError
from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry, RunContext, ToolFailed, ToolReturn
from pydantic_ai.exceptions import ToolFailedError, ToolRetryError
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.tools import ToolDefinition
from pydantic_core import to_jsonable_python

from mekik_django.agent_core.calls import IN_DOUBT, BadArguments, CallFailed, Checked, Request
from mekik_django.agent_core.run import AgentRun, FrameworkCall
from mekik_django.approvals.approval import Arguments
from mekik_django.approvals.policy import Policies

current_call: ContextVar[FrameworkCall | None] = ContextVar("pydantic_ai_call", default=None)
_approved_call: ContextVar[str | None] = ContextVar("pydantic_ai_approved_call", default=None)

#: What a tool or a hook raises on purpose, for Pydantic AI to tell the model or to act on.
_SIGNALS = (ModelRetry, ToolFailed, ToolRetryError, ToolFailedError, CallDeferred)


class _Signalled(CallFailed):
    """Carries one of `_SIGNALS`, as its `__cause__`, through the call's trace, which shows it as an error."""


async def carry_out(
    ctx: RunContext[Any],
    part: ToolCallPart,
    tool: ToolDefinition,
    validated: dict[str, Any],
    policies: Policies,
    execute: Callable[..., Awaitable[Any]],
) -> Any:
    # `_execute_as_approved` has led back here, for a call that is already approved and being traced.
    if _approved_call.get() == part.tool_call_id:
        _approved_call.set(None)
        approved = current_call.get()
        assert approved
        return await execute(args=approved.arguments)
    given, run, result = part.args_as_dict(), AgentRun.current(), None

    async def check(arguments: Arguments) -> Checked:
        checked = validated
        if arguments is not given:
            checked = await _validated(ctx, replace(part, args=dict(arguments)))
            edited = {name for name in arguments if name not in given or arguments[name] != given[name]}
            # Only the edited arguments take the new values. The rest stay as the approver saw them, since a
            # capability may have changed them after the model wrote them.
            if edited <= checked.keys():
                checked = validated | {name: checked[name] for name in edited}
        return checked, _as_json(checked)

    async def work(call: FrameworkCall) -> Any:
        nonlocal result
        current_call.set(call)
        try:
            try:
                result = await execute(args=call.arguments)
            except ApprovalRequired:
                await call.hold_as_marked()
                result = await _execute_as_approved(ctx, replace(part, args=dict(call.given)))
        except _SIGNALS as signal:
            # Pydantic AI would ask the model to retry after a timeout. But a `def` keeps running, and a
            # request may have been sent, so the model is warned that the call may have taken effect.
            if str(signal).startswith("Timed out after "):
                raise CallFailed(str(signal), f"{signal} {IN_DOUBT}") from None
            raise _Signalled(str(signal) or "the call was deferred") from signal
        # A `ToolReturn`'s metadata is for the application alone.
        value = result.return_value if isinstance(result, ToolReturn) else result
        if call.was_edited:
            told = [call.edit_notice, value]
            result = replace(result, return_value=told) if isinstance(result, ToolReturn) else told
        return _as_json(value)

    request = Request(
        name=part.tool_name,
        given=given,
        parameters=tool.parameters_json_schema.get("properties", ()),
        check=check,
        is_hidden=tool.ui_visibility in ("private", "redacted"),
    )
    try:
        await run.call(
            request, policies, work, id=part.tool_call_id, marker=part.tool_call_id in run.marked_calls
        )
    except _Signalled as failure:
        assert failure.__cause__
        raise failure.__cause__ from None
    except CallFailed as failure:
        raise ToolFailed(failure.for_model) from None
    return result


def require_unchanged(arguments: dict[str, Any]) -> None:
    """Refuse arguments that a `before_tool_execute` hook changed after a rule or an approver saw them."""
    call = current_call.get()
    if call and call.may_need_approval and _as_json(arguments) != call.data:
        raise ImproperlyConfigured(
            f"a before_tool_execute hook changed the arguments of {call.name!r} after their approval: "
            "change them in after_tool_validate"
        )


async def _execute_as_approved(ctx: RunContext[Any], part: ToolCallPart) -> Any:
    """Run the tool again, now with `ctx.tool_call_approved` set.

    Only the tool manager can set that. It calls `carry_out` a second time, which then just runs the tool.
    """
    assert ctx.tool_manager
    _approved_call.set(part.tool_call_id)
    return await ctx.tool_manager.execute_tool_call(
        await ctx.tool_manager.validate_tool_call(part, approved=True)
    )


async def _validated(ctx: RunContext[Any], part: ToolCallPart) -> dict[str, Any]:
    assert ctx.tool_manager
    try:
        checked = await ctx.tool_manager.validate_tool_call(part, approved=True, wrap_validation_errors=False)
    except ValidationError as error:
        raise BadArguments.from_pydantic(error.errors()) from None
    except (ModelRetry, ToolFailed) as error:
        raise BadArguments(error.message) from None
    assert checked.validated_args is not None
    return checked.validated_args


def _as_json(value: Any) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", fallback=str)
