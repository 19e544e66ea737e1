"""The copy of an OpenAI agent whose model, tools, guardrails and handoffs use the journal inside a turn."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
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

#: The SDK runs these here, by ways of their own that a replay would take again.
_NOT_RECORDED = (ApplyPatchTool, ComputerTool, CustomTool, LocalShellTool, ShellTool)


class _Durable:
    """It is mixed into the agent's own class, and so survives `clone`."""

    original: Agent[Any]
    policies: Policies

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        """These include those of its MCP servers."""
        tools: list[Tool] = await super().get_all_tools(run_context)  # type: ignore[misc]
        if not in_a_turn():
            return tools
        return [
            durable_tool(tool, self.policies) if isinstance(tool, FunctionTool) else tool for tool in tools
        ]


def durable(agent: Agent[Any], policies: Policies) -> Agent[Any]:
    """The agents that it hands off to become so too, when it does."""
    if isinstance(agent, _Durable):
        return durable(agent.original, agent.policies | policies)
    _require_recordable(agent)
    served = agent.clone(
        model=DurableModel(agent.model, agent.name, is_guarded=bool(agent.output_guardrails)),
        # Given by name, they keep the defaults that the SDK chose for the model's own name.
        model_settings=replace(agent.model_settings),
        handoffs=[_durable_handoff(each, policies) for each in agent.handoffs],
        # Beside the model, a guardrail would trip only after text was shown, or a tool had run.
        input_guardrails=[replace(_recorded(each), run_in_parallel=False) for each in agent.input_guardrails],
        output_guardrails=[_recorded(each) for each in agent.output_guardrails],
    )
    served.__class__ = type(
        type(agent).__name__, (_Durable, type(agent)), {"original": agent, "policies": policies}
    )
    return served


def attach(agent: Agent[Any], approvals: Mapping[str, Rule | Policy]) -> Agent[Any]:
    agents = list(reachable(agent))
    # A `Handoff` does not say to which agent it leads.
    may_find_more = any(
        each.mcp_servers or any(isinstance(h, Handoff) for h in each.handoffs) for each in agents
    )
    tools = {tool.name for each in agents for tool in each.tools if isinstance(tool, FunctionTool)}
    return durable(agent, Policies.checked(approvals, tools, may_find_more=may_find_more))


def reachable(agent: Agent[Any], seen: set[int] | None = None) -> Iterator[Agent[Any]]:
    agent, seen = agent.original if isinstance(agent, _Durable) else agent, seen or set()
    if id(agent) not in seen:
        seen.add(id(agent))
        yield agent
        for target in agent.handoffs:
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


def _durable_handoff(given: Agent[Any] | Handoff[Any, Any], policies: Policies) -> Handoff[Any, Any]:
    own = given if isinstance(given, Handoff) else handoff(given)

    async def hand_off(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
        if not in_a_turn():
            return durable(await own.on_invoke_handoff(context, arguments), policies)
        trace = Trace(get_context(), own.tool_name)
        async with trace.running(None):
            target = await own.on_invoke_handoff(context, arguments)
            await trace.complete()
        return durable(target, policies)

    served = copy.copy(own)
    served.on_invoke_handoff = hand_off
    return served


def _recorded(guardrail: Guardrail) -> Guardrail:
    """A guardrail often asks a model, which might judge the same message otherwise after a pause."""

    async def trips(*args: Any) -> bool:
        with AgentRun():
            verdict = await awaited(guardrail.guardrail_function(*args))
        if verdict.tripwire_triggered:
            note_refusal(get_context())
        return bool(verdict.tripwire_triggered)

    async def check(*args: Any) -> Any:
        if not in_a_turn():
            return await awaited(guardrail.guardrail_function(*args))
        key = f"{FREE}{type(guardrail).__name__}:{guardrail.get_name()}"
        return GuardrailFunctionOutput(
            None, await get_context().step(key, partial(trips, *args), cancellable=True)
        )

    return replace(guardrail, guardrail_function=check, name=guardrail.get_name())
