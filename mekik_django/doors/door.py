"""What a door is to its view, and who is calling it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from django.core.exceptions import ImproperlyConfigured

from mekik_django.access import limits
from mekik_django.app import MekikApp, service_of
from mekik_django.doors.rpc import INVALID_REQUEST, Call, Json, RpcError
from mekik_django.engine.rules.records import Owner
from mekik_django.engine.service import Service, Snapshot
from mekik_django.protocol.wire import clean_id

#: Results, one after another. `None` asks for a sign of life to be sent.
Stream = AsyncGenerator[Json | None, None]

_NOWHERE = limits.Address(None, forwarded=False)


@dataclass(frozen=True, repr=False)
class Caller:
    owner: Owner
    #: The start of the turn's `ctx.meta`.
    meta: Mapping[str, Any] = field(default_factory=dict)
    address: limits.Address = _NOWHERE
    #: The event loop outlasts the request. Under WSGI it does not.
    lasting: bool = True

    @property
    def anonymous(self) -> bool:
        return self.owner.kind == "asserted"

    def admit_turn(self) -> None:
        limits.admit("turn", self.owner, self.address)

    async def start_conversation(self, service: Service) -> Snapshot:
        limits.admit("conversation", self.owner, self.address)
        return await service.create(self.owner)


@dataclass(frozen=True, repr=False)
class Envelope:
    """What came with a message, outside its body."""

    headers: Mapping[str, str] = field(default_factory=dict)
    query: Mapping[str, str] = field(default_factory=dict)


class Door(ABC):
    #: Stored with each turn that the door starts.
    kind: ClassVar[str]
    #: The error code for a body that is not declared as JSON.
    wrong_content_type: ClassVar[int] = INVALID_REQUEST
    #: Whether a request from another site's page is refused outright. Its cookies never count.
    checks_origin: ClassVar[bool] = False
    #: The HTTP methods, besides POST, that are answered with an empty 200.
    idle_methods: ClassVar[tuple[str, ...]] = ()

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

    @abstractmethod
    async def answer(self, call: Call, caller: Caller, envelope: Envelope) -> Json | Stream:
        """The call's result. Raises `RpcError` or `RateLimited`."""

    def explain(self, error: RpcError, document: Any, envelope: Envelope) -> RpcError:
        """The error as the caller's version of the protocol words it."""
        return error
