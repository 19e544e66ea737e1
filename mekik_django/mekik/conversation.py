"""The conversation around a turn: what was said in it, and calling a person into it."""

from dataclasses import astuple, replace
from typing import Any

from mekik_django.engine.scope import current_turn
from mekik_django.mekik.context import Context
from mekik_django.protocol.attachments import Attachment
from mekik_django.protocol.history import Said


async def history(ctx: Context, limit: int = 50) -> list[Said]:
    """The last `limit` things that were said, the oldest first, ending with this turn's own message.

    It is a step, so a node that runs again gets the same list. Outside a turn it is empty.
    """
    if type(limit) is not int or limit < 1:
        raise ValueError(f"limit must be a whole number above zero, not {limit!r}")

    async def read() -> list[tuple[Any, ...]]:
        scope = current_turn.get()
        return list(map(astuple, await scope.history(limit))) if scope else []

    said = [Said(*fields) for fields in await ctx.step("history", read)]
    found = {file.id: file for file in await _attachments([f["id"] for each in said for f in each.files])}
    return [replace(each, files=[found[f["id"]] for f in each.files if f["id"] in found]) for each in said]


async def files(ctx: Context) -> list[Attachment]:
    """What the customer attached to the message that began this run, or to their latest answer to `ask`.

    It is a step that records only their ids, so a node that runs again gets the same files.
    """

    async def read() -> list[str]:
        scope = current_turn.get()
        return [file["id"] for file in await scope.files()] if scope else []

    return await _attachments(await ctx.step("files", read))


async def _attachments(ids: list[str]) -> list[Attachment]:
    scope = current_turn.get()
    return await scope.attachments(ids) if scope and ids else []


async def hand_off(ctx: Context, reason: str = "") -> None:
    """Have the conversation wait for staff once this turn ends, however it ends. Only staff see `reason`.

    It is a step, so a node that runs again does not ask twice.
    """

    async def ask() -> None:
        if scope := current_turn.get():
            scope.hand_off(str(reason))

    await ctx.step("hand_off", ask)
