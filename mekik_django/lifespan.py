"""Starting and stopping with a server that has ASGI lifespan (uvicorn does, daphne does not)."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from django.conf import settings
from django.urls import get_resolver

from mekik_django.conf import mekik_settings
from mekik_django.engine.worker.serving import serve_mounted, stop_workers

__all__ = ["lifespan"]


async def lifespan(
    scope: Mapping[str, Any],
    receive: Callable[[], Awaitable[Mapping[str, Any]]],
    send: Callable[[Mapping[str, Any]], Awaitable[None]],
) -> None:
    """The ASGI application for `ProtocolTypeRouter`'s `"lifespan"` key."""
    await receive()
    start_serving()
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await stop_workers(mekik_settings().shutdown_seconds)
    await send({"type": "lifespan.shutdown.complete"})


def start_serving() -> None:
    """Take the waiting and cut-off turns of every app that has a door in this process."""
    # The A2A and MCP doors are mounted when the URLconf is imported.
    if getattr(settings, "ROOT_URLCONF", None):
        get_resolver().url_patterns  # noqa: B018
    serve_mounted()


async def serve_on_request(**kwargs: Any) -> None:
    """Receives `request_started`. On a server without lifespan, the first request starts the workers."""
    serve_mounted()
