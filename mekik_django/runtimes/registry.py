"""Which runtime serves which kind of graph."""

from typing import Any

from django.core.exceptions import ImproperlyConfigured

from mekik_django.engine.runtime import Runtime
from mekik_django.integration.frameworks import adapter_for
from mekik_django.runtimes.function import FunctionRuntime

#: The module and name of a graph class, and its runtime.
RUNTIMES = {
    ("mekik_django.ilmek", "CompiledGraph"): "mekik_django.runtimes.ilmek.IlmekRuntime",
    ("langgraph.pregel", "Pregel"): "mekik_django.langgraph.runtime.LangGraphRuntime",
    ("pydantic_ai.agent", "AbstractAgent"): "mekik_django.pydantic_ai.runtime.PydanticAiRuntime",
    ("agents.agent", "Agent"): "mekik_django.openai_agents.runtime.OpenAiAgentsRuntime",
}


def runtime_for(graph: Any) -> Runtime:
    if adapter := adapter_for(graph, RUNTIMES):
        runtime: Runtime = adapter(graph)
        return runtime
    if callable(graph) and not isinstance(graph, type):
        return FunctionRuntime(graph)
    hint = " Call .compile() on it." if hasattr(graph, "compile") else ""
    if type(graph).__module__.startswith("semantic_kernel."):
        hint = " Call Semantic Kernel from a function, and give its kernel to add_filter."
    raise ImproperlyConfigured(
        "graph= takes a function (ctx, text), a compiled ilmek or LangGraph graph, or an Agent of "
        f"Pydantic AI or of the OpenAI Agents SDK, not {type(graph).__name__}.{hint}"
    )
