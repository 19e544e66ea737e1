"""Authenticators: functions from a `Credential` to an `Identity`, or to `None` to refuse.

One may be a `def` or an `async def`. To give the client a reason, raise `exceptions.Unauthorized`.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.http import HttpRequest, QueryDict
from django.http.request import HttpHeaders
from django.utils.module_loading import import_string

__all__ = ["Authenticator", "Credential", "DrfAuthenticator", "Identity", "require_login"]


@dataclass(frozen=True, repr=False)
class Credential:
    """What a client presented. It has no `repr`, so that it cannot reach a log by accident."""

    #: From `hello.token`, `?token=` or `Authorization: Bearer`, in that order.
    token: str | None = None
    #: Their names match in any letter case.
    headers: Mapping[str, str] = field(default_factory=dict)
    #: Empty when the request came from another site's page.
    cookies: Mapping[str, str] = field(default_factory=dict)
    query: Mapping[str, str] = field(default_factory=dict)
    #: The Django user who is logged in to the session, or `None`.
    user: Any = None


@dataclass(frozen=True)
class Identity:
    user_id: str
    #: Nodes see them as `ctx.meta["auth"]`. They are stored with each turn, so keep secrets out.
    claims: Mapping[str, Any] = field(default_factory=dict)
    #: The Django user, if there is one. They then own the conversation, and cannot approve it.
    user: Any = None
    #: Their organisation. Their conversations open only under it, and only its staff see them.
    tenant: str = ""


Authenticator = Callable[[Credential], Identity | Awaitable[Identity | None] | None]


def require_login(credential: Credential) -> Identity | None:
    """Admit only the user who is logged in to the Django session."""
    user = credential.user
    return None if user is None else Identity(str(user.pk), user=user)


@dataclass(frozen=True, init=False)
class DrfAuthenticator:
    """Run DRF authentication classes, given as classes or dotted paths. By default, the project's own."""

    classes: tuple[Any, ...]

    def __init__(self, *classes: Any) -> None:
        object.__setattr__(self, "classes", classes)

    def __call__(self, credential: Credential) -> Identity | None:
        # DRF reads the settings when imported, and routes may be declared before there are any.
        from rest_framework.exceptions import APIException
        from rest_framework.request import Request
        from rest_framework.settings import api_settings

        for given in self.classes or api_settings.DEFAULT_AUTHENTICATION_CLASSES:
            authentication = (import_string(given) if isinstance(given, str) else given)()
            request = _request(credential, getattr(authentication, "keyword", "Bearer"))
            try:
                found = authentication.authenticate(Request(request))
            except APIException:
                return None
            if found and found[0].is_authenticated:
                return Identity(str(found[0].pk), user=found[0])
        return None


def _request(credential: Credential, keyword: str) -> HttpRequest:
    request: Any = HttpRequest()
    request.method = "GET"
    request.META = {HttpHeaders.to_wsgi_name(name): value for name, value in credential.headers.items()}
    if credential.token:
        # A browser cannot set a header on a WebSocket, so its token is put where the class looks.
        request.META["HTTP_AUTHORIZATION"] = f"{keyword} {credential.token}".encode(errors="replace")
    request.COOKIES = dict(credential.cookies)
    request.GET = QueryDict(mutable=True)
    request.GET.update(credential.query)
    request.user = credential.user
    return request  # type: ignore[no-any-return]
