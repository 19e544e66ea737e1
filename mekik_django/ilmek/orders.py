"""What a caller can ask of a run: how it begins, and that it stops."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Start:
    """Reduce `input` into the last committed state and run from `START`. Refused on a paused thread."""

    input: Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Resume:
    """Answer every open interrupt, by id, and go on."""

    answers: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Proceed:
    """Continue a run that was cut off, failed or was aborted, through its journals.

    A finished thread ends `done` at once, and a paused one announces its pause again.
    """


Order = Start | Resume | Proceed


class Abort:
    """Stops the runs that it was given to. It may be set from any thread, and the first reason stands."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._listeners: list[Callable[[], object]] = []

    @property
    def is_set(self) -> bool:
        return self.reason is not None

    @contextmanager
    def calling(self, listener: Callable[[], object]) -> Iterator[None]:
        """Call `listener`, on the thread that aborts, if that happens inside the block."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def set(self, reason: str = "aborted") -> None:
        if self.reason is None:
            self.reason = reason
            for listener in tuple(self._listeners):
                listener()
