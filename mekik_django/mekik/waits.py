"""Pausing a node until an event comes from outside, or a time has passed. No process waits meanwhile."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

from mekik_django.catalogs.components import require_name
from mekik_django.engine.rules.questions import WAIT
from mekik_django.mekik.asking import answer_to, pause_rules, question
from mekik_django.mekik.context import Context
from mekik_django.protocol.frames import WAIT_EVENT


async def wait_for(
    ctx: Context, name: str, *, timeout: timedelta | None = None, default: Any = None, key: str = "wait"
) -> Any:
    """Pause until `app.deliver` brings an event of this name, and return its data.

    An event that came early counts. After `timeout` it returns `default`. Nobody can answer it in any other
    way. The node then runs again from its first line.
    """
    return await _wait(ctx, require_name(name, "an event's name"), timeout, default, key)


async def sleep(ctx: Context, duration: timedelta, *, key: str = "sleep") -> None:
    """Pause for `duration`. The node then runs again from its first line."""
    if not isinstance(duration, timedelta):
        raise TypeError(f"sleep takes a timedelta, not {duration!r}")
    await _wait(ctx, None, duration, None, key)


async def _wait(ctx: Context, event: str | None, timeout: timedelta | None, default: Any, key: str) -> Any:
    rules = replace(pause_rules(None, timeout, default), check=WAIT, event=event)
    return (await answer_to(ctx, question({}, rules, event=WAIT_EVENT), key))[0]
