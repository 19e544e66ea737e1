"""What is shown of a tool's calls, who must approve them, and which kind of step runs them."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mekik_django.approvals.approval import Approval
from mekik_django.protocol.wire import to_wire

REDACTED = "«redacted»"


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
