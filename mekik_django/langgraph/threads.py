"""Where sync nodes and tools run, and how they reach the turn's loop.

LangChain hands them to the loop's default executor, and has no option for another. That pool has a handful
of threads, which the server needs too, and nobody closes their database connections. So the loop gets a
default executor that sends a graph's work to a pool of its own, and all other work where it went before.
"""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, TypeVar
from weakref import WeakSet

from mekik_django.conf import mekik_settings
from mekik_django.environment import like_a_request

T = TypeVar("T")

_in_graph = ContextVar("in_graph", default=False)
_routed: WeakSet[asyncio.AbstractEventLoop] = WeakSet()


def use_graph_pool() -> None:
    """From here on, the current task and those that it starts run their sync work on the graphs' pool."""
    loop = asyncio.get_running_loop()
    if loop not in _routed:
        _routed.add(loop)
        loop.set_default_executor(_Router(getattr(loop, "_default_executor", None)))
    _in_graph.set(True)


def on_loop(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False


def wait_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T], misuse: str) -> T:
    """Run a coroutine on the turn's loop, from another thread and with that thread's context variables."""
    if on_loop(loop):
        work.close()
        raise RuntimeError(misuse)
    return asyncio.run_coroutine_threadsafe(work, loop).result()


@cache
def _pool() -> Executor:
    # Not the engine's pool: these threads wait for checkpoints and steps, which need a thread of that one.
    return ThreadPoolExecutor(mekik_settings().threads, thread_name_prefix="mekik-langgraph")


class _Router(ThreadPoolExecutor):
    def __init__(self, former: Executor | None) -> None:
        super().__init__()
        self._former = former or ThreadPoolExecutor(thread_name_prefix="asyncio")

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if _in_graph.get():
            return _pool().submit(like_a_request, partial(fn, *args, **kwargs))
        return self._former.submit(fn, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._former.shutdown(wait, cancel_futures=cancel_futures)
