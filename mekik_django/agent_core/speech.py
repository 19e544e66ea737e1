"""Showing the text of a model's successive rounds, each as a paragraph of its own."""

from mekik_django.mekik.context import Context
from mekik_django.mekik.output import stream_text


class Speech:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._has_spoken = False

    async def show(self, text: str, *, begins: bool) -> None:
        await stream_text(self._ctx, f"\n\n{text}" if begins and self._has_spoken else text)
        self._has_spoken = True
