"""Messages as the admin's templates show them."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from django.utils.safestring import SafeString

from mekik_django.admin.questions import Question
from mekik_django.admin.values import as_html, as_speech, as_time
from mekik_django.protocol.fold import Message, fold
from mekik_django.protocol.frames import Frame

BRIEF_LENGTH = 400
EXCERPT_LINES = 4


class Entry:
    def __init__(self, message: Message, question: Question | None = None) -> None:
        self.kind = message.kind
        self.seq: int = message.frames[0]["seq"]
        self.question = question
        self.name, self._data = _name_and_data(message)
        self.status = str(self._data.get("status", ""))
        self._message = message

    @property
    def time(self) -> datetime | None:
        first = self._message.frames[0]
        return as_time(first["timestamp"]) if "timestamp" in first else None

    @property
    def text(self) -> str:
        return as_speech(self._message.text) if self.kind == "bot" else self._message.text

    @property
    def brief(self) -> str:
        """The start of a customer's message, and the end of the agent's, which leads up to its question."""
        text = self._message.text
        if len(text) <= BRIEF_LENGTH:
            return self.text
        return as_speech(f"… {text[-BRIEF_LENGTH:]}") if self.kind == "bot" else f"{text[:BRIEF_LENGTH]} …"

    @property
    def details(self) -> SafeString | None:
        hidden = ("id", "name", "status") if self.kind in ("tool", "skill") else ()
        shown = {key: value for key, value in self._data.items() if key not in hidden and value != {}}
        return as_html(shown) if shown else None


def entries_of(frames: Iterable[Frame], questions: Mapping[str, Question]) -> list[Entry]:
    """Interrupts that are not among `questions` are left out."""
    entries = []
    for message in fold(frames):
        if message.kind != "question":
            entries.append(Entry(message))
        elif question := questions.get(message.frames[0]["id"]):
            entries.append(Entry(message, question))
    return entries


def excerpt(frames: Iterable[Frame]) -> list[Entry]:
    """The last few lines, and always the customer's last message."""
    entries = entries_of(frames, {})
    said = [entry for entry in entries if entry.kind == "user"][-1:]
    tail = entries[-EXCERPT_LINES:]
    return [entry for entry in said if entry.seq < tail[0].seq] + tail


def _name_and_data(message: Message) -> tuple[str, dict[str, Any]]:
    if message.kind in ("tool", "skill"):
        # The first frame of a call has its parameters, and the last its result.
        data = {key: value for frame in message.frames for key, value in frame["data"].items()}
        return data.get("name") or "", data
    if (type := message.frames[0]["type"]) != "genui":
        return type, message.latest
    name, key = ("component", "props") if message.kind == "card" else ("name", "payload")
    value = message.latest.get(key)
    data = value if isinstance(value, dict) else {} if value is None else {key: value}
    return message.latest.get(name, ""), data
