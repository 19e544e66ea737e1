"""The frames that a turn has emitted since its last commit."""

from mekik_django.protocol.frames import Frame
from mekik_django.protocol.wire import encode

#: More deltas than this in one write are joined into one frame (PROTOCOL.md, differences from upstream).
JOIN_ABOVE = 16
JOINED_CHARACTERS = 16_000


class Backlog:
    __slots__ = ("_head", "_items", "_run", "_run_ends_at", "characters", "frames")

    def __init__(self) -> None:
        self.frames = 0
        self.characters = 0
        #: Encoded frames, and runs of consecutive text chunks of one id.
        self._items: list[str | tuple[str, list[str]]] = []
        #: If the latest frame was a text chunk, its encoding up to the content. It outlasts `take`.
        self._head = ""
        #: The deltas of the run that is still open, and the value of `characters` at which it is full.
        self._run: list[str] | None = None
        self._run_ends_at = 0

    def add(self, frame: Frame) -> None:
        """Raises if the frame cannot be encoded."""
        chunk = frame.get("chunk")
        if chunk and len(chunk) == 3 and chunk.get("type") == "text" and type(chunk.get("content")) is str:
            # The deltas of one chunk differ only in their content, so the rest is encoded once.
            rest = {key: value for key, value in frame.items() if key != "chunk"}
            empty = {"type": "text", "id": chunk["id"], "content": ""}
            head = encode({**rest, "chunk": empty}).removesuffix('""}}')
            if head != self._head:
                self._head, self._run = head, None
            self.extend(chunk["content"])
        else:
            self._items.append(body := encode(frame))
            self._head, self._run = "", None
            self.frames += 1
            self.characters += len(body)

    def extend(self, text: str) -> bool:
        """Add a delta like the latest frame, if that is one."""
        if not self._head:
            return False
        if self._run is None or self.characters + len(text) > self._run_ends_at:
            self._run, self._run_ends_at = [], self.characters + JOINED_CHARACTERS
            self._items.append((self._head, self._run))
        self._run.append(text)
        self.frames += 1
        self.characters += len(text)
        return True

    def take(self, *, join: bool, behind: bool) -> list[str]:
        """Remove the frames, encoded. `behind` says that they have waited long enough to join even a few."""
        bodies: list[str] = []
        for item in self._items:
            if isinstance(item, str):
                bodies.append(item)
                continue
            head, texts = item
            if join and (behind or len(texts) > JOIN_ABOVE):
                texts = ["".join(texts)]
            for text in texts:
                bodies.append(f"{head}{encode(text)}}}}}")
        self._items.clear()
        self._run = None
        self.frames = self.characters = 0
        return bodies
