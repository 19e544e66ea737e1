"""Frames as the lines of a chat: tokens joined, and tool calls and cards in their latest state."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.utils.safestring import SafeString

from mekik_django.admin.questions import Question
from mekik_django.admin.values import as_html, as_speech, as_time
from mekik_django.protocol.frames import Frame

BRIEF_LENGTH = 400
EXCERPT_LINES = 4


@dataclass
class Entry:
    #: `user`, `bot`, `tool`, `skill`, `card`, `note` or `question`.
    kind: str
    seq: int
    name: str = ""
    data: dict[str, Any] = field(default_factory=dict)
    parts: list[str] = field(default_factory=list)
    time: datetime | None = None
    question: Question | None = None

    @property
    def text(self) -> str:
        text = "".join(self.parts)
        return as_speech(text) if self.kind == "bot" else text

    @property
    def brief(self) -> str:
        """The start of a customer's message, and the end of the agent's, which leads up to its question."""
        text = "".join(self.parts)
        if len(text) <= BRIEF_LENGTH:
            return self.text
        return as_speech(f"… {text[-BRIEF_LENGTH:]}") if self.kind == "bot" else f"{text[:BRIEF_LENGTH]} …"

    @property
    def status(self) -> str:
        return str(self.data.get("status", ""))

    @property
    def details(self) -> SafeString | None:
        hidden = ("id", "name", "status") if self.kind in ("tool", "skill") else ()
        shown = {key: value for key, value in self.data.items() if key not in hidden and value != {}}
        return as_html(shown) if shown else None


def is_token(frame: Frame) -> bool:
    return bool(frame["type"] == "genui" and frame["chunk"].get("type") == "text")


def fold(frames: Iterable[Frame], questions: Mapping[str, Question]) -> list[Entry]:
    """Interrupts that are not among `questions` are left out."""
    entries: dict[tuple[str, ...], Entry] = {}

    def place(kind: str, *key: Any) -> Entry:
        """The entry that an earlier frame began under this key, or a new one."""
        return entries.setdefault((kind, *map(str, key)), Entry(kind, frame["seq"]))

    for frame in frames:
        type, data = frame["type"], frame.get("data", {})
        if type == "genui":
            chunk = frame["chunk"]
            key = frame["streamId"], chunk["id"]
            if is_token(frame):
                place("bot", *key).parts.append(str(chunk.get("content", "")))
            elif chunk.get("type") == "ui":
                entry = place("card", *key)
                entry.name, entry.data = chunk.get("component", ""), _as_dict(chunk.get("props"), "props")
            elif chunk.get("name") not in ("stream_done", "client_tool"):
                entry = place("note", frame["seq"])
                entry.name, entry.data = chunk.get("name", ""), _as_dict(chunk.get("payload"), "payload")
        elif type in ("tool_call", "skill"):
            entry = place("skill" if type == "skill" else "tool", data.get("id", frame["seq"]))
            entry.name = data.get("name") or entry.name
            entry.data |= data
        elif type in ("interrupt", "interrupt_resolved"):
            if frame["id"] in questions:
                place("question", frame["id"]).question = questions[frame["id"]]
        else:
            is_text = type == "text" and isinstance(data.get("text"), str)
            entry = place(frame["from"] if is_text else "card", frame["seq"])
            entry.name, entry.time = type, as_time(frame["timestamp"])
            entry.parts, entry.data = ([data["text"]], {}) if is_text else ([], data)
    return list(entries.values())


def excerpt(frames: Iterable[Frame]) -> list[Entry]:
    """The last few lines, and always the customer's last message."""
    entries = fold(frames, {})
    said = [entry for entry in entries if entry.kind == "user"][-1:]
    tail = entries[-EXCERPT_LINES:]
    return [entry for entry in said if entry.seq < tail[0].seq] + tail


def _as_dict(value: Any, name: str) -> dict[str, Any]:
    return value if isinstance(value, dict) else {} if value is None else {name: value}
