"""What is shown of a tool's calls, who must approve them, and which kind of step runs them."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from mekik_django.mekik.pauses import is_approved
from mekik_django.protocol.wire import to_wire

REDACTED = "«redacted»"


@dataclass(frozen=True, kw_only=True)
class Approval:
    """The question that is asked before a call runs."""

    #: By default, "Run <tool>?".
    title: str = ""
    ui: Mapping[str, Any] | None = None
    #: Only staff with this permission may answer.
    permission: str | None = None
    #: After this long, the call is declined.
    timeout: timedelta | None = None
    #: The buttons, as for `mekik.approve`. One approves if `mekik.is_approved` holds for its value.
    actions: Sequence[str | Mapping[str, Any]] = (
        {"label": "Approve", "value": {"approved": True}},
        {"label": "Reject", "value": {"approved": False}},
    )
    #: What the model is told if the call is not approved.
    declined: str = "The call was not approved and did not run. Do not try it again unless you are asked to."

    def __post_init__(self) -> None:
        if not any(is_approved(value) for _, value in self._buttons()):
            raise ValueError("no action approves: give one the value {'approved': True}")

    def _buttons(self) -> list[tuple[Any, Any]]:
        given = [each if isinstance(each, Mapping) else {"label": each} for each in self.actions]
        return [(each["label"], each.get("value", each["label"])) for each in given]

    def _is_given_by(self, answer: Any) -> bool:
        if not isinstance(answer, str):
            return is_approved(answer)
        meant = [value for label, value in self._buttons() if answer in (label, value)]
        return bool(meant) and all(map(is_approved, meant))


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The rules for one tool. The step modes are those of `ctx.step`."""

    show: bool = True
    #: Keys whose values no client sees, at any depth.
    redact: Collection[str] = ()
    #: A function takes the tool's arguments by name, and returns `True`, `False` or an `Approval`.
    approve: bool | Approval | Callable[..., Any] = False
    atomic: bool = False
    at_most_once: bool = False
    cancellable: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.redact, str):
            raise TypeError(f"redact takes a list of names: [{self.redact!r}]")
        if not isinstance(self.approve, bool | Approval) and not callable(self.approve):
            raise TypeError(f"approve takes a bool, an Approval or a function, not {self.approve!r}")


def redacted(value: Any, names: Collection[str]) -> Any:
    """The wire form of `value`, with the values of these keys hidden."""
    return _hide(to_wire(value), names) if names else to_wire(value)


def _hide(value: Any, names: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {key: REDACTED if key in names else _hide(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_hide(item, names) for item in value]
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        # Many tools, and most MCP servers, return their JSON as text.
        with suppress(ValueError):
            return json.dumps(_hide(json.loads(value), names), ensure_ascii=False)
    return value
