"""What a node can read from its A2A task, and add to it. On a turn that has no task, adding does nothing."""

from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from mekik_django.a2a.incoming import text_of
from mekik_django.doors.door import Json
from mekik_django.doors.rpc import without_none
from mekik_django.engine.errors import UserError
from mekik_django.engine.rules.a2a_tasks import REJECTION
from mekik_django.engine.scope import current_turn
from mekik_django.mekik.context import Context
from mekik_django.protocol.wire import to_wire

#: The keys under which a node's additions are stored in its turn's notes. `ARTIFACT` is followed by a name.
ARTIFACT = "a2a.artifact:"
BARE_MESSAGE = "a2a.bare_message"


@dataclass(frozen=True, kw_only=True)
class File:
    """A file part: either its `content`, or a `url`, which nothing here ever fetches."""

    name: str | None = None
    media_type: str | None = None
    content: bytes | None = field(default=None, repr=False)
    url: str | None = None

    def __post_init__(self) -> None:
        if (self.content is None) == (self.url is None):
            raise ValueError("a File takes either content= or url=")


@dataclass(frozen=True)
class Message:
    """A message as the caller sent it. Trust none of it."""

    id: str
    text: str
    #: The value of each data part.
    data: Sequence[Any]
    files: Sequence[File]
    metadata: Mapping[str, Any]


async def messages(ctx: Context) -> list[Message]:
    """The caller's messages in this task: the one that started it, then its answers. Empty without a task."""
    scope = current_turn.get()
    task = scope and await scope.task()
    return [_message(to_wire(sent["message"])) for sent in task.data["messages"]] if task else []


def artifact(ctx: Context, name: str, *parts: str | Mapping[str, Any] | File) -> None:
    """Add an artifact of text, data and file parts. It replaces one of the same name, so a replay is safe."""
    if not isinstance(name, str) or not name or not parts:
        raise ValueError("an artifact needs a name and at least one part")
    _note(ARTIFACT + name, [_part(part) for part in parts])


def reject(ctx: Context, reason: str) -> NoReturn:
    """End the turn, and its task as `rejected`. The caller sees the reason, as does a socket."""
    _note(REJECTION, str(reason))
    raise UserError(reason)


def reply_as_message(ctx: Context) -> None:
    """Give a waiting caller the turn's reply as a bare Message, if the task completes without a pause."""
    _note(BARE_MESSAGE, True)


def _note(key: str, value: Any) -> None:
    if scope := current_turn.get():
        scope.note(key, value)


def _part(part: str | Mapping[str, Any] | File) -> Json:
    if isinstance(part, File):
        content = None if part.content is None else b64encode(part.content).decode()
        file = without_none(name=part.name, mimeType=part.media_type, bytes=content, uri=part.url)
        return {"kind": "file", "file": to_wire(file)}
    value = to_wire(part)
    if not isinstance(value, str | dict):
        raise TypeError(f"a part is a string, a dict or a File, not {type(part).__name__}")
    return {"kind": "text", "text": value} if isinstance(value, str) else {"kind": "data", "data": value}


def _message(message: Json) -> Message:
    parts = message["parts"]
    return Message(
        message["messageId"],
        text_of(message),
        [part["data"] for part in parts if part["kind"] == "data"],
        [_file(part["file"]) for part in parts if part["kind"] == "file"],
        message.get("metadata", {}),
    )


def _file(file: Json) -> File:
    content = b64decode(file["bytes"]) if "bytes" in file else None
    return File(name=file.get("name"), media_type=file.get("mimeType"), content=content, url=file.get("uri"))
