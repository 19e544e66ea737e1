"""Keeps a worker from trying a claim that fails again and again, at every poll."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from mekik_django.engine.errors import StorageUnavailable
from mekik_django.engine.logs import about
from mekik_django.engine.rules.records import Due
from mekik_django.protocol.errors import NotFound

logger = logging.getLogger("mekik_django")

FIRST_SECONDS, MAX_SECONDS = 1.0, 60.0


class Backoff:
    def __init__(self) -> None:
        #: The last delay of each claim that failed, and when it ends.
        self._delays: dict[Due, tuple[float, float]] = {}

    def holds(self, due: Due) -> bool:
        return due in self._delays and monotonic() < self._delays[due][1]

    @contextmanager
    def claiming(self, due: Due) -> Iterator[None]:
        """Log what the block raises, and hold that claim back for twice as long as the last time."""
        with about(due.app, due.conversation_id):
            try:
                yield
            except (NotFound, StorageUnavailable):
                pass  # If it is still due, a later poll finds it.
            except Exception:
                delay = min(2 * self._delays[due][0], MAX_SECONDS) if due in self._delays else FIRST_SECONDS
                logger.exception("Could not take up %s; trying again in %g s", due.conversation_id, delay)
                self._delays[due] = delay, monotonic() + delay

    def forget_old(self) -> None:
        long_ago = monotonic() - MAX_SECONDS
        self._delays = {due: delay for due, delay in self._delays.items() if delay[1] > long_ago}
