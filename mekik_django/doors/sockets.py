"""The sending half of a WebSocket, made safe against a reader that has left or stalled."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from typing import Any

from django.core.cache.backends.locmem import LocMemCache

from mekik_django.conf import mekik_settings
from mekik_django.integration.pools import Pool
from mekik_django.protocol.oversize import fit

#: What the server may add to the largest frame that a client may send. The sum stays under daphne's 1 MiB.
HEADROOM_BYTES = 100_000

#: The shortened versions of the latest oversized frames. Every reload of a conversation sends its frames
#: again, and shortening one is slow.
_cut = LocMemCache("mekik-cut-frames", {"TIMEOUT": None, "OPTIONS": {"MAX_ENTRIES": 32}})


@cache
def _cutter() -> Pool:
    """A single thread, so that when several tabs need the same frame, all but the first find it cached."""
    return Pool("cutting", 1)


def _fit_once(text: str, max_bytes: int) -> str:
    key = f"{max_bytes}:{blake2b(text.encode()).hexdigest()}"
    return str(_cut.get_or_set(key, lambda: fit(text, max_bytes)))


class SocketSender:
    __slots__ = ("_finished", "_max_bytes", "_on_stall", "_send", "_started", "_timer", "closed")

    def __init__(self, send: Callable[[Any], Awaitable[None]], on_stall: Callable[[], None]) -> None:
        self.closed = False
        self._send = send
        self._on_stall = on_stall
        self._max_bytes = mekik_settings().max_frame_bytes + HEADROOM_BYTES
        self._started = self._finished = 0
        self._timer: asyncio.TimerHandle | None = None

    async def send(self, text: str) -> None:
        """Send a frame. This never raises, since the client gets what it missed when it reconnects."""
        if self.closed:
            return
        if len(text) > self._max_bytes:
            text = await asyncio.wrap_future(_cutter().submit(_fit_once, text, self._max_bytes))
        if self._timer is None:
            self._watch()
        self._started += 1
        try:
            await self._send({"type": "websocket.send", "text": text})
        except Exception:
            # Each server has its own exception for a socket that the client has left.
            await self.close(4500, "internal")
        finally:
            self._finished += 1

    async def close(self, code: int, reason: str) -> None:
        if not self.closed:
            self.stop()
            with suppress(Exception):
                await self._send({"type": "websocket.close", "code": code, "reason": reason})

    def stop(self) -> None:
        self.closed = True
        if self._timer:
            self._timer.cancel()

    def _watch(self) -> None:
        # One timer watches many sends, because a timeout around each would cost more than the send does.
        seconds = mekik_settings().stall_seconds
        self._timer = asyncio.get_running_loop().call_later(seconds, self._check, self._finished)

    def _check(self, finished_then: int) -> None:
        """The reader has stalled if a send is under way, and none has finished since the timer was set."""
        self._timer = None
        if self._started > self._finished == finished_then:
            self._on_stall()
        elif self._started > self._finished:
            self._watch()
