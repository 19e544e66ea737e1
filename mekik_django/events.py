"""What a function in `MEKIK["EVENT_HANDLERS"]` is given. docs/events.md lists each event's data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

__all__ = ["Event"]


@dataclass(frozen=True)
class Event:
    #: The same at each attempt, so that a handler can tell a repeat.
    id: str
    #: That of a signal, or "handed_off".
    name: str
    conversation_id: str
    data: Mapping[str, Any]
