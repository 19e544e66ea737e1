"""From a request to its caller: DRF's classes first, then the app's authenticator."""

from typing import Any

from asgiref.sync import SyncToAsync, sync_to_async
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.core.handlers.asgi import ASGIRequest
from django.http import Http404, HttpRequest
from rest_framework.exceptions import APIException, AuthenticationFailed, NotAuthenticated, Throttled
from rest_framework.parsers import BaseParser
from rest_framework.views import APIView

from mekik_django.access import limits
from mekik_django.access.identity import credential_from, identify, owner_of
from mekik_django.access.visitors import visitor_of
from mekik_django.auth import Credential, Identity
from mekik_django.doors.door import Caller, Door, Envelope, HttpError, Policy
from mekik_django.ilmek import codec
from mekik_django.integration.connections import close_connections
from mekik_django.protocol.errors import Unauthorized


class _Parsed(BaseParser):
    """Gives the classes `request.data` without reading untrusted JSON a second time."""

    media_type = "*/*"

    def parse(self, stream: Any, media_type: Any = None, parser_context: Any = None) -> Any:
        return parser_context["view"].document


class DoorView(APIView):
    """The view that DRF's authentication, permission and throttle classes are given.

    It only runs their checks. The request is answered on the event loop, so no thread waits for the turn.
    """

    parser_classes = [_Parsed]
    document: Any = None
    #: The messages in the document, if it is a batch.
    batch: list[Any] | None = None
    throttle_scope = ""

    def check(self, request: HttpRequest) -> Any:
        """The authenticated user, or `None`. Raises `HttpError`."""
        self.request = checked = self.initialize_request(request)
        try:
            self.perform_authentication(checked)
            # Each message of a batch is checked as if it came alone, or a batch would get past a throttle,
            # and past a permission that reads `request.data`.
            for message in self.batch or [self.document]:
                if self.batch:
                    checked._full_data = message  # type: ignore[attr-defined]  # noqa: SLF001
                self.check_permissions(checked)
                self.check_throttles(checked)
        except (NotAuthenticated, AuthenticationFailed) as error:
            challenge = self.get_authenticate_header(checked)
            raise HttpError(
                401 if challenge else 403, error, headers={"WWW-Authenticate": challenge}
            ) from None
        except Throttled as error:
            raise HttpError(429, error, headers={"Retry-After": error.wait}) from None  # type: ignore[attr-defined]
        except APIException as error:
            raise HttpError(error.status_code, error) from None
        except (PermissionDenied, Http404):
            raise HttpError(403, "forbidden") from None
        return checked.user if checked.user and checked.user.is_authenticated else None


async def leave_request_thread() -> None:
    """Give up the thread and the database connections that Django keeps for this request.

    Under ASGI it keeps them until the response ends, which for a stream or a long turn may take minutes. It
    starts another thread when it next needs one, such as for middleware that sees the response.
    """
    await sync_to_async(close_connections)()
    if request := SyncToAsync.thread_sensitive_context.get(None):
        # An executor's thread ends once nothing refers to it.
        SyncToAsync.context_to_thread_executor.pop(request, None)


async def caller_of(
    request: HttpRequest, document: Any, envelope: Envelope, door: Door, policy: Policy
) -> Caller:
    lasting = isinstance(request, ASGIRequest)
    view = DoorView(
        args=(),
        kwargs=request.resolver_match.kwargs if request.resolver_match else {},
        document=document,
        batch=door.batch_in(document, envelope),
        throttle_scope=door.kind,
        authentication_classes=policy.classes("authentication_classes"),
        permission_classes=policy.classes("permission_classes"),
        throttle_classes=policy.classes("throttle_classes"),
    )

    def check() -> Credential | Identity | None:
        # Read before DRF's check, which replaces `request.user`. An authenticator's `credential.user` must be
        # the user who is logged in to the session, and not one whom DRF knows by a password or a token.
        session_user = getattr(request, "user", None)
        user = view.check(request)
        if door.app.authenticator:
            query = request.GET.dict()
            return credential_from(request.headers, query, request.GET.get("token"), session_user)
        if user and user.pk is None:
            # Every user without a pk would get the id "None", and so they would share their conversations.
            raise ImproperlyConfigured(f"an authentication class gave a {type(user).__name__} without a pk")
        # The user need not be a row of the user table: token libraries may give an object that imitates one.
        return user and Identity(str(user.pk), user=user)

    try:
        found = await sync_to_async(check)()
        identity = await identify(door.app.authenticator, found) if isinstance(found, Credential) else found
    except Unauthorized as error:
        raise HttpError(401, error, headers={"WWW-Authenticate": "Bearer"}) from None
    if lasting:
        await leave_request_thread()
    address = limits.address_of(request.META)
    if identity is None:
        return Caller(visitor_of(request) if door.has_visitors else door.anonymous, {}, address, lasting)
    meta = {"auth": codec.copy(identity.claims)} if identity.claims else {}
    return Caller(owner_of(identity), meta, address, lasting)
