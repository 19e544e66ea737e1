"""Sends and receives hints over a backplane. No turn waits for it, so its failures cost only latency."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from mekik_django.engine.ports import Backplane, Hint

logger = logging.getLogger("mekik_django")

RETRY_SECONDS = 1
PUBLISH_SECONDS = 2


class HintExchange:
    def __init__(self, backplane: Backplane) -> None:
        self._backplane = backplane
        #: Only the latest hint of each conversation is kept, so an outage cannot make this grow without end.
        self._unsent: dict[str, Hint] = {}
        self._ready = asyncio.Event()
        self._down = False

    def add(self, hints: Sequence[Hint]) -> None:
        for hint in hints:
            earlier = self._unsent.get(hint.conversation_id)
            self._unsent[hint.conversation_id] = (
                hint._replace(wake=True) if earlier and earlier.wake else hint
            )
            self._ready.set()

    async def publish(self) -> None:
        while True:
            await self._ready.wait()
            if not await self.flush():
                await asyncio.sleep(RETRY_SECONDS)

    async def flush(self) -> bool:
        hints, self._unsent = list(self._unsent.values()), {}
        self._ready.clear()
        try:
            if hints:
                async with asyncio.timeout(PUBLISH_SECONDS):
                    await self._backplane.publish(hints)
                self._down = False
        except Exception as error:
            self._complain(error)
        return not self._down

    async def listen(self, receive: Callable[[Sequence[Hint]], None]) -> None:
        while True:
            try:
                await self._backplane.listen(receive)
            except Exception as error:
                self._complain(error)
            await asyncio.sleep(RETRY_SECONDS)

    def _complain(self, error: Exception) -> None:
        if not self._down:
            logger.warning("The backplane is down, so the database is polled until it is back: %r", error)
        self._down = True
