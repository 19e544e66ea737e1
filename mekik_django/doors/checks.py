"""The deployment check of the A2A and MCP doors."""

from collections.abc import Iterable, Iterator
from typing import Any

from django.conf import settings
from django.core import checks
from django.urls import URLPattern, URLResolver, get_resolver


@checks.register(checks.Tags.security, deploy=True)
def check_open_endpoints(**kwargs: Any) -> list[checks.CheckMessage]:
    if not getattr(settings, "ROOT_URLCONF", None):
        return []
    routes: dict[Any, str] = {}
    for route, view in _views(get_resolver().url_patterns, "/"):
        if hasattr(view, "mekik_door"):
            routes.setdefault(view, route)
    return [
        checks.Warning(
            f"Anyone can run the app {view.mekik_app.name!r} through the "
            f"{view.mekik_door.kind.upper()} endpoint at {route}.",
            hint=f"Pass permission_classes=[IsAuthenticated] to {view.mekik_door.kind}_urls, set "
            "DEFAULT_PERMISSION_CLASSES in REST_FRAMEWORK, or give the app an authenticator.",
            id="mekik.W101",
        )
        for view, route in routes.items()
        if view.mekik_policy.is_open(view.mekik_app)
    ]


def _views(patterns: Iterable[URLPattern | URLResolver], prefix: str) -> Iterator[tuple[str, Any]]:
    for entry in patterns:
        route = f"{prefix}{entry.pattern}"
        if isinstance(entry, URLResolver):
            yield from _views(entry.url_patterns, route)
        else:
            yield route, entry.callback
