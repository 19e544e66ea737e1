"""An HTTP door: a protocol through which callers reach an app. `endpoint.py` serves one.

DRF reads the settings when it is imported, and a graph's module may import a door before there are any. So
this module imports DRF only inside functions.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Literal

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from mekik_django.access import limits
from mekik_django.app import MekikApp, service_of
from mekik_django.engine.rules.records import Owner
from mekik_django.engine.service import Service, Snapshot
from mekik_django.protocol.errors import RateLimited
from mekik_django.protocol.ids import mint_reference
from mekik_django.protocol.wire import MAX_DEPTH, clean_id, decode

logger = logging.getLogger("mekik_django")

Json = dict[str, Any]
#: A response, or the responses to a batch.
Body = Json | list[Json]
#: Events, one after another. `None` asks for a comment to be sent, which keeps an idle response open.
Stream = AsyncGenerator[Json | None, None]
#: As a `Stream`, but an event may hold the responses to a batch.
BodyStream = AsyncGenerator[Body | None, None]

#: Classes, or their dotted paths. `None` stands for the project's defaults.
Classes = Sequence[Any] | None

#: Proxies close a response that is silent for long, most of them after a minute.
QUIET_SECONDS = 15

_NOWHERE = limits.Address(None, forwarded=False)


class Silence:
    """Tells a stream when it has sent nothing for so long that it must send a comment.

    A timeout on each read would not do, because many of the frames that a stream reads make it send nothing.
    The stream calls `end` whenever it has sent something.
    """

    def __init__(self) -> None:
        self.end()

    def end(self) -> None:
        self._until = asyncio.get_running_loop().time() + QUIET_SECONDS

    async def read(self, next_line: Callable[[], Awaitable[str]]) -> str | None:
        """The next line, or `None` when it is time for a comment."""
        try:
            async with asyncio.timeout_at(self._until):
                return await next_line()
        except TimeoutError:
            self.end()
            return None


class HttpError(Exception):
    """A request that is turned down. Its message goes to the caller, in the shape that the door gives it."""

    def __init__(
        self,
        status: int,
        message: object,
        cause: Literal["refused", "malformed", "media_type", "not_json", "internal"] = "refused",
        headers: Mapping[str, Any] | None = None,
        refusal: str = "",
    ) -> None:
        super().__init__(message)
        self.status, self.message, self.cause = status, str(message), cause
        #: The code of the `Refusal` that led to this error, or `cause` if none did.
        self.reason = refusal or cause
        self.headers = {name: str(value) for name, value in (headers or {}).items() if value}


def read_json(body: bytes, max_depth: int = MAX_DEPTH) -> Any:
    try:
        return decode(body.decode("utf-8-sig"), max_depth=max_depth)
    except ValueError as error:
        raise HttpError(400, f"the body is not valid JSON: {error}", "not_json") from None


@dataclass(frozen=True)
class Policy:
    """Which DRF classes guard an endpoint."""

    authentication_classes: Classes = None
    permission_classes: Classes = None
    throttle_classes: Classes = None

    def __post_init__(self) -> None:
        for option in fields(self):
            given = getattr(self, option.name)
            if not isinstance(given, list | tuple | None):
                raise ImproperlyConfigured(f"{option.name} takes a list: [{given!r}]")

    def classes(self, option: str) -> list[Any]:
        from rest_framework.settings import api_settings

        given = getattr(self, option)
        chosen = getattr(api_settings, f"DEFAULT_{option.upper()}") if given is None else given
        return [import_string(each) if isinstance(each, str) else each for each in chosen]

    def is_open(self, app: MekikApp) -> bool:
        """Whether nothing stands between an anonymous caller and the graph."""
        from rest_framework.permissions import AllowAny

        permissions = self.classes("permission_classes")
        return app.authenticator is None and all(each is AllowAny for each in permissions)


@dataclass(frozen=True, repr=False)
class Caller:
    owner: Owner
    #: What the door puts into the turn's `ctx.meta`: the claims of the caller's identity.
    meta: Mapping[str, Any] = field(default_factory=dict)
    address: limits.Address = _NOWHERE
    #: Whether the event loop outlasts the request. Under WSGI it does not.
    lasting: bool = True

    @property
    def anonymous(self) -> bool:
        return self.owner.kind == "asserted"

    def admit_turn(self) -> None:
        limits.admit("turn", self.owner, self.address)

    def capped(self, service: Service) -> Service:
        """The service, for commands that count against this caller's running turns."""
        return replace(service, cap=limits.cap_for(self.owner, self.address))

    async def start_conversation(self, service: Service, id: str | None = None) -> Snapshot:
        limits.admit("conversation", self.owner, self.address)
        return await (service.create(self.owner) if id is None else service.create_once(self.owner, id))


@dataclass(frozen=True, repr=False)
class Envelope:
    """What came with a message, outside its body."""

    headers: Mapping[str, str] = field(default_factory=dict)
    query: Mapping[str, str] = field(default_factory=dict)
    #: What the URL pattern captured.
    route: Mapping[str, Any] = field(default_factory=dict)


class Door(ABC):
    #: Stored with each turn that the door starts.
    kind: ClassVar[str]
    #: What the body of a request is, for an error message.
    takes: ClassVar[str]
    #: Whether a request from another site's page is refused outright. Otherwise it is served, but an
    #: authenticator does not get its cookies.
    checks_origin: ClassVar[bool] = False
    #: The HTTP methods, besides POST, that are answered with an empty 200.
    idle_methods: ClassVar[tuple[str, ...]] = ()
    #: Whether each anonymous caller is an owner of their own, whom a signed cookie names.
    has_visitors: ClassVar[bool] = False
    #: The largest body that the door takes. Django's `DATA_UPLOAD_MAX_MEMORY_SIZE` applies as well.
    max_body_bytes: ClassVar[int | None] = 1024 * 1024
    #: The HTTP status of a response that has no body.
    empty_status: ClassVar[int] = 202
    #: The headers that the protocol adds to a stream's response.
    stream_headers: ClassVar[Mapping[str, str]] = {}
    #: The text of the event that closes each stream, such as "[DONE]", if the protocol has one.
    stream_end: ClassVar[str] = ""

    def __init__(self, app: MekikApp, anonymous_user_id: str) -> None:
        if not isinstance(app, MekikApp):
            raise ImproperlyConfigured(
                f"{self.kind}_urls takes a MekikApp, not {type(app).__name__}. Pass MekikApp(graph)."
            )
        if not clean_id(anonymous_user_id):
            raise ImproperlyConfigured(
                f"anonymous_user_id is 1 to 200 printable characters, not {anonymous_user_id!r}"
            )
        self.app = app
        self.service = service_of(app, self.kind)
        self.anonymous = Owner("asserted", anonymous_user_id)

    def batch_in(self, document: Any, envelope: Envelope) -> list[Any] | None:
        """The body's messages, if it is a batch that this door takes. Raises `HttpError`."""
        return None

    def as_http_error(self, error: Exception) -> HttpError:
        """What the caller is told of an exception. An unexpected one is logged."""
        if isinstance(error, HttpError):
            return error
        if isinstance(error, RateLimited):
            return HttpError(429, error)
        reference = mint_reference()
        logger.error(
            "Error %s at the %s door of the app %r", reference, self.kind, self.app.name, exc_info=error
        )
        shown = str(error) if settings.DEBUG else ""
        return HttpError(500, shown or f"the server failed (reference {reference})", "internal")

    @abstractmethod
    async def respond(self, document: Any, caller: Caller, envelope: Envelope) -> Body | BodyStream | None:
        """The response to a JSON body, or `None` for an empty one. Raises `HttpError` or `RateLimited`."""

    @abstractmethod
    def describe_error(self, error: HttpError, document: Any, envelope: Envelope) -> tuple[int, Json]:
        """The HTTP status and the body for an error. In a stream, the body is sent as its last event."""
