"""Lets the streams of a busy process share their commits.

A commit costs as much as dozens of tokens do, and streams that each commit at once find few others to share
it with. So the writes that no run waits for go out in rounds, and the gap between two rounds grows with the
number of conversations that wrote in the last second or two. One stream alone has no gap, and nor has the
first frame after a quiet spell. A step or the end of a turn never waits for a round.
"""

from asyncio import AbstractEventLoop
from collections.abc import Callable

GAP_SECONDS_PER_STREAM = 0.001
#: Below the 50 ms after which deltas are joined.
MAX_GAP_SECONDS = 0.04


class Pacer:
    def __init__(self, loop: AbstractEventLoop) -> None:
        self._loop = loop
        self._waiting: list[Callable[[], None]] = []
        self._last_round = 0.0
        self._second = 0
        #: The conversations that wrote in this second, and how many did in the one before.
        self._streams: set[str] = set()
        self._streams_before = 0

    def soon(self, conversation_id: str, write: Callable[[], None]) -> None:
        if not self._waiting:
            self._loop.call_at(self._last_round + self._gap(), self._round)
        self._streams.add(conversation_id)
        self._waiting.append(write)

    def _gap(self) -> float:
        if (second := int(self._loop.time())) != self._second:
            self._streams_before = len(self._streams) if second == self._second + 1 else 0
            self._second, self._streams = second, set()
        others = max(self._streams_before, len(self._streams), 1) - 1
        return min(MAX_GAP_SECONDS, others * GAP_SECONDS_PER_STREAM)

    def _round(self) -> None:
        self._last_round = self._loop.time()
        waiting, self._waiting = self._waiting, []
        for write in waiting:
            write()
