"""Recognising an anonymous customer over HTTP, by a signed cookie.

A socket tells an anonymous client its user id, to send again next time. The HTTP protocols have no place for
that.
"""

from datetime import timedelta

from django.conf import settings
from django.http import HttpRequest, HttpResponseBase

from mekik_django.engine.rules.records import Owner
from mekik_django.protocol.ids import mint

COOKIE = "mekik_visitor"
#: Counted from the visitor's latest message, since each one sets the cookie again.
LIFETIME = timedelta(days=365)


def visitor_of(request: HttpRequest) -> Owner:
    """The visitor whom the request's cookie names, or a new one if it has no cookie that we signed."""
    return Owner("asserted", request.get_signed_cookie(COOKIE, "") or mint("user"))


def remember_visitor(response: HttpResponseBase, owner: Owner) -> None:
    """Set the cookie with the settings of the session's cookie, so that it is sent with the same requests."""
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
