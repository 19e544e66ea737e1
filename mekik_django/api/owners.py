"""Which conversations a request to the API may reach. An app's authenticator decides for that app."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

from asgiref.sync import async_to_sync
from django.contrib.auth import get_user_model
from django.db.models import Q
from rest_framework.exceptions import AuthenticationFailed, NotAuthenticated, PermissionDenied, Throttled
from rest_framework.request import Request

from mekik_django.access.identity import credential_from, identify, owner_of
from mekik_django.app import MekikApp
from mekik_django.auth import Authenticator, Credential
from mekik_django.conf import mekik_settings
from mekik_django.engine.rules.records import Owner
from mekik_django.protocol.errors import RateLimited, Unauthorized
from mekik_django.routes import project_apps
from mekik_django.stores.conversations import owned_by


def own_conversations(request: Request, named: Sequence[MekikApp]) -> Q:
    """A filter for the caller's conversations in the named apps, or in all apps if none is named.

    Raises one of DRF's exceptions if none of those apps accepts the caller.
    """
    apps = named or list(project_apps().values())
    guarded = [(app.name, app.authenticator) for app in apps if app.authenticator]
    user, refusal = None, None
    try:
        user = request.user if request.user and request.user.is_authenticated else None
    except AuthenticationFailed as error:
        # A token that DRF's classes do not know may be an app's own.
        refusal = error
    credential = credential_from(request.headers, request.GET.dict(), request.GET.get("token"), user)
    reachable = []
    for name, authenticator in guarded:
        if owner := _owner(authenticator, credential):
            reachable.append(Q(app=name) & owned_by(owner, mekik_settings().database))
    if user and (len(guarded) < len(apps) or not apps):
        unguarded = Q(app__in=[app.name for app in named]) if named else Q()
        # An authentication class may vouch for something that is no row of the user table.
        owned = Q(user=user.pk, tenant="") if isinstance(user, get_user_model()) else Q(pk__in=[])
        reachable.append(unguarded & ~Q(app__in=[name for name, _ in guarded]) & owned)
    if not reachable:
        raise refusal or (PermissionDenied() if user else NotAuthenticated())
    return reduce(or_, reachable)


def _owner(authenticator: Authenticator, credential: Credential) -> Owner | None:
    try:
        identity: Any = async_to_sync(identify)(authenticator, credential)
    except Unauthorized:
        return None
    except RateLimited as refusal:
        raise Throttled(detail=refusal.message) from None
    return owner_of(identity) if getattr(identity.user, "is_active", True) else None
