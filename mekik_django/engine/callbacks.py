"""What an app's callbacks are given, and how they are called."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mekik_django.engine.ports import Environment


@dataclass(frozen=True)
class ConversationInfo:
    id: str
    user_id: str


@dataclass(frozen=True)
class TurnInfo:
    #: Empty on a resume or a component event.
    text: str
    #: What `accept_client_meta` kept.
    meta: Mapping[str, Any]


@dataclass(frozen=True)
class ComponentEvent:
    conversation_id: str
    user_id: str
    stream_id: str
    event_type: str
    component: str | None
    payload: Any


async def call(env: Environment, fn: Callable[..., Any], *args: Any) -> Any:
    """Await an `async def`. Run anything else off the loop, where it may block or use the ORM."""
    if inspect.iscoroutinefunction(fn):
        return await fn(*args)
    result = await env.run_sync(lambda: fn(*args))
    return await result if inspect.isawaitable(result) else result
