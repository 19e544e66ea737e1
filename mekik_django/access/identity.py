"""From a request to an owner: which credentials count, and who they name."""

from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib import auth
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.http import HttpRequest, HttpResponse, parse_cookie
from django.middleware.csrf import CsrfViewMiddleware
from django.utils.datastructures import CaseInsensitiveMapping
from django.utils.http import is_same_domain

from mekik_django.auth import Authenticator, Credential, Identity, require_login
from mekik_django.conf import mekik_settings
from mekik_django.engine.rules.records import Owner
from mekik_django.integration.threads import call, run_sync
from mekik_django.protocol.errors import RateLimited, Refusal, Unauthorized
from mekik_django.protocol.wire import clean_id


def origin_is_trusted(headers: Mapping[str, str]) -> bool:
    """Whether `Origin` is absent, the site's own, or in `CSRF_TRUSTED_ORIGINS`."""
    origin = headers.get("origin")
    if origin is None:
        return True
    try:
        parts = urlsplit(origin)
    except ValueError:
        return False
    forwarded = headers.get("x-forwarded-host") if settings.USE_X_FORWARDED_HOST else None
    csrf = CsrfViewMiddleware(lambda request: HttpResponse())
    return (
        (bool(parts.netloc) and parts.netloc.lower() == (forwarded or headers.get("host", "")).lower())
        or origin in csrf.allowed_origins_exact
        or any(
            is_same_domain(parts.netloc, host)
            for host in csrf.allowed_origin_subdomains.get(parts.scheme, ())
        )
    )


def credential_from(
    headers: Mapping[str, str], query: Mapping[str, str], token: str | None, user: Any
) -> Credential:
    """What a request presents to an authenticator.

    A browser sends its cookies whichever site's page makes the request. So the cookies, and the session's
    user, are left out unless the origin is trusted.
    """
    headers = CaseInsensitiveMapping(headers)
    if "cookie" in headers and not origin_is_trusted(headers):
        user = None
        headers = CaseInsensitiveMapping({k: v for k, v in headers.items() if k.lower() != "cookie"})
    scheme, _, bearer = headers.get("authorization", "").strip().partition(" ")
    return Credential(
        token=token or (bearer.strip() if scheme.lower() == "bearer" else None) or None,
        headers=headers,
        cookies=parse_cookie(headers.get("cookie", "")),
        query=query,
        user=user if user is not None and user.is_authenticated else None,
    )


async def identify(authenticator: Authenticator | None, credential: Credential) -> Identity | None:
    """The caller's identity, or `None` for an anonymous caller of an app without an authenticator.

    Raises `Unauthorized` or `RateLimited` if the authenticator refuses.
    """
    if authenticator is None:
        return require_login(credential)
    try:
        identity = await call(authenticator, credential, pool="logins")
    except (RateLimited, Unauthorized):
        raise
    except (Refusal, PermissionDenied) as refusal:
        # `Unauthorized` tells the client that trying again with the same credential is of no use.
        raise Unauthorized(str(refusal) or "unauthorized") from refusal
    if identity is None:
        raise Unauthorized()
    if not isinstance(identity, Identity):
        raise ImproperlyConfigured(
            f"an authenticator returns an Identity or None, not {type(identity).__name__}"
        )
    return identity


def owner_of(identity: Identity) -> Owner:
    user_id = None if identity.user_id is None else clean_id(str(identity.user_id))
    if user_id is None:
        raise ImproperlyConfigured(
            "an Identity's user_id is 1 to 200 characters, none of them a control character"
        )
    tenant = "" if identity.tenant is None else str(identity.tenant)
    if tenant and not clean_id(tenant):
        raise ImproperlyConfigured(
            "an Identity's tenant is at most 200 characters, none of them a control character"
        )
    # Token libraries may give an object that imitates a user, and a foreign key cannot point to that.
    if not isinstance(identity.user, auth.get_user_model()):
        return Owner("verified", user_id, tenant=tenant)
    return Owner("user", user_id, str(identity.user.pk), tenant)


def name_of(author: Any) -> str:
    """The name that a customer sees on a post. The author is a Django user, a name, or `None`."""
    if isinstance(author, auth.get_user_model()):
        return str(getattr(author, "get_full_name", str)() or author.get_username())
    return "" if author is None else str(author)


class SocketLogin:
    """Who a socket belongs to, for as long as its credential holds."""

    def __init__(self, authenticator: Authenticator | None, credential: Credential, session: Any) -> None:
        self._authenticator = authenticator
        self._credential = credential
        self._owner: Owner | None = None
        in_session = credential.user is not None and session is not None and auth.SESSION_KEY in session
        self._session_key: str | None = session.session_key if in_session else None

    @property
    def can_expire(self) -> bool:
        return self._session_key is not None or (
            self._authenticator is not None and mekik_settings().recheck_tokens
        )

    @property
    def session_user_pk(self) -> str | None:
        return None if self._session_key is None else str(self._credential.user.pk)

    async def check(self) -> Identity | None:
        identity = await identify(self._authenticator, self._credential)
        self._owner = owner_of(identity) if identity else None
        return identity

    async def check_again(self) -> Identity | None:
        """Raises `Unauthorized` if the credential no longer names the same owner.

        Returns the identity if the authenticator was asked again, and `None` if there was no need to ask.
        """
        logged_out = self._session_key is not None and not await run_sync(self._is_logged_in, "engine")
        if logged_out:
            self._session_key, self._credential = None, replace(self._credential, user=None)
        elif not (self._authenticator and mekik_settings().recheck_tokens):
            return None
        identity = await identify(self._authenticator, self._credential)
        before, now = self._owner, None if identity is None else owner_of(identity)
        if before is None or now is None or (now.key, now.tenant) != (before.key, before.tenant):
            raise Unauthorized()
        return identity

    def _is_logged_in(self) -> bool:
        request = HttpRequest()
        request.session = import_module(settings.SESSION_ENGINE).SessionStore(self._session_key)
        user = auth.get_user(request)
        return user.is_authenticated and user.pk == self._credential.user.pk
