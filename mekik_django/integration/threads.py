"""The pool on which users' blocking code runs, and what each of this package's threads is for."""

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, Literal, TypeVar

from django.db import close_old_connections, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.sqlite3.base import DatabaseWrapper as SqliteWrapper

from mekik_django.conf import mekik_settings

T = TypeVar("T")
Role = Literal["writer", "reader", "user", "handler", "langgraph"]

_this_thread = threading.local()


def take_role(role: Role) -> None:
    _this_thread.role = role


def current_role() -> Role | None:
    """`None` on a thread that this package did not start."""
    return getattr(_this_thread, "role", None)


@cache
def pool(role: Role) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(mekik_settings().threads, f"mekik-{role}", take_role, (role,))


async def run_sync(fn: Callable[[], T], role: Role = "user") -> T:
    # Not `sync_to_async`: on its one shared thread, a slow tool would hold up every socket.
    context = contextvars.copy_context()
    return await asyncio.get_running_loop().run_in_executor(pool(role), context.run, like_a_request, fn)


async def call(fn: Callable[..., Any], *args: Any, role: Role = "user") -> Any:
    if inspect.iscoroutinefunction(fn):
        return await fn(*args)
    result = await run_sync(lambda: fn(*args), role)
    return await result if inspect.isawaitable(result) else result


def like_a_request(fn: Callable[[], T]) -> T:
    """Close old database connections before and after the call, as Django does around a view."""
    close_old_connections()
    try:
        return fn()
    except StopIteration as error:
        # A future cannot carry this exception, and would never finish.
        raise RuntimeError("the function raised StopIteration") from error
    finally:
        close_old_connections()
        for connection in connections.all(initialized_only=True):
            leave_test_database(connection)


def close_connections() -> None:
    """Close this thread's database connections, except one that is in a transaction."""
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close()


def leave_test_database(connection: BaseDatabaseWrapper) -> None:
    """Django never closes a connection to an in-memory database, so a thread's would outlive its test."""
    if isinstance(connection, SqliteWrapper) and connection.is_in_memory_db():
        BaseDatabaseWrapper.close(connection)


if hasattr(os, "register_at_fork"):
    # A child has none of its parent's threads, and a pool would wait for them for ever.
    os.register_at_fork(after_in_child=pool.cache_clear)
