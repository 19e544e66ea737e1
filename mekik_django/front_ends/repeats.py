"""What one turn has shown, so that a node that runs again is not shown twice.

A node that resumes after a pause, or is taken over after a crash, emits its output again. Each such attempt
is a "pass". Only an exact repeat of an earlier pass is held back, as in the widget's `turn.js`.
"""

from collections.abc import Mapping
from typing import Any


class Repeats:
    def __init__(self) -> None:
        #: All tokens of this pass, shown or not.
        self.streamed = ""
        #: The latest tokens, held back while they may still turn out to repeat an earlier text.
        self._held = ""
        self._stream_id = ""
        #: By the id of the part: what this pass has shown, and what only earlier passes have shown.
        self._shown: dict[str, Any] = {}
        self._earlier: dict[str, Any] = {}
        #: For each key that a card's frames share, the id of its part.
        self._card_ids: dict[str, str] = {}

    def next_pass(self) -> None:
        self._earlier |= self._shown
        self._shown, self._stream_id, self.streamed = {}, "", ""

    def enter(self, stream_id: str) -> None:
        """Note a frame's stream. A new one without a pause means that another worker took the turn over."""
        if self._stream_id not in ("", stream_id):
            self.next_pass()
        self._stream_id = stream_id

    def card_id(self, key: str, content: Mapping[str, Any], new_id: str) -> str:
        """The id of the part that has this key, or that an earlier pass began with the same content."""
        if key not in self._card_ids:
            id = next((id for id, earlier in self._earlier.items() if earlier == content), new_id)
            self._card_ids[key] = id
            self.note(id, content)
        return self._card_ids[key]

    def note(self, id: str, content: Any) -> None:
        """Record that this pass has shown the part, so that nothing more in it counts as its repeat."""
        self._earlier.pop(id, None)
        self._shown[id] = content

    def without_repeats(self, token: str) -> tuple[str, str]:
        """Take a token that would begin a text, and hold it back while it could be part of a repeat.

        Returns the id of the earlier text that has just been repeated in full, if any, and the text that is
        new.
        """
        self._held, repeated = (self._held + token).lstrip("\n"), ""
        while self._held:
            texts = {id: text for id, text in self._earlier.items() if isinstance(text, str)}
            if id := next((id for id, text in texts.items() if self._held.startswith(text)), ""):
                self.note(repeated := id, texts[id])
                self._held = self._held.removeprefix(texts[id]).lstrip("\n")
            elif any(text.startswith(self._held) for text in texts.values()):
                return repeated, ""
            else:
                break
        return repeated, self.release()

    def release(self) -> str:
        """The tokens that were held back and turned out not to be a repeat."""
        held, self._held = self._held, ""
        return held
