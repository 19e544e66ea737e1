"""Finds out, within seconds, whether a worker could serve a conversation."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from mekik_django.engine.background import Background
from mekik_django.engine.ports import Storage
from mekik_django.protocol.errors import NotFound

#: How long the database gets to answer, and how far behind its interval the poller may be.
PATIENCE_SECONDS = 3


class Checkup:
    def __init__(self, storage: Storage, background: Background) -> None:
        #: When a poll last succeeded.
        self.polled_at = monotonic()
        self._storage = storage
        self._background = background
        self._probing: asyncio.Task[None] | None = None
        #: What the latest probes found wrong, by what they tried. One that is under way has no answer yet.
        self._findings: dict[str, str] = {}

    async def troubles(self, poll_seconds: float) -> list[str]:
        """A sentence for each thing that is wrong."""
        # Callers share the probes that are under way, or those of a long outage would pile up.
        if self._probing is None or self._probing.done():
            self._findings = dict.fromkeys(("the database", "the writer"), "does not answer")
            self._probing = self._background.spawn(self._probe())
        findings = self._findings
        await asyncio.wait([self._probing], timeout=PATIENCE_SECONDS)
        troubles = [f"{what} {finding}" for what, finding in findings.items()]
        if (idle := monotonic() - self.polled_at) > poll_seconds + PATIENCE_SECONDS:
            troubles.append(f"the poller has not got through for {idle:.0f} s")
        return troubles

    async def _probe(self) -> None:
        storage = self._storage
        # No conversation has the empty id. The writer still begins a transaction and asks for the row's lock,
        # which a database that is read-only refuses.
        await asyncio.gather(
            self._try("the database", partial(storage.read, partial(storage.conversations.heads, [""]))),
            self._try("the writer", partial(storage.commit, "", lambda draft: None)),
        )

    async def _try(self, what: str, probe: Callable[[], Awaitable[object]]) -> None:
        try:
            with suppress(NotFound):
                await probe()
            del self._findings[what]
        except Exception as error:
            self._findings[what] = f"fails: {error!r}"
