"""State channels: a default, and the reducer that folds each write into the current value."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

__all__ = ["Channel", "append", "last_write", "merge", "reduce"]


@dataclass(frozen=True, slots=True)
class Channel:
    """Build one with the functions of this module. `kind` is that function's name."""

    kind: str
    reducer: Callable[[Any, Any], Any]
    default: Any


def last_write(default: Any = None) -> Channel:
    """Each write replaces the value."""
    return Channel("last_write", lambda current, incoming: incoming, default)


def append() -> Channel:
    """A list. Writing a list or a tuple adds its items, and writing anything else adds that one value."""
    return Channel("append", _append, [])


def merge() -> Channel:
    """A dict. A write sets its top-level keys and keeps the others."""
    return Channel("merge", _merge, {})


def reduce(fn: Callable[[Any, Any], Any], default: Any = None) -> Channel:
    """A write stores `fn(current, incoming)`. `fn` runs on the event loop, so it must be pure and quick."""
    return Channel("reduce", fn, default)


# `current` may have the wrong type if an earlier version of the graph stored it. These two reducers accept
# that, or every later turn of the thread would fail.
def _append(current: Any, incoming: Any) -> list[Any]:
    if not isinstance(current, list):
        current = [] if current is None else [current]
    return [*current, *incoming] if isinstance(incoming, list | tuple) else [*current, incoming]


def _merge(current: Any, incoming: Any) -> dict[Any, Any]:
    if not isinstance(incoming, Mapping):
        raise TypeError(f"a merge channel takes a mapping, not {type(incoming).__name__}")
    return {**current, **incoming} if isinstance(current, dict) else dict(incoming)
