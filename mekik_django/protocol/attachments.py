"""A file that a customer attached to a message."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any

from mekik_django.ilmek.codec import simplify
from mekik_django.protocol.frames import Frame

#: The only types that are shown in a page. A file has one of them only if its bytes say so.
PICTURE_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})


@dataclass(frozen=True)
class Attachment:
    """A file's description, without its bytes. In a graph's state it becomes a dict of its four fields."""

    id: str
    #: The name that the customer gave it.
    name: str
    content_type: str
    #: In bytes.
    size: int
    _open: Callable[[], IO[bytes]] = field(repr=False, compare=False)

    def open(self) -> IO[bytes]:
        """The file, for reading bytes. It blocks, but makes no query."""
        return self._open()


@simplify.register
def _without_the_file(file: Attachment) -> dict[str, Any]:
    return {"id": file.id, "name": file.name, "content_type": file.content_type, "size": file.size}


def described(file: Attachment) -> Frame:
    """The file as an entry of a `text` frame's `data.files`."""
    return {"id": file.id, "name": file.name, "contentType": file.content_type, "size": file.size}


def files_in(frame: Frame) -> list[Frame]:
    """The files attached to a user's `text` frame.

    A bot's message has none: a `files` key in its data is whatever the graph's author put there.
    """
    return list(frame["data"].get("files", ())) if frame.get("from") == "user" else []
