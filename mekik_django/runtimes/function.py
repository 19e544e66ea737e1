"""A plain function `(ctx, text)`, served as a graph of one node."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from mekik_django.agent_core.text import json_block
from mekik_django.engine.runtime import Outcome, Run
from mekik_django.ilmek import START, Context, Graph
from mekik_django.protocol.wire import to_wire
from mekik_django.runtimes.ilmek import IlmekRuntime

#: The name of the only node. Paused runs are stored under it, so it is fixed and not the function's name.
NODE = "agent"


class OneNodeRuntime(IlmekRuntime):
    def __init__(self, graph: Graph, node: Callable[[Any, Context], Any]) -> None:
        for name in ("input", "output", "reply"):
            graph.channel(name)
        super().__init__(graph.node(NODE, node).edge(START, NODE).compile())

    def default_input(self, text: str) -> Any:
        return text

    async def start(self, input: Any, run: Run) -> Outcome:
        return await super().start({"input": input}, run)


class FunctionRuntime(OneNodeRuntime):
    def __init__(self, function: Callable[[Context, Any], Any]) -> None:
        named = function.func if isinstance(function, partial) else function
        name = getattr(named, "__name__", type(named).__name__)
        _check(function, name)

        async def node(state: Any, ctx: Context) -> dict[str, Any]:
            output = await ctx._call(function, ctx, state["input"])  # noqa: SLF001
            return {"output": output, "reply": as_reply(output)}

        super().__init__(Graph(name), node)


def as_reply(output: Any) -> str | None:
    plain = to_wire(output)
    return plain if plain is None or isinstance(plain, str) else json_block(plain)


def _check(function: Callable[..., Any], name: str) -> None:
    signature = inspect.signature(function)
    try:
        given = signature.bind("ctx", "text").arguments
    except TypeError:
        given = None
    # A second parameter called `ctx` suggests a node's function, which takes `(state, ctx)`.
    if given is None or given.get("ctx") == "text":
        raise ImproperlyConfigured(f"a function for graph= takes (ctx, text), but this is {name}{signature}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ImproperlyConfigured(
            f"{name} must return its reply, not yield it: to stream, pass a generator to mekik.stream_text"
        )
