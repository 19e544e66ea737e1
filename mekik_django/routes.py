"""Finding the apps that a project has mounted, by walking its ASGI application and its URLconf."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from channels.routing import ProtocolTypeRouter, URLRouter, get_default_application
from django.conf import settings
from django.urls import URLResolver, get_resolver

from mekik_django.app import MekikApp, mounted_apps
from mekik_django.consumers import MekikConsumer

#: The attributes in which ASGI middleware keeps the application that it wraps: Channels' own middleware uses
#: the first, its origin validators the second, and most others the third.
INNER = ("inner", "application", "app")


@dataclass(frozen=True)
class Place:
    """A view or an ASGI application, with the route and the middleware that lead to it."""

    target: Any
    route: str = ""
    #: The key of the `ProtocolTypeRouter` above it, or `"urlconf"`.
    protocol: str | None = None
    middleware: tuple[Any, ...] = ()

    @property
    def app(self) -> MekikApp | None:
        kwargs = getattr(self.target, "consumer_initkwargs", {})
        app = kwargs.get("app") or getattr(self.target, "mekik_app", None)
        return app if isinstance(app, MekikApp) else None

    @property
    def is_socket(self) -> bool:
        return self.app is not None and hasattr(self.target, "consumer_initkwargs")

    @property
    def is_bare_consumer(self) -> bool:
        return isinstance(self.target, type) and issubclass(self.target, MekikConsumer)


def asgi_places(place: Place) -> Iterator[Place]:
    target = place.target
    if isinstance(target, ProtocolTypeRouter):
        for protocol, inner in target.application_mapping.items():
            yield from asgi_places(replace(place, target=inner, protocol=protocol))
    elif isinstance(target, URLRouter):
        routes: Iterable[Any] = target.routes
        for route in routes:
            yield from asgi_places(
                replace(place, target=route.callback, route=f"{place.route}{route.pattern}")
            )
    elif inner := _wrapped(place):
        yield from asgi_places(replace(place, target=inner, middleware=(*place.middleware, target)))
    else:
        yield place


def url_places() -> Iterator[Place]:
    if getattr(settings, "ROOT_URLCONF", None):
        yield from _views(get_resolver().url_patterns, "")


def project_apps() -> dict[str, MekikApp]:
    """By name, each app that has a door. It imports the project's routes, and with them its graphs."""
    if getattr(settings, "ASGI_APPLICATION", None):
        get_default_application()
    if getattr(settings, "ROOT_URLCONF", None):
        get_resolver().url_patterns  # noqa: B018
    return mounted_apps()


def _wrapped(place: Place) -> Any:
    candidates = (getattr(place.target, name, None) for name in INNER)
    seen = (place.target, *place.middleware)
    return next((each for each in candidates if callable(each) and each not in seen), None)


def _views(patterns: Iterable[Any], prefix: str) -> Iterator[Place]:
    for pattern in patterns:
        if isinstance(pattern, URLResolver):
            yield from _views(pattern.url_patterns, f"{prefix}{pattern.pattern}")
        # Anything else in the list is for Django's own checks to report.
        elif hasattr(pattern, "callback"):
            yield Place(pattern.callback, f"{prefix}{pattern.pattern}", "urlconf")
