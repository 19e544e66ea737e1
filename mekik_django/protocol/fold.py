"""Frames as what a person sees in a chat: tokens joined, and each card or tool call in one piece."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal

from mekik_django.protocol.frames import RESERVED_EVENTS, Frame

Kind = Literal["user", "bot", "card", "note", "tool", "skill", "question"]

BREAK = "\n\n"


@dataclass(frozen=True)
class Message:
    kind: Kind
    #: The frames that began, continued and updated it, in order.
    frames: list[Frame]

    @property
    def is_streamed(self) -> bool:
        return is_token(self.frames[0])

    @property
    def is_paragraph(self) -> bool:
        """Whether it was streamed under an id of its own, as the text of each LangGraph model call is."""
        return self.is_streamed and isinstance(self.frames[0]["chunk"]["id"], str)

    @property
    def is_posted(self) -> bool:
        """Whether it came from outside the graph, and so is no part of a turn's reply."""
        return bool(self.frames[0].get("posted"))

    @property
    def author(self) -> str:
        return str(self.frames[0].get("author", ""))

    @property
    def text(self) -> str:
        """What a `user` or `bot` message says."""
        if self.is_streamed:
            return "".join(str(frame["chunk"].get("content", "")) for frame in self.frames)
        return str(self.latest["text"])

    @property
    def latest(self) -> dict[str, Any]:
        """The chunk or the data of its last frame."""
        latest: dict[str, Any] = self.frames[-1].get("chunk") or self.frames[-1]["data"]
        return latest


def fold(frames: Iterable[Frame]) -> list[Message]:
    """The messages in the order that they began. Frames that show nothing are left out."""
    grouped: dict[tuple[Kind, str], list[Frame]] = {}
    for frame in frames:
        if "seq" in frame and (place := place_of(frame)):
            grouped.setdefault(place, []).append(frame)
    return [Message(kind, own) for (kind, _), own in grouped.items()]


def is_token(frame: Frame) -> bool:
    return bool(frame["type"] == "genui" and frame["chunk"].get("type") == "text")


def place_of(frame: Frame) -> tuple[Kind, str] | None:
    """The kind of message that the frame belongs to, and a key that all frames of that message share."""
    alone = f"seq {frame['seq']}"
    match frame:
        case {"type": "genui", "streamId": stream, "chunk": {"type": "text" | "ui" as type, "id": id}}:
            return "bot" if type == "text" else "card", f"{stream} {id!r}"
        case {"type": "genui", "chunk": chunk}:
            return None if chunk.get("name") in RESERVED_EVENTS else ("note", alone)
        case {"type": "tool_call" | "skill" as type, "data": data}:
            return "skill" if type == "skill" else "tool", str(data.get("id", alone))
        case {"type": "interrupt" | "interrupt_resolved", "id": id}:
            return "question", id
        case {"type": "text", "from": sender, "data": {"text": str()}}:
            return sender, alone
    return "card", alone


class Streamed:
    """A turn's tokens as the single reply that A2A and MCP callers get (PROTOCOL.md §13).

    A chunk with a string as its id, as each LangGraph model call has, starts a paragraph. So does a new
    stream, which within one turn means that another worker took it over.
    """

    def __init__(self) -> None:
        #: The deltas by stream, and then by paragraph.
        self._streams: dict[str, dict[str | None, list[str]]] = {}
        self._latest: tuple[str, str | None] | None = None
        self._pieces: list[str] = []

    def add(self, frame: Frame) -> str:
        """Take any frame, and return what it adds to `so_far`."""
        chunk = frame["chunk"] if is_token(frame) else {}
        delta = chunk.get("content")
        if not isinstance(delta, str) or not delta:
            return ""
        place = stream, paragraph = frame["streamId"], chunk["id"] if isinstance(chunk["id"], str) else None
        self._streams.setdefault(stream, {}).setdefault(paragraph, []).append(delta)
        self._pieces.append(delta if self._latest in (None, place) else BREAK + delta)
        self._latest = place
        return self._pieces[-1]

    @property
    def so_far(self) -> str:
        """The text in the order that it came, which only ever grows at its end."""
        return "".join(self._pieces)

    @property
    def whole(self) -> str:
        """The text with each paragraph in one piece, and without what a later stream repeated."""
        return _joined(map("".join, paragraphs.values()) for paragraphs in self._streams.values())


def in_order(messages: Iterable[Message]) -> str:
    """Streamed and whole messages as one text, each a paragraph."""
    by_stream: dict[str, list[str]] = {}
    stream = ""
    for message in messages:
        stream = message.frames[0].get("streamId", stream)
        by_stream.setdefault(stream, []).append(message.text)
    return _joined(by_stream.values())


def _joined(streams: Iterable[Iterable[str]]) -> str:
    """The paragraphs of each stream, one stream after another."""
    return reduce(_continued, map(BREAK.join, streams), "")


def _continued(before: str, after: str) -> str:
    """Join two streams, and show once any text that the second repeats from the end of the first.

    When another worker takes a turn over, the graph streams again whatever no step had recorded.
    """
    for start in (0, *(found.end() for found in re.finditer(BREAK, before))):
        if after.startswith(before[start:]):
            return before[:start] + after
    return before + BREAK + after
