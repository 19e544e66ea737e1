"""A transcript's frames as a list of what was said, in the order in which the agent heard it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from mekik_django.protocol.attachments import files_in
from mekik_django.protocol.fold import Message, fold
from mekik_django.protocol.frames import ASK_EVENT, Frame


@dataclass(frozen=True)
class Said:
    """One entry of `mekik.history`."""

    role: Literal["user", "assistant", "staff"]
    text: str
    #: The name under which a member of staff wrote it.
    author: str = ""
    #: The message was queued. Some of what staff and the customer say above it was written after it.
    overtaken: bool = False
    #: What the customer attached. `mekik.history` turns the frame's entries into `Attachment`s.
    files: list[Any] = field(default_factory=list)


def said_in(frames: Sequence[Frame]) -> list[Said]:
    """What was said in these frames, which must include the `run` frames.

    A queued message is placed where its turn began, and is left out while it is still waiting.
    """
    queued = {frame["id"]: frame for frame in frames if frame.get("handling") == "queued"}
    ordered = []
    for frame in frames:
        if frame["type"] == "run" and frame["data"].get("messageId") in queued:
            ordered.append(queued[frame["data"]["messageId"]])
        elif frame.get("handling") != "queued":
            ordered.append(frame)
    found, in_this_turn, last_with_staff = [], set[str](), 0
    for message in fold(ordered):
        text, first = _words_of(message), message.frames[0]
        if message.author or first.get("handling") == "staff":
            last_with_staff = first["seq"]
        if message.kind == "user":
            found.append(Said("user", text, overtaken=first["seq"] < last_with_staff, files=files_in(first)))
            # Unlike an answer or a message to staff, this message began a new run.
            if first.get("handling", "queued") == "queued":
                in_this_turn.clear()
        elif message.is_posted:
            found.append(Said("staff" if message.author else "assistant", text, message.author))
        # A text is listed once in a run, because a node that resumes says again what it said before its
        # pause, and a reply may repeat what was streamed.
        elif text.strip() and (message.kind == "question" or text.strip() not in in_this_turn):
            found.append(Said("assistant", text))
            in_this_turn.add(text.strip())
    return found


def lacks_a_message(frames: Sequence[Frame]) -> bool:
    """Whether one of these frames starts the turn of a queued message that is not among them."""
    named = {frame["data"].get("messageId") for frame in frames if frame["type"] == "run"}
    return bool(named - {None} - {frame["id"] for frame in frames if frame.get("handling") == "queued"})


def words_in(frame: Frame) -> str:
    """A posted frame's text. One that has none is given as its type and data."""
    text = frame["data"].get("text")
    return (
        text
        if isinstance(text, str)
        else f"[{frame['type']}] {json.dumps(frame['data'], ensure_ascii=False)}"
    )


def _words_of(message: Message) -> str:
    first = message.frames[0]
    if message.is_posted:
        return words_in(first)
    if message.kind in ("user", "bot"):
        return message.text
    if first["type"] == "interrupt" and first["data"].get("event") == ASK_EVENT:
        words = first["data"]["payload"].get("title")
    else:
        words = first["data"].get("text") if first.get("from") == "bot" else None
    return words if isinstance(words, str) else ""
