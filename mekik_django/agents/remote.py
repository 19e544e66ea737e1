"""One request to another agent or server. It is sent at most once, since a repeat might act twice."""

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

    # This makes the step cancellable only if the tool's policy does too, because an abort never cuts off a
    # step inside one that it must let finish.
    return await ctx.step("request", timed, at_most_once=True, cancellable=True)
