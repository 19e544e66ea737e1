"""The Agent Card over HTTP. It is public, since it is where a caller learns how to authenticate."""

from collections.abc import Callable, Mapping
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils.encoding import escape_uri_path
from django.views.decorators.cache import cache_control
from django.views.decorators.http import conditional_page, require_safe
from rest_framework.authentication import BasicAuthentication, SessionAuthentication
from rest_framework.request import Request

from mekik_django.a2a.card import SCHEME_TYPES, Card, Security
from mekik_django.app import MekikApp, service_of
from mekik_django.auth import require_login
from mekik_django.catalogs.skills import skill_catalog
from mekik_django.doors.door import Json, Policy
from mekik_django.doors.endpoint import door_view, json_response

CARD_SECONDS = 300


def card_url(
    route: str,
    card: Card,
    app: MekikApp,
    policy: Policy,
    *,
    endpoint: str,
    url: str | None,
    schemes: Mapping[str, Mapping[str, Any]] | None,
) -> URLPattern:
    route = route.lstrip("/")
    for name, scheme in (schemes or {}).items():
        if scheme.get("type") not in SCHEME_TYPES:
            raise ImproperlyConfigured(
                f"the security scheme {name!r} needs a type: one of {list(SCHEME_TYPES)}"
            )

    @require_safe
    @cache_control(max_age=CARD_SECONDS)
    @conditional_page
    def agent_card(request: HttpRequest, **kwargs: Any) -> HttpResponse:
        # The card and the endpoint have the same prefix, from `include()` or from where the site is mounted.
        # So the endpoint's path is this request's, with the card's route replaced.
        own_path = escape_uri_path(request.path.removesuffix(route) + endpoint.strip("/"))
        security = Security(
            _schemes(request, app, policy) if schemes is None else schemes, policy.is_open(app)
        )
        skills = skill_catalog(service_of(app).app.skills)
        return json_response(card.render(url or request.build_absolute_uri(own_path), skills, security))

    view: Callable[..., HttpResponse] = door_view(agent_card, app)
    return path(route, view)


def _schemes(request: HttpRequest, app: MekikApp, policy: Policy) -> dict[str, Json]:
    session = {"type": "apiKey", "in": "cookie", "name": settings.SESSION_COOKIE_NAME}
    if app.authenticator is require_login:
        return {"session": session}
    if app.authenticator:
        return {"bearer": {"type": "http", "scheme": "bearer"}}
    classes = policy.classes("authentication_classes")
    if policy.is_open(app) and classes == [SessionAuthentication, BasicAuthentication]:
        # These are DRF's defaults, which the project did not choose, and the endpoint needs no login.
        return {}
    schemes = {}
    for authentication in classes:
        if issubclass(authentication, SessionAuthentication):
            schemes["session"] = session
        elif challenge := authentication().authenticate_header(Request(request)):
            keyword = challenge.split()[0].lower()
            schemes[keyword] = {"type": "http", "scheme": keyword}
    return schemes
