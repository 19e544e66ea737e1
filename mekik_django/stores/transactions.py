"""What each database needs so that transactions neither fail for a lock nor hold one for ever."""

import logging
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from django.db import Error, OperationalError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from mekik_django.conf import mekik_settings
from mekik_django.engine.errors import ReadOnly, StorageUnavailable
from mekik_django.integration.connections import cuts, deadlines, discard_if_suspect, replace_all
from mekik_django.integration.threads import current_role

logger = logging.getLogger("mekik_django")

SQLITE_WAIT_SECONDS = 60
#: How long an atomic step may sit between two queries before the database takes it for frozen.
STEP_IDLE_SECONDS = 60
#: The writer waits so long for a row that someone else has locked, and then goes on to other conversations.
WRITER_LOCK_MILLISECONDS = 10
#: Errors, by PostgreSQL's state and by the number in MariaDB and MySQL.
DEADLOCK = {"40001", "40P01", 1213}
LOCK_TIMEOUT = {"55P03", 1205}
READ_ONLY = {"25006", 1290, 1792, 1836}


class ConnectionLost(StorageUnavailable):
    """There was a connection, and it broke."""


class NoAnswer(ConnectionLost):
    """A query missed its deadline, so its connection was cut."""


@contextmanager
def connected(alias: str) -> Iterator[None]:
    """Raise `StorageUnavailable` if no connection can be made, or a subclass if it then fails."""
    connection, cuts_before = connections[alias], cuts()
    if current_role() in ("writer", "reader"):
        # With `DEBUG`, Django keeps the text of 9,000 queries, and clears only a request's.
        connection.queries_log.clear()
    try:
        discard_if_suspect(connection)
        connection.close_if_health_check_failed()
        connection.ensure_connection()
    except Error as error:
        raise StorageUnavailable(str(error)) from error
    before = connection.connection
    try:
        yield
    except Error as error:
        lost: StorageUnavailable
        # A step's own queries may have gone to another database, such as a replica.
        if _code(error) in READ_ONLY and (current_role() != "tools" or _refuses_writes(connection)):
            lost = ReadOnly(str(error))
        # When its rollback fails, `atomic` reconnects at once, so a usable connection proves nothing.
        elif connection.connection is before and connection.is_usable():
            raise
        elif cuts() > cuts_before:
            lost = NoAnswer("the database did not answer in QUERY_SECONDS")
        else:
            lost = ConnectionLost(str(error))
        replace_all(alias, lost)
        raise lost from error


@contextmanager
def writing(alias: str) -> Iterator[None]:
    """A transaction that will write."""
    connection: Any = connections[alias]
    with transaction.atomic(using=alias):
        if connection.vendor == "sqlite" and connection.transaction_mode != "IMMEDIATE":
            # SQLite waits for the write lock only in a transaction that has not read yet.
            _write_nothing(connection)
        yield


def _write_nothing(connection: BaseDatabaseWrapper) -> None:
    with connection.cursor() as cursor:
        cursor.execute("UPDATE mekik_django_conversation SET revision = 0 WHERE 1 = 0")


def _refuses_writes(connection: BaseDatabaseWrapper) -> bool:
    try:
        _write_nothing(connection)
    except Error:
        return True
    return False


def log_hook_errors(connection: Any) -> None:
    """Have the `on_commit` hooks so far log their errors. One that raised would pass for a failed commit."""

    def call(hook: Callable[[], object]) -> None:
        try:
            with deadlines(False):
                hook()
        except Exception:
            logger.exception("An atomic step has committed, but its on_commit hook %r failed", hook)

    hooks = connection.run_on_commit
    hooks[:] = [(savepoints, partial(call, hook), robust) for savepoints, hook, robust in hooks]


def freeze_guard(connection: BaseDatabaseWrapper, seconds: float | None = None) -> str:
    """An SQL expression that has PostgreSQL end the current transaction if its client stops talking.

    On the writer's thread, it also keeps the transaction from waiting for a lock.
    """
    if connection.vendor != "postgresql":
        return "0"
    milliseconds = int((seconds or mekik_settings().lease_seconds) * 1000)
    guard = f"set_config('idle_in_transaction_session_timeout', '{milliseconds}', true)"
    if current_role() == "writer":
        guard += f" || set_config('lock_timeout', '{WRITER_LOCK_MILLISECONDS}', true)"
    return guard


def guard_step(connection: BaseDatabaseWrapper) -> None:
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT {freeze_guard(connection, _step_idle_seconds())}")


def guard_step_end(connection: BaseDatabaseWrapper) -> None:
    """What `freeze_guard` does on PostgreSQL, for a step on MariaDB that locks its conversation."""
    _limit_idling(connection, mekik_settings().lease_seconds)


def unguard_step(connection: BaseDatabaseWrapper) -> None:
    """MariaDB's limit is the session's, and would outlast the transaction."""
    if connection.connection is not None:
        with suppress(Error):
            _limit_idling(connection, _step_idle_seconds())


def _limit_idling(connection: Any, seconds: float) -> None:
    if connection.vendor == "mysql" and connection.mysql_is_mariadb:
        with connection.cursor() as cursor:
            cursor.execute("SET SESSION idle_transaction_timeout = %s", [max(1, int(seconds))])


def prepare(sender: Any, connection: Any, **kwargs: Any) -> None:
    """Set up a new connection of one of our own threads, or any to the in-memory database of a test run."""
    in_memory = connection.vendor == "sqlite" and connection.is_in_memory_db()
    if in_memory and _retry_while_locked not in connection.execute_wrappers:
        # Threads that share an in-memory database get no busy timeout, so supply one.
        connection.execute_wrappers.insert(0, _retry_while_locked)
    if (role := current_role()) is None:
        return
    if connection.vendor == "sqlite":
        connection.transaction_mode = "IMMEDIATE"
        connection.connection.execute(f"PRAGMA busy_timeout = {SQLITE_WAIT_SECONDS * 1000}")
    elif role != "writer":
        _limit_idling(connection, _step_idle_seconds())
    elif connection.vendor == "mysql":
        _limit_idling(connection, mekik_settings().lease_seconds)
        with connection.cursor() as cursor:
            # It counts whole seconds, and MySQL takes no less than one.
            cursor.execute(
                "SET SESSION innodb_lock_wait_timeout = %s", [0 if connection.mysql_is_mariadb else 1]
            )


def is_contention(error: BaseException) -> bool:
    """Whether the statement only lost to another transaction, and may pass when tried again."""
    return isinstance(error, OperationalError) and (
        _is_locked(error) or _code(error) in DEADLOCK | LOCK_TIMEOUT
    )


def is_lock_timeout(error: BaseException) -> bool:
    return isinstance(error, OperationalError) and _code(error) in LOCK_TIMEOUT


def _code(error: Error) -> object:
    """psycopg and psycopg2 have a name each for the state. mysqlclient gives the number first."""
    state = getattr(error.__cause__, "sqlstate", None) or getattr(error.__cause__, "pgcode", None)
    return next((number for number in error.args[:1] if isinstance(number, int)), state)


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
