"""Holding a tool's calls for approval, in the same words for every framework (docs/tool-approvals.md)."""

from collections.abc import Mapping
from typing import TypeVar, cast

from django.core.exceptions import ImproperlyConfigured

from mekik_django.approvals.approval import Approval, Rule
from mekik_django.approvals.policy import Policy
from mekik_django.integration.frameworks import adapter_for

__all__ = ["Approval", "Policy", "with_approvals"]

G = TypeVar("G")

_ATTACH = {
    ("langgraph.pregel", "Pregel"): "mekik_django.langgraph.approvals.attach",
    ("pydantic_ai.agent", "AbstractAgent"): "mekik_django.pydantic_ai.runtime.attach",
    ("agents.agent", "Agent"): "mekik_django.openai_agents.agent.attach",
}


def with_approvals(graph: G, approvals: Mapping[str, Rule | Policy]) -> G:
    """A copy of a graph or an agent whose held tool calls have these approvals, by tool name or `"*"`."""
    if (attach := adapter_for(graph, _ATTACH)) is None:
        raise ImproperlyConfigured(
            "with_approvals takes a compiled LangGraph graph, or an Agent of Pydantic AI or of the OpenAI "
            f"Agents SDK, not {type(graph).__name__}. For run_agent, give the tool a "
            "Policy(approve=Approval(...))."
        )
    return cast(G, attach(graph, approvals))
