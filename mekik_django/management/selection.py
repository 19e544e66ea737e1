"""What the commands that go through many conversations share."""

from argparse import ArgumentTypeError
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.db.models import QuerySet

MAX_DAYS = 100_000


def days(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= MAX_DAYS:
            return float(text)
    raise ArgumentTypeError(f"{text!r} is not a number of days, such as 90 or 0.5")


def in_batches(rows: QuerySet[Any], size: int) -> Iterator[list[Any]]:
    """Their ids. No cursor stays open between batches, which on SQLite would lock the writer out."""
    ids = rows.order_by("id").values_list("id", flat=True)
    batch = list(ids[:size])
    while batch:
        yield batch
        batch = list(ids.filter(id__gt=batch[-1])[:size])
