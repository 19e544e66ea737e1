"""Pausing a node until a person answers with any JSON or in words, or a component sends an event."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from typing import Any

from mekik_django.catalogs.components import require_name
from mekik_django.engine.rules.questions import ASK, PauseRules
from mekik_django.engine.scope import current_turn
from mekik_django.mekik.asking import UNSET, Data, answer_to, buttons, pause_rules, question
from mekik_django.mekik.context import Context
from mekik_django.protocol.frames import ASK_EVENT


async def approve(
    ctx: Context,
    payload: str | Data,
    *,
    ui: Data | None = None,
    actions: Iterable[str | Data] | None = None,
    key: str = "interrupt",
    permission: str | None = None,
    timeout: timedelta | None = None,
    default: Any = UNSET,
    form: type | None = None,
) -> Any:
    """Pause until someone answers, and return the answer. The node then runs again from its first line.

    Only a user with `permission` may answer, if one is named. After `timeout` the answer is `default`. With a
    Django `form` the answer is its `cleaned_data`; without one it is whatever was sent, so test it strictly.
    For a yes or a no that must mean what was shown, use `decide`.
    """
    if (timeout is None) != (default is UNSET):
        raise TypeError("timeout= and default= go together: default is the answer once the time is up")
    rules = pause_rules(permission, timeout, default, form)
    answer, _ = await answer_to(ctx, question(payload, rules, ui=ui, actions=actions), key)
    scope = current_turn.get()
    return answer if scope is None or form is None else await scope.call(scope.forms.restore, answer)


async def choose(
    ctx: Context,
    question: str | Data,
    options: Iterable[str | Data],
    *,
    ui: Data | None = None,
    key: str = "interrupt",
    permission: str | None = None,
    timeout: timedelta | None = None,
    default: Any = UNSET,
    form: type | None = None,
) -> Any:
    """`approve` with a button for each option. A client may also send an answer that is none of them."""
    actions = buttons(options)
    if not actions:
        raise ValueError("choose needs at least one option")
    return await approve(
        ctx,
        question,
        ui=ui,
        actions=actions,
        key=key,
        permission=permission,
        timeout=timeout,
        default=default,
        form=form,
    )


async def ask(
    ctx: Context, text: str | Data, *, timeout: timedelta | None = None, default: Any = None, key: str = "ask"
) -> Any:
    """Pause until the customer types a message, and return its text. After `timeout` it returns `default`."""
    rules = replace(pause_rules(None, timeout, default), check=ASK)
    return (await answer_to(ctx, question(text, rules, event=ASK_EVENT), key))[0]


async def on_event(
    ctx: Context,
    event_type: str,
    payload: str | Data | None = None,
    *,
    ui: Data | None = None,
    key: str | None = None,
) -> Any:
    """Pause until a component sends the event, and return the event's payload."""
    event = require_name(event_type, "an event's name")
    asked = question({} if payload is None else payload, PauseRules(), ui=ui, event=event)
    return await ctx.interrupt(asked, key=key or f"event:{event_type}")
