"""The short cut for a write that holds only frames, as nearly all of a stream's do.

A draft costs several times what sending its tokens does. An append needs none, and many share one call to
the storage. It is tried once. One that is not known to be stored is sent again as an ordinary change, which
finds out why, and which the write's number keeps from counting twice.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import partial

from mekik_django.engine.ports import Storage
from mekik_django.engine.rules.draft import Append

logger = logging.getLogger("mekik_django")


Waiting = list[tuple[Append, Callable[[Append, bool], None]]]


class Appender:
    """Gathers the appends of one pass of the event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop, storage: Storage) -> None:
        self._loop = loop
        self._storage = storage
        self._waiting: Waiting = []

    def add(self, append: Append, then: Callable[[Append, bool], None]) -> None:
        """`then` is told whether the append is known to be stored."""
        if not self._waiting:
            self._loop.call_soon(self._send)
        self._waiting.append((append, then))

    def _send(self) -> None:
        waiting, self._waiting = self._waiting, []
        try:
            outcome = self._storage.append([append for append, _ in waiting])
        except Exception as error:
            outcome = self._loop.create_future()
            outcome.set_exception(error)
        outcome.add_done_callback(partial(_tell, waiting))


def _tell(waiting: Waiting, outcome: "asyncio.Future[Sequence[bool]]") -> None:
    try:
        stored = outcome.result()
    except Exception as error:
        logger.debug("Could not append, and will commit instead: %r", error)
        stored = [False] * len(waiting)
    for (append, then), known in zip(waiting, stored, strict=True):
        then(append, known)
