"""The threads that talk to the database, each with one lasting connection, whatever `CONN_MAX_AGE` says."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from django.db import connections

from mekik_django.engine.errors import StorageUnavailable
from mekik_django.integration.connections import deadlines, discard
from mekik_django.integration.threads import Role, take_role
from mekik_django.stores.transactions import ConnectionLost, connected, is_contention

T = TypeVar("T")
Outcome = tuple["asyncio.Future[Any]", Any]

READERS = 3


class Threads(Generic[T]):
    """Threads that start with the first job. `work` takes jobs from a queue until it gets `None`."""

    def __init__(
        self, alias: str, role: Role, count: int, work: Callable[["SimpleQueue[T | None]"], None]
    ) -> None:
        self._alias = alias
        self._role = role
        self._count = count
        self._work = work
        self._lock = threading.Lock()
        self._process = 0
        self._queue: SimpleQueue[T | None] | None = None

    def put(self, job: T) -> None:
        with self._lock:
            # After a fork, the parent's threads are not there to serve its queue.
            if self._queue is None or self._process != os.getpid():
                self._process = os.getpid()
                self._queue = SimpleQueue()
                for _ in range(self._count):
                    threading.Thread(
                        target=self._run, args=[self._queue], name=f"mekik-{self._role}", daemon=True
                    ).start()
            self._queue.put(job)

    def release(self) -> None:
        with self._lock:
            if self._queue:
                for _ in range(self._count):
                    self._queue.put(None)
            self._queue = None

    def _run(self, queue: "SimpleQueue[T | None]") -> None:
        take_role(self._role, self._alias)
        try:
            with deadlines():
                self._work(queue)
        finally:
            discard(connections[self._alias])


def resolve(outcomes: Sequence[Outcome]) -> None:
    """Give futures their results or exceptions, waking each loop once."""
    for loop in {future.get_loop() for future, _ in outcomes}:
        own = [outcome for outcome in outcomes if outcome[0].get_loop() is loop]
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_resolve, own, context=contextvars.Context())


def _resolve(outcomes: Sequence[Outcome]) -> None:
    for future, outcome in outcomes:
        if future.done():
            continue
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


class Readers:
    def __init__(self, alias: str) -> None:
        self._alias = alias
        self.threads: Threads[Outcome] = Threads(alias, "reader", READERS, self._work)

    async def read(self, fn: Callable[[], T]) -> T:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.threads.put((future, fn))
        return await future

    def _work(self, queue: "SimpleQueue[Outcome | None]") -> None:
        while job := queue.get():
            future, fn = job
            # After an outage, the queue may be full of reads that nobody waits for any more.
            outcome = None if future.cancelled() else self._attempt(fn)
            if isinstance(outcome, ConnectionLost):
                # The connection may only have been stale, as after a restart of the database.
                outcome = self._attempt(fn)
            resolve([(future, outcome)])
            del job, future, fn, outcome

    def _attempt(self, fn: Callable[[], Any]) -> Any:
        try:
            with connected(self._alias):
                return fn()
        except Exception as error:
            return StorageUnavailable(str(error)) if is_contention(error) else error
