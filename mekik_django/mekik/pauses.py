"""Pausing a node until a person answers.

A pause's options travel under the payload's `$mekik` key, and the engine enforces the `rules` among them.
Only arguments fill that key: the payload may hold a model's or a user's data, so its `$mekik` is dropped.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

from mekik_django.catalogs.components import ComponentType, require_name, wire_object
from mekik_django.engine.rules.records import PauseRules, unbind
from mekik_django.engine.scope import current_turn
from mekik_django.mekik.context import Context
from mekik_django.protocol.wire import to_wire

Data = Mapping[str, Any]

UNSET: Any = object()


def action(label: str, value: Any = UNSET) -> dict[str, Any]:
    """A button of a pause. Without a value, it answers with its label."""
    button = {"label": require_name(to_wire(label), "an action's label")}
    return button if value is UNSET else {**button, "value": to_wire(value)}


def is_approved(answer: object) -> bool:
    """Whether an answer is `True`, a dict whose `approved` is `True`, or the default button's `"Approve"`."""
    if isinstance(answer, Mapping):
        return answer.get("approved") is True
    return answer is True or (isinstance(answer, str) and answer == "Approve")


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
    """
    shown = _payload(payload)
    rules = pause_rules(permission, timeout, default)
    options: dict[str, Any] = {}
    scope = current_turn.get()
    if form is not None:
        if scope is None:
            raise RuntimeError("form= needs a graph that a MekikApp runs: nothing else validates the answer")
        rules = replace(rules, form=scope.form_path(form))
    if ui is not None:
        options["ui"] = _ui(ui)
    if actions is not None:
        options["actions"] = _actions(actions)
    if stored := rules.as_stored():
        options["rules"] = stored
    question = {**shown, "$mekik": options} if options else shown
    if scope is None:
        return await ctx.interrupt(question, key=key)
    mark, answer = unbind(await ctx.interrupt(question, key=key))
    while mark != rules.mark:
        # That answered an earlier pass's question, which had another permission or form.
        mark, answer = unbind(await ctx.interrupt(question, key=f"{key}:again"))
    return answer if form is None else await scope.call(scope.restore_form, answer)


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
    actions = _actions(options)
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


async def on_event(
    ctx: Context,
    event_type: str,
    payload: str | Data | None = None,
    *,
    ui: Data | None = None,
    key: str | None = None,
) -> Any:
    """Pause until a component sends the event, and return the event's payload."""
    options: dict[str, Any] = {"event": require_name(event_type, "an event's name")}
    if ui is not None:
        options["ui"] = _ui(ui)
    shown = {} if payload is None else _payload(payload)
    return await ctx.interrupt({**shown, "$mekik": options}, key=key or f"event:{event_type}")


def _payload(payload: str | Data) -> dict[str, Any]:
    data = to_wire(payload)
    if isinstance(data, str):
        return {"title": data}
    if not isinstance(data, dict):
        raise TypeError(f"a pause's payload must be a dict or a string, not {type(payload).__name__}")
    return {key: value for key, value in data.items() if key != "$mekik"}


def _ui(ui: Data) -> dict[str, Any]:
    given = wire_object(ui, "ui")
    if "component" not in given or given.keys() - {"component", "props"}:
        raise ValueError(
            f"ui must be {{'component': name, 'props': {{...}}}}, but has the keys {list(given)}"
        )
    return ComponentType[Any](given["component"]).ref(given.get("props"))


def _actions(actions: Iterable[str | Data]) -> list[dict[str, Any]]:
    if isinstance(actions, str | Mapping):
        raise TypeError(f"expected a list of labels or actions, not {actions!r}")
    buttons = [to_wire(item) if isinstance(item, Mapping) else action(item) for item in actions]
    for button in buttons:
        require_name(button.get("label"), "an action's label")
    return buttons


def pause_rules(permission: str | None, timeout: timedelta | None, default: Any) -> PauseRules:
    if permission is not None and not (isinstance(permission, str) and re.fullmatch(r"\w+\.\S+", permission)):
        raise ValueError(f"permission must look like 'app_label.codename', not {permission!r}")
    if (timeout is None) != (default is UNSET):
        raise TypeError("timeout= and default= go together: default is the answer once the time is up")
    if timeout is None:
        return PauseRules(permission=permission)
    if not isinstance(timeout, timedelta):
        raise TypeError(f"timeout must be a timedelta, not {timeout!r}")
    # Not an error: `deadline - now()` is negative when the node runs again after the deadline.
    return PauseRules(permission=permission, timeout=max(timeout.total_seconds(), 0.0), default=default)
