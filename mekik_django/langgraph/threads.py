"""How the sync nodes and tools of a LangGraph graph reach the turn's loop, and close their connections."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar, cast

from django.db import connections

from mekik_django.integration.connections import close_connections
from mekik_django.integration.executor import in_graph
from mekik_django.integration.threads import current_role

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])


def on_loop(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False


def call_on(loop: asyncio.AbstractEventLoop, fn: Callable[..., object], *args: Any) -> None:
    """Call `fn` on the turn's loop: at once if this is that loop, and else in the order of such calls."""
    if on_loop(loop):
        fn(*args)
    else:
        with suppress(RuntimeError):  # The loop has closed, so the run is over.
            loop.call_soon_threadsafe(fn, *args)


def wait_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T], misuse: str) -> T:
    """Run a coroutine on the turn's loop, from another thread and with that thread's context variables."""
    if on_loop(loop):
        work.close()
        raise RuntimeError(misuse)
    # The work must not need a thread of the graph's pool, since all of those may be waiting here.
    token = in_graph.set(False)
    try:
        return asyncio.run_coroutine_threadsafe(work, loop).result()
    finally:
        in_graph.reset(token)


def close_stray_connections() -> None:
    """Close this thread's connections if it is a short-lived one, such as a sync `invoke()` starts."""
    if current_role() is None:
        close_connections()


def tidy(method: Method) -> Method:
    """Close a connection that a saver or a store had to open: `invoke()` calls from short-lived threads."""

    @wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        connection = connections[self.using]
        opens = connection.connection is None and current_role() is None
        try:
            return method(self, *args, **kwargs)
        finally:
            if opens:
                connection.close()

    return cast(Method, call)
