"""A Semantic Kernel filter that traces, records and holds for approval the functions that a turn calls.

The model's own replies are not recorded, so it is asked again on every pass. See docs/frameworks.md.
"""

import re
from collections.abc import Awaitable, Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from inspect import isasyncgen, isgenerator
from typing import Any, Self

from django.core.exceptions import ImproperlyConfigured
from django.db import models
from semantic_kernel import Kernel
from semantic_kernel.contents.kernel_content import KernelContent
from semantic_kernel.exceptions import FunctionExecutionException
from semantic_kernel.filters import AutoFunctionInvocationContext, FilterTypes, FunctionInvocationContext
from semantic_kernel.functions import FunctionResult

from mekik_django.agent_core.calls import BadArguments, CallFailed, Checked, Request
from mekik_django.agent_core.places import Places
from mekik_django.agent_core.run import AgentRun, FrameworkCall, in_a_turn
from mekik_django.approvals.approval import Arguments, Rule
from mekik_django.approvals.policy import Policies, Policy, redacted
from mekik_django.ilmek import Context, Unstorable, codec
from mekik_django.mekik.context import get_context
from mekik_django.protocol.wire import to_wire

__all__ = ["add_filter"]

Next = Callable[[Any], Awaitable[None]]

#: The parameters that the kernel fills itself.
_SUPPLIED = ("kernel", "service", "execution_settings", "arguments")
#: The parameters of an agent that is used as a plugin.
_OF_AN_AGENT = ["messages", "instructions_override"]
#: The name that `invoke_prompt` makes up for a prompt that was given none.
_RANDOM_NAME = re.compile("[A-Za-z]{16}")
#: The functions that a `HandoffOrchestration` adds. They change only its state in memory, so they must run on
#: every pass.
_HANDOFF = re.compile("Handoff-(transfer_to_.+|complete_task)")
#: The key in a result's metadata for what the model is told of an approver's edit.
_EDIT_NOTICE = "mekik_edit_notice"


def add_filter(kernel: Kernel, approvals: Mapping[str, Rule | Policy] | None = None) -> None:
    """Trace and record the functions that `kernel` calls in a turn. Call it after adding plugins and filters.

    `approvals` has rules by `"function"` or `"plugin-function"`, and under `"*"` for the other functions.
    A second call adds its rules to those of the first. Outside a turn, the filter does nothing.
    """
    policies = Policies.checked(approvals or {}, _names_in(kernel), may_find_more=False)
    for name, policy in policies.by_name.items():
        if policy.atomic:
            raise ImproperlyConfigured(
                f"{name!r} cannot be atomic, because Semantic Kernel calls it on the event loop: make it an "
                "`async def` that awaits mekik.get_context().step(key, fn, atomic=True)"
            )
    for position, (_, earlier) in enumerate(kernel.function_invocation_filters):
        if isinstance(earlier, _Filter):
            policies = earlier.policies | policies
            kernel.remove_filter(FilterTypes.FUNCTION_INVOCATION, position=position)
            break
    else:
        kernel.add_filter(FilterTypes.AUTO_FUNCTION_INVOCATION, _tell_the_model_of_an_edit)
    kernel.add_filter(FilterTypes.FUNCTION_INVOCATION, _Filter(policies))


@dataclass(frozen=True)
class _Filter:
    policies: Policies

    def __deepcopy__(self, memo: object) -> Self:
        """Share the filter. `Kernel.clone` copies its filters, and a rule may hold what cannot be copied."""
        return self

    async def __call__(self, context: FunctionInvocationContext, next: Next) -> None:
        if not in_a_turn() or _is_left_alone(context, policy := self._policy_for(context)):
            return await next(context)
        try:
            await _carry_out(context, next, policy)
        except CallFailed as failure:
            # This is raised, because the caller of `kernel.invoke` would take any result for a success.
            raise CallFailed(failure.for_model) from None

    def _policy_for(self, context: FunctionInvocationContext) -> Policy | None:
        function, given = context.function, self.policies.by_name
        names = [function.fully_qualified_name, function.name]
        # A plugin holds a copy of each function. The original does not know the plugin's name, so every
        # plugin's is tried.
        if not function.plugin_name:
            names += [f"{plugin}-{function.name}" for plugin in context.kernel.plugins]
        if not _is_built_in(context):
            names.append("*")
        found = [given[name] for name in names if name in given]
        rules = (policy.approve for policy in found if policy.approve is not False)
        return replace(found[0], approve=next(rules, False)) if found else None


async def _carry_out(context: FunctionInvocationContext, next: Next, policy: Policy | None) -> None:
    function, name, ctx = context.function, context.function.fully_qualified_name, get_context()
    if not isinstance(ctx, Context):
        raise ImproperlyConfigured(
            f"{name} did not run, because Semantic Kernel would take a pause in a LangGraph node for an "
            "error: use this kernel in a function given to graph=, or in an ilmek node"
        )
    # The caller may share its arguments with other calls, and change them while this one waits.
    context.arguments = copy(context.arguments)
    # The arguments are parsed first, so that 10 and "10" make the same call.
    given = _as_data(arguments := _arguments_of(context))
    # An argument that is hidden from the model may be a secret, so it is redacted too.
    hidden = given.keys() - {each.name for each in function.parameters if each.include_in_function_choices}
    places = Places.of(ctx, name) if policy else None
    policy = replace(policy or Policy(), redact={*(policy.redact if policy else ()), *hidden})
    place = await places.take(ctx, given, redacted(given, policy.redact)) if places else 0

    async def check(values: Arguments) -> Checked:
        context.arguments.update({key: new for key, new in values.items() if (key, new) not in given.items()})
        try:
            checked = _arguments_of(context)
        except FunctionExecutionException as error:
            raise BadArguments(str(error)) from None
        return checked, _as_data(checked)

    async def work(call: FrameworkCall) -> Any:
        if places:
            await places.begin(ctx, place)
        value = await call.run(partial(_invoke, context, next))
        context.result = FunctionResult(
            function=function.metadata,
            value=(chunk for chunk in value) if context.is_streaming else value,
            metadata={_EDIT_NOTICE: call.edit_notice} if call.was_edited else {},
        )
        return value

    request = Request(name=name, given=given, parameters=list(arguments), check=check)
    await AgentRun.current().call(request, Policies({name: policy}), work, id=place)


async def _invoke(context: FunctionInvocationContext, next: Next) -> Any:
    await next(context)
    value = context.result.value if context.result else None
    if not context.is_streaming:
        return str(context.result) if context.function.is_prompt else _storable(value)
    if isasyncgen(value):
        return _storable([chunk async for chunk in value])
    return _storable(list(value) if isgenerator(value) else [value])


async def _tell_the_model_of_an_edit(context: AutoFunctionInvocationContext, next: Next) -> None:
    await next(context)
    result = context.function_result
    if result and (notice := result.metadata.get(_EDIT_NOTICE)):
        result.value = f"{notice}\n{result.value}"


def _names_in(kernel: Kernel) -> set[str]:
    functions = kernel.get_full_list_of_function_metadata()
    return {name for each in functions for name in (each.name, each.fully_qualified_name)}


def _is_built_in(context: FunctionInvocationContext) -> bool:
    """Whether Semantic Kernel made the function up, so that its user could give it no rule."""
    function = context.function
    if _HANDOFF.fullmatch(function.fully_qualified_name):
        return True
    is_random = function.is_prompt and _RANDOM_NAME.fullmatch(function.name)
    return bool(is_random) and function.name not in _names_in(context.kernel)


def _is_left_alone(context: FunctionInvocationContext, policy: Policy | None) -> bool:
    """Whether the function runs as it is, and not as a step. One that has a policy never does.

    As a step, a streamed prompt would show nothing until it had ended. The calls inside an agent would be
    recorded under the message to that agent, which the model may word differently on each pass.
    """
    is_an_agent = [each.name for each in context.function.parameters] == _OF_AN_AGENT
    is_streamed_prompt = context.function.is_prompt and context.is_streaming
    return policy is None and (is_an_agent or is_streamed_prompt or _is_built_in(context))


def _arguments_of(context: FunctionInvocationContext) -> dict[str, Any]:
    """The arguments as the function gets them: parsed, and with its defaults."""
    function = context.function
    defaults = {each.name: each.default_value for each in function.parameters}
    if function.is_prompt:
        return {**defaults, **context.arguments}
    found = {**defaults, **function.gather_function_parameters(context)}
    return {name: value for name, value in found.items() if name not in _SUPPLIED}


def _as_data(value: Any) -> Any:
    """The value as JSON data that is the same on every pass, so without any memory address."""
    if isinstance(value, dict):
        return {str(key): _as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_data(item) for item in value]
    try:
        return to_wire(value.pk if isinstance(value, models.Model) else value)
    except Unstorable:
        return re.sub(" at 0x[0-9a-fA-F]+", "", str(value))


def _storable(value: Any) -> Any:
    """What the journal cannot hold becomes its text, which is all that a model would be given."""
    if isinstance(value, list):
        return [_storable(item) for item in value]
    try:
        return str(value) if isinstance(value, KernelContent) else codec.copy(value)
    except Unstorable:
        return str(value)
