"""What each database needs so that transactions neither fail for a lock nor hold one for ever."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import InterfaceError, OperationalError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from mekik_django.conf import mekik_settings

#: The names of the threads that this package owns begin with it.
THREAD_PREFIX = "mekik"
SQLITE_WAIT_SECONDS = 60
#: How long an atomic step may sit between two queries before the database takes it for frozen.
STEP_IDLE_SECONDS = 60


@contextmanager
def writing(alias: str) -> Iterator[None]:
    """A transaction that will write."""
    connection: Any = connections[alias]
    with transaction.atomic(using=alias):
        if connection.vendor == "sqlite" and connection.transaction_mode != "IMMEDIATE":
            # SQLite waits for the write lock only in a transaction that has not read yet.
            with connection.cursor() as cursor:
                cursor.execute("UPDATE mekik_django_conversation SET revision = 0 WHERE 0")
        yield


def freeze_guard(connection: BaseDatabaseWrapper, seconds: float | None = None) -> str:
    """An SQL expression that has PostgreSQL end the current transaction if its client stops talking."""
    if connection.vendor != "postgresql":
        return "0"
    milliseconds = int((seconds or mekik_settings().lease_seconds) * 1000)
    return f"set_config('idle_in_transaction_session_timeout', '{milliseconds}', true)"


def guard_step(connection: BaseDatabaseWrapper) -> None:
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT {freeze_guard(connection, _step_idle_seconds())}")


def prepare(sender: Any, connection: Any, **kwargs: Any) -> None:
    """Set up a new connection. Others' are left alone, but for the in-memory database of a test run."""
    in_memory = connection.vendor == "sqlite" and connection.is_in_memory_db()
    if in_memory and _retry_while_locked not in connection.execute_wrappers:
        # Threads that share an in-memory database get no busy timeout, so supply one.
        connection.execute_wrappers.insert(0, _retry_while_locked)
    name = threading.current_thread().name
    if not name.startswith(THREAD_PREFIX):
        return
    if connection.vendor == "sqlite":
        connection.transaction_mode = "IMMEDIATE"
        connection.connection.execute(f"PRAGMA busy_timeout = {SQLITE_WAIT_SECONDS * 1000}")
    elif connection.vendor == "mysql" and connection.mysql_is_mariadb:
        seconds = mekik_settings().lease_seconds if name.endswith("writer") else _step_idle_seconds()
        with connection.cursor() as cursor:
            cursor.execute("SET SESSION idle_transaction_timeout = %s", [max(1, int(seconds))])


def is_passing(error: BaseException, connection: BaseDatabaseWrapper) -> bool:
    """Whether the error lies with the database's state, and not with what was asked of it."""
    if not isinstance(error, OperationalError | InterfaceError):
        return False
    return _is_locked(error) or connection.connection is None or not connection.is_usable()


def _step_idle_seconds() -> float:
    return max(STEP_IDLE_SECONDS, 4 * mekik_settings().lease_seconds)


def _is_locked(error: BaseException) -> bool:
    code = getattr(error.__cause__, "sqlite_errorcode", 0)
    return code & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


def _retry_while_locked(execute: Callable[..., Any], *args: Any) -> Any:
    deadline = time.monotonic() + 10
    while True:
        try:
            return execute(*args)
        except OperationalError as error:
            if not _is_locked(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.001)
