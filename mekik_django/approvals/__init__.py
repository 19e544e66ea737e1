"""Holding a tool's calls for approval, in the same words for every framework. See docs/approvals.md."""

import sys
from collections.abc import Mapping
from typing import Any, TypeVar, cast

from django.core.exceptions import ImproperlyConfigured

from mekik_django.approvals.approval import Approval, Rule

__all__ = ["Approval", "with_approvals"]

G = TypeVar("G")


def with_approvals(graph: G, approvals: Mapping[str, Rule]) -> G:
    """A copy of `graph` whose held tool calls have these approvals, by tool name or `"*"`."""
    pregel = sys.modules.get("langgraph.pregel")
    if pregel is None or not isinstance(graph, pregel.Pregel):
        raise ImproperlyConfigured(
            f"with_approvals takes a compiled LangGraph graph, not {type(graph).__name__}. "
            "For run_agent, give the tool a Policy(approve=Approval(...))."
        )
    # It needs LangGraph, which whoever has such a graph has installed.
    from mekik_django.langgraph.approvals import attach

    return cast(G, attach(cast(Any, graph), approvals))
