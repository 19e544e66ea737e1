"""Which runtime serves which kind of graph."""

import sys
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from mekik_django.engine.runtime import Runtime

#: The module and name of a graph class, and its runtime. Whoever has such a graph has imported that module,
#: so the others are never imported, and need not be installed.
RUNTIMES = {
    ("mekik_django.ilmek", "CompiledGraph"): "mekik_django.runtimes.ilmek.IlmekRuntime",
    ("langgraph.pregel", "Pregel"): "mekik_django.langgraph.runtime.LangGraphRuntime",
}


def runtime_for(graph: Any) -> Runtime:
    for (module, name), path in RUNTIMES.items():
        if module in sys.modules and isinstance(graph, getattr(sys.modules[module], name)):
            runtime: Runtime = import_string(path)(graph)
            return runtime
    hint = " Call .compile() on it." if hasattr(graph, "compile") else ""
    raise ImproperlyConfigured(
        f"graph= takes a compiled ilmek or LangGraph graph, not {type(graph).__name__}.{hint}"
    )
