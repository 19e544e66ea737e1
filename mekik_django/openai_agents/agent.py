"""The copy of an OpenAI agent whose model, tools, guardrails and handoffs use the journal inside a turn."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from agents import (
    Agent,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    FunctionTool,
    GuardrailFunctionOutput,
    Handoff,
    InputGuardrail,
    LocalShellTool,
    OutputGuardrail,
    RunContextWrapper,
    ShellTool,
    Tool,
    handoff,
)
from django.core.exceptions import ImproperlyConfigured

from mekik_django.agent_core.memory import note_refusal
from mekik_django.agent_core.run import AgentRun, in_a_turn
from mekik_django.approvals.approval import Rule
from mekik_django.approvals.policy import Policies, Policy
from mekik_django.ilmek.journal import FREE
from mekik_django.mekik.context import get_context
from mekik_django.mekik.tool_calls import Trace
from mekik_django.openai_agents.model import DurableModel
from mekik_django.openai_agents.tools import awaited, durable_tool

Guardrail = TypeVar("Guardrail", InputGuardrail[Any], OutputGuardrail[Any])
Switched = TypeVar("Switched", FunctionTool, Handoff[Any, Any])

#: The SDK runs these tools in this process, but not as function tools, so their calls cannot be recorded.
_NOT_RECORDED = (ApplyPatchTool, ComputerTool, CustomTool, LocalShellTool, ShellTool)


class _Durable(Agent[Any]):
    """Makes an agent's tools durable. It is mixed into the agent's own class, so that `clone` keeps it."""

    own_class: type[Agent[Any]]
    policies: Policies

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        """The agent's tools, including those of its MCP servers, each made durable inside a turn."""
        tools = await super().get_all_tools(run_context)
        if not in_a_turn():
            return tools
        return [
            durable_tool(tool, self.policies) if isinstance(tool, FunctionTool) else tool for tool in tools
        ]


def durable(agent: Agent[Any], policies: Policies) -> Agent[Any]:
    """A copy of the agent that uses the journal inside a turn. `agent` may be such a copy already.

    An agent that it hands off to is copied in the same way, at the time of the handoff.
    """
    _require_recordable(agent)
    own_class, model = type(agent), agent.model
    if isinstance(agent, _Durable):
        own_class, policies = agent.own_class, agent.policies | policies
    served = agent.clone(
        model=DurableModel(
            model.given if isinstance(model, DurableModel) else model,
            agent.name,
            is_guarded=bool(agent.output_guardrails),
        ),
        # Passing the settings explicitly keeps the defaults that the SDK chose for the real model. `clone`
        # would otherwise choose them anew for the wrapper.
        model_settings=replace(agent.model_settings),
        tools=[
            _with_recorded_switch(tool) if isinstance(tool, FunctionTool) else tool for tool in agent.tools
        ],
        handoffs=[_HandingOff(each, policies).as_handoff() for each in _own_handoffs(agent)],
        # A guardrail that ran in parallel with the model could trip after text was shown or a tool had run.
        input_guardrails=[replace(_recorded(each), run_in_parallel=False) for each in agent.input_guardrails],
        output_guardrails=[_recorded(each) for each in agent.output_guardrails],
    )
    served.__class__ = type(
        own_class.__name__, (_Durable, own_class), {"own_class": own_class, "policies": policies}
    )
    return served


def attach(agent: Agent[Any], approvals: Mapping[str, Rule | Policy]) -> Agent[Any]:
    agents = list(reachable(agent))
    # A `Handoff` does not say to which agent it leads.
    may_find_more = any(
        each.mcp_servers or any(isinstance(h, Handoff) for h in _own_handoffs(each)) for each in agents
    )
    tools = {tool.name for each in agents for tool in each.tools if isinstance(tool, FunctionTool)}
    return durable(agent, Policies.checked(approvals, tools, may_find_more=may_find_more))


def reachable(agent: Agent[Any], seen: set[int] | None = None) -> Iterator[Agent[Any]]:
    seen = seen or set()
    if id(agent) not in seen:
        seen.add(id(agent))
        yield agent
        for target in _own_handoffs(agent):
            if isinstance(target, Agent):
                yield from reachable(target, seen)


def _require_recordable(first: Agent[Any]) -> None:
    for agent in reachable(first):
        for tool in agent.tools:
            if isinstance(tool, _NOT_RECORDED):
                raise ImproperlyConfigured(
                    f"a pause would repeat the calls of the {type(tool).__name__} of {agent.name!r}: "
                    "give it a function tool in its place"
                )


class _HandingOff:
    """The function of a handoff that is traced, and that leads to a durable copy of its agent."""

    def __init__(self, given: Agent[Any] | Handoff[Any, Any], policies: Policies) -> None:
        self.given = given
        self._handoff = given if isinstance(given, Handoff) else handoff(given)
        self._policies = policies
        self._require_no_clash(given)

    def as_handoff(self) -> Handoff[Any, Any]:
        served = copy.copy(_with_recorded_switch(self._handoff))
        served.on_invoke_handoff = self
        return served

    async def __call__(self, context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
        if not in_a_turn():
            return durable(await self._handoff.on_invoke_handoff(context, arguments), self._policies)
        trace = Trace(get_context(), self._handoff.tool_name)
        async with trace.running(None):
            target = await self._handoff.on_invoke_handoff(context, arguments)
            self._require_no_clash(target)
            await trace.complete()
        return durable(target, self._policies)

    def _require_no_clash(self, target: object) -> None:
        """Refuse two different rules for one tool.

        If either won, it might replace the one that asks staff.
        """
        for name, own in target.policies.by_name.items() if isinstance(target, _Durable) else ():
            if self._policies.by_name.get(name, own) != own:
                raise ImproperlyConfigured(
                    f"with_approvals has one rule for {name!r} on {self._handoff.agent_name!r}, and another "
                    "on an agent that hands off to it: give that rule in one place"
                )


def _own_handoffs(agent: Agent[Any]) -> Iterator[Agent[Any] | Handoff[Any, Any]]:
    for each in agent.handoffs:
        function = getattr(each, "on_invoke_handoff", None)
        yield function.given if isinstance(function, _HandingOff) else each


@dataclass(frozen=True)
class _RecordedSwitch:
    """An `is_enabled` function whose results are journaled.

    A tool's own call may disable the tool, and a replay must still find the tool to replay that call.
    """

    key: str
    is_enabled: Callable[..., Any]

    async def __call__(self, *args: Any) -> bool:
        async def ask() -> bool:
            return bool(await awaited(self.is_enabled(*args)))

        return bool(await (get_context().step(self.key, ask, cancellable=True) if in_a_turn() else ask()))


def _with_recorded_switch(given: Switched) -> Switched:
    if isinstance(given.is_enabled, bool | _RecordedSwitch):
        return given
    name = given.tool_name if isinstance(given, Handoff) else given.qualified_name
    served = copy.copy(given)
    served.is_enabled = _RecordedSwitch(f"{FREE}enabled:{name}", given.is_enabled)
    return served


@dataclass(frozen=True)
class _RecordedCheck:
    """A guardrail function whose verdicts are journaled.

    A guardrail often asks a model, which might judge the same message differently after a pause.
    """

    key: str
    check: Callable[..., Any]

    async def __call__(self, *args: Any) -> Any:
        if not in_a_turn():
            return await awaited(self.check(*args))
        trips = await get_context().step(self.key, partial(self._trips, *args), cancellable=True)
        return GuardrailFunctionOutput(None, trips)

    async def _trips(self, *args: Any) -> bool:
        with AgentRun():
            verdict = await awaited(self.check(*args))
        if verdict.tripwire_triggered:
            note_refusal(get_context())
        return bool(verdict.tripwire_triggered)


def _recorded(guardrail: Guardrail) -> Guardrail:
    if isinstance(guardrail.guardrail_function, _RecordedCheck):
        return guardrail
    name = guardrail.get_name()
    check = _RecordedCheck(f"{FREE}{type(guardrail).__name__}:{name}", guardrail.guardrail_function)
    return replace(guardrail, guardrail_function=check, name=name)
