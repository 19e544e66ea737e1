"""What the helpers that pause share: building a question, and making sure that an answer is for it.

A pause's options travel under the payload's `$mekik` key, and the engine enforces the `rules` among them.
Only arguments fill that key: the payload may hold a model's or a user's data, so its `$mekik` is dropped.
"""

from collections.abc import Awaitable, Iterable, Mapping
from datetime import timedelta
from typing import Any, Protocol, cast

from mekik_django.catalogs.components import ComponentType, require_name, wire_object
from mekik_django.engine.rules.questions import SEAL, Pause, PauseRules, unbind
from mekik_django.engine.scope import current_turn
from mekik_django.mekik.context import Context
from mekik_django.protocol.wire import to_wire

Data = Mapping[str, Any]

UNSET: Any = object()


class _RuntimeContext(Protocol):
    """The `ctx` of each of our runtimes has this, beside what a node may use."""

    def _interrupt_with_id(self, payload: Any, key: str) -> Awaitable[tuple[str, Any]]: ...


def action(label: str, value: Any = UNSET) -> dict[str, Any]:
    """A button of a pause. Without a value, it answers with its label."""
    button = {"label": require_name(to_wire(label), "an action's label")}
    return button if value is UNSET else {**button, "value": to_wire(value)}


def question(
    payload: str | Data,
    rules: PauseRules,
    *,
    ui: Data | None = None,
    actions: Iterable[str | Data] | None = None,
    event: str | None = None,
) -> dict[str, Any]:
    """The payload for `ctx.interrupt`."""
    shown = _payload(payload)
    options: dict[str, Any] = {} if event is None else {"event": event}
    if ui is not None:
        options["ui"] = _ui(ui)
    if actions is not None:
        options["actions"] = buttons(actions)
    if stored := rules.validated().as_stored():
        options["rules"] = stored
        if current_turn.get():
            options["seal"] = SEAL
    return {**shown, "$mekik": options} if options else shown


async def answer_to(ctx: Context, payload: Data, key: str) -> tuple[Any, Pause | None]:
    """Pause until this `question` is answered. Returns the answer and its pause, or `None` outside a turn.

    A node finds an answer in its journal by key alone, so the answer may be for a different question that an
    earlier pass asked under that key. If it does not count for this one, the node pauses again.
    """
    scope = current_turn.get()
    if scope is None:
        return await ctx.interrupt(payload, key=key), None
    interrupt = cast(_RuntimeContext, ctx)._interrupt_with_id  # noqa: SLF001 (it is for this function alone)
    source_id, stored = await interrupt(payload, key)
    while (pause := await scope.take_answer(source_id, payload, unbind(stored)[0])) is None:
        source_id, stored = await interrupt(payload, f"{key}:again")
    return unbind(stored)[1], pause


def pause_rules(
    permission: str | None, timeout: timedelta | None, default: Any, form: type | None = None
) -> PauseRules:
    """The rules for these arguments of a helper. `default` is ignored unless there is a `timeout`."""
    if not isinstance(timeout, timedelta | None):
        raise TypeError(f"timeout must be a timedelta, not {timeout!r}")
    path = None
    if form is not None:
        if (scope := current_turn.get()) is None:
            raise RuntimeError("form= needs a graph that a MekikApp runs: nothing else validates the answer")
        path = scope.forms.path_of(form)
    if timeout is None:
        return PauseRules(permission=permission, form=path).validated()
    # A negative timeout counts as zero and is no error, because one written as `deadline - now()` is negative
    # when the node runs again after the deadline.
    seconds = max(timeout.total_seconds(), 0.0)
    return PauseRules(permission=permission, form=path, timeout=seconds, default=default).validated()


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


def buttons(actions: Iterable[str | Data]) -> list[dict[str, Any]]:
    if isinstance(actions, str | Mapping):
        raise TypeError(f"expected a list of labels or actions, not {actions!r}")
    listed = [to_wire(item) if isinstance(item, Mapping) else action(item) for item in actions]
    for button in listed:
        require_name(button.get("label"), "an action's label")
    return listed
