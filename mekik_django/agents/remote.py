"""One request to another agent or server. We cannot know whether it would recognise a repeat."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from mekik_django import mekik
from mekik_django.agent_core.calls import IN_DOUBT
from mekik_django.ilmek import Context


async def call_once(ctx: Context, name: str, timeout: float, request: Callable[[], Awaitable[Any]]) -> Any:
    async def timed() -> Any:
        try:
            async with asyncio.timeout(timeout):
                return await request()
        except TimeoutError:
            raise mekik.UserError(f"{name} did not answer within {timeout:g} s. {IN_DOUBT}") from None

    # Cancellable only if the tool's policy is: a step inside a protected one is protected too.
    return await ctx.step("request", timed, at_most_once=True, cancellable=True)
