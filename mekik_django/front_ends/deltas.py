"""Streams a growing text as a start event, deltas and an end event, which both protocols do."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from mekik_django.doors.door import Json
from mekik_django.front_ends.parts import Part, Text


@dataclass
class Deltas:
    """`start`, `delta` and `end` each build one event in the protocol's own shape."""

    start: Callable[[Text], Json]
    delta: Callable[[str, str], Json]
    end: Callable[[str], Json]
    _open: list[str] = field(default_factory=list, init=False)

    def update(self, before: Part | None, text: Text) -> Iterator[Json]:
        if delta := text.text.removeprefix(before.text if isinstance(before, Text) else ""):
            if text.id not in self._open:
                self._open.append(text.id)
                yield self.start(text)
            yield self.delta(text.id, delta)
        if not text.is_open and text.id in self._open:
            self._open.remove(text.id)
            yield self.end(text.id)

    def close(self) -> Iterator[Json]:
        return map(self.end, self._open)
