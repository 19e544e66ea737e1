"""How the turns of a busy process share their commits.

A commit costs as much as dozens of tokens do. So the writes that no run waits for go out in rounds, and the
gap between two rounds grows with the number of conversations that wrote in the last second or two. One stream
alone has no gap, and nor has the first frame after a quiet spell. A step or a turn's end waits for no round.

Most of a stream's writes hold only frames. Those of one round reach the storage as one list of appends.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import partial

from mekik_django.engine.background import Background
from mekik_django.engine.ports import Storage
from mekik_django.engine.rules.draft import Append

logger = logging.getLogger("mekik_django")

GAP_SECONDS_PER_STREAM = 0.001
#: It is below `writes.BEHIND_SECONDS`, so that waiting for a round does not by itself get tokens joined.
MAX_GAP_SECONDS = 0.04

Waiting = list[tuple[Append, Callable[[Append, bool], None]]]


class Pacer:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._waiting: list[Callable[[], None]] = []
        self._last_round = 0.0
        self._second = 0
        #: The conversations that wrote in this second, and how many did in the one before.
        self._streams: set[str] = set()
        self._streams_before = 0

    def soon(self, conversation_id: str, write: Callable[[], None]) -> None:
        """Call `write` in the next round."""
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


class Batcher:
    """What the write queues of one worker's turns have in common."""

    def __init__(self, storage: Storage, background: Background) -> None:
        self.storage = storage
        self.background = background
        self.pacer = Pacer(background.loop)
        self._waiting: Waiting = []

    def append(self, append: Append, then: Callable[[Append, bool], None]) -> None:
        """Try it once, with the others of this pass of the loop. `then` is told if it is surely stored."""
        if not self._waiting:
            self.background.loop.call_soon(self._send)
        self._waiting.append((append, then))

    def _send(self) -> None:
        waiting, self._waiting = self._waiting, []
        try:
            outcome = self.storage.append([append for append, _ in waiting])
        except Exception as error:
            outcome = self.background.loop.create_future()
            outcome.set_exception(error)
        outcome.add_done_callback(partial(_tell, waiting))


def _tell(waiting: Waiting, outcome: asyncio.Future[Sequence[bool]]) -> None:
    try:
        stored = outcome.result()
    except Exception as error:
        logger.debug("Could not append, and will commit instead: %r", error)
        stored = [False] * len(waiting)
    for (append, then), known in zip(waiting, stored, strict=True):
        then(append, known)
