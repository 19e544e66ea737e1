"""Runs blocking code off the event loop. Each kind has a pool of its own, so that none waits for another."""

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, Literal, TypeVar

from asgiref.sync import sync_to_async
from django.db import close_old_connections, connections, reset_queries

from mekik_django.conf import mekik_settings
from mekik_django.engine.ports import PoolName
from mekik_django.integration.connections import (
    deadlines,
    discard_if_suspect,
    leave_test_database,
    limit_connecting,
)
from mekik_django.integration.pools import Pool

T = TypeVar("T")
Role = PoolName | Literal["writer", "reader"]

MIN_THREADS = 4

_this_thread = threading.local()
_in_server_call = contextvars.ContextVar("in_server_call", default=False)
_holds_a_tools_thread = contextvars.ContextVar("holds_a_tools_thread", default=False)
#: The pools, by name. Each is made when it is first needed.
pools: dict[PoolName, Pool] = {}


def take_role(role: Role, alias: str = "") -> None:
    _this_thread.role = role
    limit_connecting(alias or mekik_settings().database, leave_pool=role in ("writer", "reader"))


def current_role() -> Role | None:
    """`None` on a thread that this package did not start."""
    return getattr(_this_thread, "role", None)


def pool(name: PoolName) -> Pool:
    if name not in pools:
        threads = mekik_settings().threads
        size = threads if name in ("nodes", "tools", "callbacks") else max(MIN_THREADS, threads // 4)
        pools.setdefault(name, Pool(name, size, partial(take_role, name)))
    return pools[name]


def submit(fn: Callable[[], T], name: PoolName) -> Future[T]:
    if name == "tools" and _holds_a_tools_thread.get():
        # This call comes from a step that holds a thread of that pool, and waits for it in `ctx.wait`. If all
        # the pool's threads were waiting like that, the call would never start, so it uses another pool.
        name = "callbacks"
    context = contextvars.copy_context()
    context.run(_holds_a_tools_thread.set, name == "tools")
    return pool(name).submit(context.run, like_a_request, fn)


async def run_sync(fn: Callable[[], T], pool: PoolName = "callbacks") -> T:
    # Not `sync_to_async`: on its one shared thread, a slow tool would hold up every socket.
    return await asyncio.wrap_future(submit(fn, pool))


async def call(fn: Callable[..., Any], *args: Any, pool: PoolName = "callbacks") -> Any:
    if inspect.iscoroutinefunction(fn):
        return await fn(*args)
    result = await run_sync(lambda: fn(*args), pool)
    return await result if inspect.isawaitable(result) else result


async def run_server_call(fn: Callable[[], T]) -> T:
    """Run a call such as `app.answer`, with the receivers of its signals."""
    if _in_server_call.get():
        # We are in an async signal receiver, for which a thread of the pool "calls" is waiting. The call runs
        # on that thread. If it asked for another while all of them were waiting like that, it would never get
        # one.
        return await sync_to_async(fn)()

    def marked() -> T:
        _in_server_call.set(True)
        return fn()

    return await run_sync(marked, "calls")


def like_a_request(fn: Callable[[], T]) -> T:
    """Close old database connections before and after the call, as Django does around a view."""
    for connection in connections.all(initialized_only=True):
        discard_if_suspect(connection)
    reset_queries()
    _close_old_connections()
    try:
        with deadlines(current_role() == "engine"):
            return fn()
    except StopIteration as error:
        # A future cannot carry this exception, and would never finish.
        raise RuntimeError("the function raised StopIteration") from error
    finally:
        _close_old_connections()
        for connection in connections.all(initialized_only=True):
            leave_test_database(connection)


def _close_old_connections() -> None:
    with deadlines():
        close_old_connections()


if hasattr(os, "register_at_fork"):
    # A forked child has none of its parent's threads, and an inherited pool would wait for them for ever.
    os.register_at_fork(after_in_child=pools.clear)
