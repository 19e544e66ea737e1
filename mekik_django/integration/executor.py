"""Where the sync nodes and tools of other frameworks run.

They hand them to the loop's default executor, and most have no option for another. That pool has a handful
of threads, which the server needs too, and nobody closes their database connections. So the loop's
`run_in_executor` is wrapped, to send a graph's work to the pool for nodes. The default executor itself is
left alone: uvloop does not let it be read, so it could not be wrapped, only lost.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

from mekik_django.integration.threads import like_a_request, pool

T = TypeVar("T")

in_graph = ContextVar("in_graph", default=False)
_routed: WeakSet[asyncio.AbstractEventLoop] = WeakSet()


def use_graph_pool() -> None:
    """From here on, the current task and those that it starts run their sync work on the package's pools."""
    loop = asyncio.get_running_loop()
    if loop not in _routed:
        _routed.add(loop)
        loop.run_in_executor = partial(_route, loop.run_in_executor)  # type: ignore[method-assign,assignment]
    in_graph.set(True)


def _run(fn: Callable[[], T]) -> T:
    try:
        return like_a_request(fn)
    except SystemExit as error:
        # If `SystemExit` reached the task that awaits this, it would stop the server's event loop.
        raise RuntimeError(f"the function raised {error!r}") from error


def _route(submit: Callable[..., T], executor: Executor | None, func: Callable[..., Any], *args: Any) -> T:
    if executor is None and in_graph.get():
        # A node does not run on the pool "tools". Its thread waits for its steps, which do run there, and
        # nodes could then hold every thread while they wait.
        return submit(pool("nodes"), _run, partial(func, *args))
    return submit(executor, func, *args)
