"""A run's events, and the views that pick from them."""

from collections.abc import Callable
from typing import Any, Literal

Event = dict[str, Any]
View = Literal["values", "updates", "custom", "messages", "debug"]


def _tokens(event: Event) -> list[Any]:
    payload = event.get("payload")
    return [payload] if isinstance(payload, dict) and payload.get("type") == "token" else []


#: For each view, the items that one event gives: none or one.
VIEWS: dict[str, Callable[[Event], list[Any]]] = {
    "values": lambda event: [event["channels"]] if event["type"] == "state" else [],
    "updates": lambda event: [{event["node"]: event["update"]}] if event["type"] == "node_end" else [],
    "custom": lambda event: [event["payload"]] if event["type"] == "custom" else [],
    "messages": _tokens,
    "debug": lambda event: [event],
}


def describe(error: BaseException) -> str:
    """Return the text that events carry for `error`, which is never empty."""
    return str(error) or type(error).__name__
