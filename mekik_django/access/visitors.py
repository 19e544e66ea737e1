"""An anonymous owner who has no socket to tell their id to, and is kept in a signed cookie."""

from datetime import timedelta

from django.conf import settings
from django.http import HttpRequest, HttpResponseBase

from mekik_django.engine.rules.records import Owner
from mekik_django.protocol.ids import mint

COOKIE = "mekik_visitor"
#: From their latest message.
LIFETIME = timedelta(days=365)


def visitor_of(request: HttpRequest) -> Owner:
    """A new one, unless the request has a cookie that we signed."""
    return Owner("asserted", request.get_signed_cookie(COOKIE, "") or mint("user"))


def remember_visitor(response: HttpResponseBase, owner: Owner) -> None:
    """The cookie goes wherever the session's does."""
    response.set_signed_cookie(
        COOKIE,
        owner.id,
        max_age=LIFETIME,
        httponly=True,
        domain=settings.SESSION_COOKIE_DOMAIN,
        path=settings.SESSION_COOKIE_PATH,
        secure=settings.SESSION_COOKIE_SECURE,
        samesite=settings.SESSION_COOKIE_SAMESITE,
    )
