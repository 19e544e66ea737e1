"""The frames that a turn has emitted since its last commit."""

from mekik_django.protocol.frames import Frame
from mekik_django.protocol.wire import encode

#: A run of more deltas than this is a backlog, and is joined (PROTOCOL.md, differences from upstream).
JOIN_ABOVE = 16
JOINED_CHARACTERS = 16_000


class _Deltas:
    """Consecutive text chunks of one id."""

    __slots__ = ("characters", "first", "texts")

    def __init__(self, first: Frame) -> None:
        self.first = first
        self.texts: list[str] = []
        self.characters = 0

    def bodies(self, join: bool) -> list[str]:
        if len(self.texts) == 1:
            return [encode(self.first)]
        # The frames differ only in their content, so the rest is encoded once.
        rest = {key: value for key, value in self.first.items() if key != "chunk"}
        chunk = {"type": "text", "id": self.first["chunk"]["id"], "content": ""}
        head = encode({**rest, "chunk": chunk}).removesuffix('""}}')
        return [f"{head}{encode(text)}}}}}" for text in (["".join(self.texts)] if join else self.texts)]


class Backlog:
    __slots__ = ("_items", "characters", "frames")

    def __init__(self) -> None:
        self._items: list[str | _Deltas] = []
        self.frames = 0
        self.characters = 0

    def add(self, frame: Frame) -> None:
        """Raises if the frame cannot be encoded."""
        self.frames += 1
        chunk = frame.get("chunk")
        if not (
            chunk and len(chunk) == 3 and chunk.get("type") == "text" and type(chunk.get("content")) is str
        ):
            body = encode(frame)
            self._items.append(body)
            self.characters += len(body)
            return
        last = self._items[-1] if self._items else None
        if not (
            isinstance(last, _Deltas)
            and last.first["chunk"]["id"] == chunk["id"]
            and last.characters < JOINED_CHARACTERS
        ):
            self._items.append(last := _Deltas(frame))
        last.texts.append(chunk["content"])
        last.characters += len(chunk["content"])
        self.characters += len(chunk["content"])

    def extend(self, text: str) -> bool:
        """Add a delta like the last frame, if that is one and its run has room."""
        last = self._items[-1] if self._items else None
        if not isinstance(last, _Deltas) or last.characters + len(text) > JOINED_CHARACTERS:
            return False
        last.texts.append(text)
        last.characters += len(text)
        self.characters += len(text)
        self.frames += 1
        return True

    def bodies(self, *, join: bool, behind: bool) -> list[str]:
        """The encoded frames. `behind` says that they have waited long enough to join even a few."""
        bodies: list[str] = []
        for item in self._items:
            if isinstance(item, str):
                bodies.append(item)
            else:
                bodies += item.bodies(join and (behind or len(item.texts) > JOIN_ABOVE))
        return bodies
