"""The messages that every mekik/1 client shows. Only type checkers check their data."""

from collections.abc import Sequence
from typing import Literal, Required, TypedDict

from mekik_django.mekik.genui import Image
from mekik_django.mekik.output import MessageType

__all__ = ["buttons", "card", "carousel", "file", "image", "quick_reply", "text", "video"]


class Button(TypedDict, total=False):
    """Tapping it sends its value, or else its label, as the user's next text."""

    label: Required[str]
    value: str


class Text(TypedDict, total=False):
    text: Required[str]
    urls: Sequence[str]
    previewVariant: Literal["compact", "expanded"]


class Card(TypedDict, total=False):
    title: Required[str]
    subtitle: str
    image: str
    buttons: Sequence[Button]


class Buttons(TypedDict, total=False):
    buttons: Required[Sequence[Button]]
    text: str
    persistent: bool


class QuickReply(TypedDict, total=False):
    text: Required[str]
    actions: Required[Sequence[Button]]
    keepActions: bool


class File(TypedDict, total=False):
    url: Required[str]
    name: Required[str]
    size: int
    mimeType: str


class Video(TypedDict, total=False):
    src: Required[str]
    poster: str
    caption: str


class Carousel(TypedDict):
    cards: Sequence[Card]


text = MessageType[Text]("text")
image = MessageType[Image]("image")
card = MessageType[Card]("card")
buttons = MessageType[Buttons]("buttons")
quick_reply = MessageType[QuickReply]("quick-reply")
file = MessageType[File]("file")
video = MessageType[Video]("video")
carousel = MessageType[Carousel]("carousel")
