"""A turn's streamed text as one reply.

Chunks are concatenated (PROTOCOL.md §13). A chunk with an id of its own, as each LangGraph model call has,
belongs to a paragraph of its own. So does a new stream, which within a turn means that a node took over.
"""

import re

from mekik_django.protocol.frames import Frame

BREAK = "\n\n"


class Streamed:
    def __init__(self) -> None:
        #: The deltas by stream, and then by paragraph.
        self._streams: dict[str, dict[str | None, list[str]]] = {}
        self._latest: tuple[str, str | None] | None = None
        self._pieces: list[str] = []

    def add(self, frame: Frame) -> str:
        """Take any frame, and return what it adds to `so_far`."""
        chunk = frame["chunk"] if frame["type"] == "genui" else {}
        delta = chunk.get("content") if chunk.get("type") == "text" else None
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
        text = ""
        for paragraphs in self._streams.values():
            text = _continued(text, BREAK.join(map("".join, paragraphs.values())))
        return text


def _continued(before: str, after: str) -> str:
    """Leave out only what is said again word for word: a recorded step's text is not streamed twice."""
    for start in (0, *(found.end() for found in re.finditer(BREAK, before))):
        if after.startswith(before[start:]):
            return before[:start] + after
    return before + BREAK + after
