"""A function tool of the OpenAI Agents SDK whose calls are held for approval, traced and recorded.

Its approval, guardrails and timeout move inside the call, so that a replay repeats none of them, and no trace
shows a result that a guardrail rejects.
"""

import copy
import inspect
import json
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, cast

from agents import (
    Agent,
    AgentsException,
    FunctionTool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrailData,
    ToolOutputGuardrailData,
    ToolTimeoutError,
    default_tool_error_function,
    function_tool,
)
from agents.function_schema import function_schema
from agents.tool import (
    invoke_function_tool,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from django.core.exceptions import ImproperlyConfigured
from pydantic import ValidationError

from mekik_django.agent_core.calls import IN_DOUBT, BadArguments, CallFailed, Checked, Request, whole_object
from mekik_django.agent_core.endings import NOT_AN_OBJECT
from mekik_django.agent_core.run import AgentRun, FrameworkCall
from mekik_django.approvals.approval import Arguments
from mekik_django.approvals.policy import Policies
from mekik_django.engine.errors import UserError
from mekik_django.ilmek import Unstorable, codec
from mekik_django.ilmek.parts import is_async
from mekik_django.integration.threads import run_sync
from mekik_django.mekik.context import get_context

BLOCKED_TEXT = "this request was stopped by a guardrail"


class Blocked(UserError, AgentsException):
    """A guardrail's tripwire. The SDK lets only its own kind of exception out of a tool."""


def durable_tool(tool: FunctionTool, policies: Policies) -> FunctionTool:
    served = copy.copy(tool)
    served.needs_approval, served.timeout_seconds = False, None
    served.tool_input_guardrails = served.tool_output_guardrails = None
    served.on_invoke_tool = lambda context, text: _Invocation(tool, context).carry_out(text, policies)
    return served


class _Invocation:
    def __init__(self, tool: FunctionTool, context: ToolContext[Any]) -> None:
        self._tool = tool
        self._context = context
        #: The function behind the tool. A tool that `function_tool` did not make has none, and checks its own
        #: arguments.
        self._function: Callable[..., Any] | None = getattr(tool, "__wrapped__", None)
        self._notice = ""

    async def carry_out(self, text: str, policies: Policies) -> Any:
        tool, config = self._tool, self._context.run_config
        if config and config.model is not None:
            raise ImproperlyConfigured(
                "the replies of a RunConfig's model are not recorded, so a pause would repeat the call of "
                f"{tool.name!r}: give the model to the agent"
            )
        if (given := whole_object(text)) is None:
            return f"The call did not run. {NOT_AN_OBJECT}"
        parameters = tool.params_json_schema.get("properties", ())
        request = Request(name=tool.name, given=given, parameters=parameters, check=self._check)
        marker = self._is_marked if callable(tool.needs_approval) else tool.needs_approval
        try:
            result = await AgentRun.current().call(
                request, policies, self._work, id=self._context.tool_call_id, marker=marker
            )
        except CallFailed as failure:
            if str(failure) == BLOCKED_TEXT:
                raise Blocked(BLOCKED_TEXT) from None
            return failure.for_model
        return f"{self._notice}\n{result}" if self._notice else result

    async def _check(self, given: Arguments) -> Checked:
        if self._function is None:
            return dict(given), dict(given)
        model = function_schema(
            self._function, use_docstring_info=False, strict_json_schema=False
        ).params_pydantic_model
        try:
            checked = model.model_validate(given)
        except ValidationError as error:
            raise BadArguments.from_pydantic(error.errors()) from None
        return dict(checked), checked.model_dump(mode="json")

    async def _is_marked(self, call: FrameworkCall) -> bool:
        assert callable(self._tool.needs_approval)
        # `needs_approval` is given the arguments as the model wrote them. If validation changed them, it
        # would judge other values than the tool gets, so the call is held without asking it, as the SDK does.
        if call.given not in (call.arguments, call.data):
            return True
        context = self._context
        return bool(await awaited(self._tool.needs_approval(context, dict(call.given), context.tool_call_id)))

    async def _work(self, call: FrameworkCall) -> Any:
        self._notice = call.edit_notice if call.was_edited else ""
        self._context.tool_arguments = json.dumps(call.given)
        return await call.run(partial(self._guarded, call))

    async def _guarded(self, call: FrameworkCall) -> Any:
        context, agent = self._context, cast(Agent[Any], self._context.agent)
        for before in self._tool.tool_input_guardrails or ():
            if (text := _objection(await before.run(ToolInputGuardrailData(context, agent)))) is not None:
                raise UserError(text)
        result = await self._invoke(call)
        for after in self._tool.tool_output_guardrails or ():
            if (
                text := _objection(await after.run(ToolOutputGuardrailData(context, agent, result)))
            ) is not None:
                return text
        try:
            return codec.copy(result)
        except Unstorable:
            return str(result)  # The SDK would give the model only this text anyway.

    async def _invoke(self, call: FrameworkCall) -> Any:
        tool, context = copy.copy(self._tool), self._context
        is_plain = self._function is not None and not is_async(self._function)
        if call.policy.atomic:
            call.require_plain(is_plain)
        if self._function and is_plain:
            tool = _on_our_threads(self._function, tool, atomic=call.policy.atomic)
        # A timeout that came back as a result would be traced as a success.
        tool.timeout_behavior = "raise_exception"
        try:
            raising = set_function_tool_failure_error_function(tool, None)
            return await invoke_function_tool(
                function_tool=raising, context=context, arguments=context.tool_arguments
            )
        except ToolTimeoutError as error:
            explain = tool.timeout_error_function
            text = await awaited(explain(context, error)) if explain else error
            raise UserError(f"{text} {IN_DOUBT}") from error
        except Exception as error:
            describe = resolve_function_tool_failure_error_function(self._tool)
            if describe is None or describe is default_tool_error_function:
                raise
            raise UserError(await awaited(describe(context, error))) from error


def _on_our_threads(function: Callable[..., Any], like: FunctionTool, *, atomic: bool) -> FunctionTool:
    """A tool that runs the plain `def` on our pool for tools, or with `atomic` in the step's transaction.

    The SDK would run it on asyncio's few threads, whose database connections nobody closes.
    """

    @wraps(function)
    async def run(*args: Any, **kwargs: Any) -> Any:
        work = partial(function, *args, **kwargs)
        return await (get_context().step("atomic", work, atomic=True) if atomic else run_sync(work, "tools"))

    return function_tool(run, name_override=like.name, strict_mode=like.strict_json_schema)


def _objection(verdict: ToolGuardrailFunctionOutput) -> str | None:
    if verdict.behavior["type"] == "raise_exception":
        raise Blocked(BLOCKED_TEXT)
    return verdict.behavior["message"] if verdict.behavior["type"] == "reject_content" else None


async def awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
