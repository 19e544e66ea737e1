"""Cuts a database connection that has stopped answering, and replaces those that are probably broken.

A server's own timeouts cannot help when the server, or a proxy before it, has stopped answering. So a
watchdog shuts the socket of a query that is overdue, and the driver then fails as for any broken connection.
"""

import logging
import os
import socket
import threading
import time
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from math import ceil
from typing import Any, TypeVar

from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.sqlite3.base import DatabaseWrapper as SqliteWrapper

from mekik_django.conf import mekik_settings

logger = logging.getLogger("mekik_django")

T = TypeVar("T")

WATCH_SECONDS = 0.25
LOG_EVERY_SECONDS = 10
_SERVERS = ("postgresql", "mysql")
#: Besides queries, these methods of a connection wait for the server.
_ROUND_TRIPS = ("init_connection_state", "_commit", "_rollback", "_set_autocommit", "is_usable")


class _ThisThread(threading.local):
    #: Whether the queries that run now are the package's own. A user's may take as long as it likes.
    has_deadlines = False
    #: How often the watchdog has cut one of this thread's connections.
    cuts = 0


_this_thread = _ThisThread()
#: By alias, when a connection last turned out to be broken or read-only.
_suspect_before: dict[str, float] = {}


@contextmanager
def deadlines(on: bool = True) -> Iterator[None]:
    """Give each query of this thread `QUERY_SECONDS`, or with `False`, all the time it wants."""
    before, _this_thread.has_deadlines = _this_thread.has_deadlines, on
    try:
        yield
    finally:
        _this_thread.has_deadlines = before


def cuts() -> int:
    """How many of this thread's queries have been cut. Compare it before and after a call."""
    return _this_thread.cuts


def limit_connecting(alias: str, *, leave_pool: bool) -> None:
    """Have this thread give up on a server that takes a new connection and then says nothing.

    With `leave_pool`, it connects past Django's pool, which slow tools can empty.
    """
    if alias not in connections or connections[alias].vendor not in _SERVERS:
        return
    connection: Any = connections[alias]
    _time_round_trips(connection)
    options = {"connect_timeout": ceil(mekik_settings().query_seconds), **connection.settings_dict["OPTIONS"]}
    # A pooled connection is left as it is. The pool opens connections itself, with the options of whichever
    # thread came first, so our timeout could end up applying to the whole project.
    if not options.pop("pool", None) or leave_pool:
        # A view of the settings and not a copy, because a test runner changes the database's name in place.
        connection.settings_dict = ChainMap({"OPTIONS": options}, connection.settings_dict)


def watch(sender: Any, connection: Any, **kwargs: Any) -> None:
    """Receives `connection_created`. It changes nothing for a query outside `deadlines`."""
    connection.mekik_opened = time.monotonic()
    _time_round_trips(connection)


def _time_round_trips(connection: Any) -> None:
    if connection.vendor in _SERVERS and "is_usable" not in vars(connection):
        # Ours goes first in the list, because `connection.execute_wrapper` removes the last entry when it
        # exits.
        connection.execute_wrappers.insert(0, partial(_in_time, connection))
        for name in _ROUND_TRIPS:
            setattr(connection, name, partial(_in_time, connection, getattr(connection, name)))


def _in_time(connection: Any, round_trip: Callable[..., T], *args: Any) -> T:
    if not _this_thread.has_deadlines or connection.connection is None:
        return round_trip(*args)
    watchdog = _watchdog()
    watchdog.begin(connection.connection)
    _this_thread.has_deadlines = False  # A query that this call makes is under the same deadline.
    try:
        return round_trip(*args)
    finally:
        _this_thread.has_deadlines = True
        _this_thread.cuts += not watchdog.end()


class _Watchdog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        #: By thread, the deadline of its query, and the number of its socket.
        self._queries: dict[int, tuple[float, int]] = {}
        threading.Thread(target=self._run, name="mekik-watchdog", daemon=True).start()

    def begin(self, connection: Any) -> None:
        try:
            # The socket's number is read now, because mysqlclient does not give it while a query is under
            # way.
            number = connection.fileno()
        except Exception:  # The connection is closed, which the query is about to report.
            number = -1
        self._queries[threading.get_ident()] = time.monotonic() + mekik_settings().query_seconds, number

    def end(self) -> bool:
        """Stop watching this thread's query. Returns `False` if the watchdog has cut it."""
        with self._lock:
            return self._queries.pop(threading.get_ident(), None) is not None

    def _run(self) -> None:
        while True:
            time.sleep(WATCH_SECONDS)
            # While we hold the lock, no thread gets past `end`. Otherwise it could close its socket, a new
            # socket could get the same number, and we would shut the wrong one.
            with self._lock:
                late = [
                    id for id, (deadline, _) in self._queries.copy().items() if deadline < time.monotonic()
                ]
                for id in late:
                    _shut(self._queries.pop(id)[1])
            if late:
                logger.error(
                    "Cut %d database connection(s), which did not answer in QUERY_SECONDS", len(late)
                )


_watchdog = cache(_Watchdog)


def _shut(number: int) -> None:
    with suppress(OSError), socket.socket(fileno=socket.dup(number)) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)


def replace_all(alias: str, reason: Exception) -> None:
    """Close this thread's connection now, and the other threads' before they next use theirs.

    What happened to one has as a rule happened to all: the server restarted, or another took its place.
    """
    discard(connections[alias])
    # Django's pool may hold broken connections too. We reach it through a new wrapper, because this thread's
    # own may be set to bypass the pool. `drain` exists since psycopg_pool 3.3.
    if drain := getattr(getattr(connections.create_connection(alias), "pool", None), "drain", None):
        drain()
    last, _suspect_before[alias] = _suspect_before.get(alias), time.monotonic()
    if last is None or time.monotonic() - last > LOG_EVERY_SECONDS:
        logger.warning("Replacing the connections to the database %r: %s", alias, reason)


def discard_if_suspect(connection: Any) -> None:
    is_idle = connection.connection is not None and not connection.in_atomic_block
    if is_idle and getattr(connection, "mekik_opened", 0) < _suspect_before.get(connection.alias, 0):
        discard(connection)


def discard(connection: BaseDatabaseWrapper) -> None:
    """Close it for good. Django alone would give it back to its pool, if it has one."""
    with suppress(Error), connection.wrap_database_errors:
        if connection.connection is not None and connection.settings_dict["OPTIONS"].get("pool"):
            connection.connection.close()
        connection.close()
    leave_test_database(connection)


def close_connections() -> None:
    """Close this thread's database connections, except one that is in a transaction."""
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close()


def close_broken_connections() -> None:
    for connection in connections.all(initialized_only=True):
        discard_if_suspect(connection)
        with deadlines():
            is_idle = connection.connection is not None and not connection.in_atomic_block
            if is_idle and not connection.is_usable():
                connection.close()


def leave_test_database(connection: BaseDatabaseWrapper) -> None:
    """Django never closes a connection to an in-memory database, so a thread's would outlive its test."""
    if isinstance(connection, SqliteWrapper) and connection.is_in_memory_db():
        BaseDatabaseWrapper.close(connection)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watchdog.cache_clear)
