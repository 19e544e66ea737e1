"""The conversation around a turn: what was said in it, and calling a person into it."""

from dataclasses import astuple
from typing import Any

from mekik_django.engine.scope import current_turn
from mekik_django.mekik.context import Context
from mekik_django.protocol.history import Said


async def history(ctx: Context, limit: int = 50) -> list[Said]:
    """The last `limit` things that were said, the oldest first, up to and with this turn's own message.

    It is a step, so a node that runs again gets the same list. Outside a turn it is empty.
    """
    if type(limit) is not int or limit < 1:
        raise ValueError(f"limit must be a whole number above zero, not {limit!r}")

    async def read() -> list[tuple[Any, ...]]:
        scope = current_turn.get()
        return list(map(astuple, await scope.history(limit))) if scope else []

    return [Said(*fields) for fields in await ctx.step("history", read)]


async def hand_off(ctx: Context, reason: str = "") -> None:
    """Have the conversation wait for staff once this turn ends, however it ends. Only staff see `reason`.

    It is a step, so a node that runs again does not ask twice.
    """

    async def ask() -> None:
        if scope := current_turn.get():
            scope.hand_off(str(reason))

    await ctx.step("hand_off", ask)
