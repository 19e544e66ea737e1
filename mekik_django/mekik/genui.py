"""The components that every mekik/1 client has. Only type checkers check their props."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Literal, NotRequired, Required, TypedDict

from mekik_django.catalogs.components import ComponentType

__all__ = [
    "alert",
    "card",
    "chart",
    "date_picker",
    "form",
    "image_gallery",
    "list",
    "progress",
    "quick_replies",
    "rating",
    "steps",
    "table",
    "text",
]


class Text(TypedDict):
    content: str


class Choice(TypedDict):
    label: str
    value: str


class Card(TypedDict, total=False):
    title: str
    description: str
    image: str
    actions: Sequence[Choice]


class Field(TypedDict):
    name: str
    label: str
    type: str
    placeholder: NotRequired[str]
    value: NotRequired[str]
    required: NotRequired[bool]
    disabled: NotRequired[bool]


class Form(TypedDict, total=False):
    fields: Required[Sequence[Field]]
    title: str
    buttonText: str


class Alert(TypedDict, total=False):
    message: Required[str]
    variant: Literal["info", "success", "warning", "error"]
    title: str
    icon: str


class QuickReplies(TypedDict, total=False):
    items: Required[Sequence[Choice]]
    label: str


class ListItem(TypedDict, total=False):
    text: Required[str]
    icon: str
    secondary: str


class List(TypedDict, total=False):
    items: Required[Sequence[ListItem]]
    title: str
    ordered: bool


class Table(TypedDict):
    columns: Sequence[str]
    rows: Sequence[Sequence[str | float | Decimal | date]]
    title: NotRequired[str]


class Rating(TypedDict, total=False):
    title: str
    maxStars: int
    readonly: bool
    value: float


class Progress(TypedDict, total=False):
    value: Required[float]
    label: str
    caption: str
    variant: Literal["default", "success", "warning", "error"]


class DatePicker(TypedDict, total=False):
    label: str
    min: str | date
    max: str | date
    value: str | date
    disabled: bool


class Dataset(TypedDict, total=False):
    data: Required[Sequence[float]]
    label: str
    color: str


class Chart(TypedDict, total=False):
    type: Literal["bar", "line", "pie"]
    title: str
    labels: Sequence[str]
    datasets: Sequence[Dataset]


class Step(TypedDict):
    label: str
    status: Literal["done", "active", "pending"]
    description: NotRequired[str]


class Steps(TypedDict):
    steps: Sequence[Step]


class Image(TypedDict, total=False):
    src: Required[str]
    alt: str
    caption: str


class ImageGallery(TypedDict, total=False):
    images: Required[Sequence[Image]]
    columns: int


text = ComponentType[Text]("genui-text")
card = ComponentType[Card]("genui-card")
form = ComponentType[Form]("genui-form")
alert = ComponentType[Alert]("genui-alert")
quick_replies = ComponentType[QuickReplies]("genui-quick-replies")
list = ComponentType[List]("genui-list")
table = ComponentType[Table]("genui-table")
rating = ComponentType[Rating]("genui-rating")
progress = ComponentType[Progress]("genui-progress")
date_picker = ComponentType[DatePicker]("genui-date-picker")
chart = ComponentType[Chart]("genui-chart")
steps = ComponentType[Steps]("genui-steps")
image_gallery = ComponentType[ImageGallery]("genui-image-gallery")
