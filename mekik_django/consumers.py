"""The WebSocket consumer. It checks frames and passes them on. Turns run in the engine's own tasks."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from channels.consumer import get_handler_name
from channels.exceptions import StopConsumer
from channels.generic.websocket import AsyncWebsocketConsumer
from django.core.exceptions import ImproperlyConfigured

from mekik_django.access import limits
from mekik_django.access.identity import SocketLogin, credential_from, owner_of
from mekik_django.app import MekikApp, mount, service_of
from mekik_django.conf import mekik_settings
from mekik_django.doors.sockets import SocketSender
from mekik_django.engine.connection import Connection
from mekik_django.engine.errors import UserError
from mekik_django.engine.logs import Subject, about, subject
from mekik_django.engine.rules.records import Owner
from mekik_django.engine.tracing import caused_by
from mekik_django.engine.worker.serving import serve, worker_for
from mekik_django.integration.threads import run_sync
from mekik_django.protocol import parsing
from mekik_django.protocol.errors import BadRequest, Internal, RateLimited, Refusal, Unauthorized
from mekik_django.protocol.ids import mint, mint_reference
from mekik_django.protocol.wire import encode
from mekik_django.uploads.tickets import Ticket

__all__ = ["MekikConsumer"]

logger = logging.getLogger("mekik_django")

# daphne can send only 1000, and 3000 to 4999 (PROTOCOL.md §8).
UNAUTHORIZED = 4401
DELETED = 4404
TOO_SLOW = 4408
OVER_A_LIMIT = 4429
SERVER_FAILURE = 4500

#: How often a client with the `heartbeat` extension hears from a socket that is busy with one of its frames.
BUSY_PONG_SECONDS = 2

_COUNTED_AS_A_TURN = parsing.Text | parsing.Resume | parsing.GenuiEvent | parsing.Withdraw | parsing.Survey


class MekikConsumer(AsyncWebsocketConsumer):
    @classmethod
    def as_asgi(cls, *, app: MekikApp | None = None, **options: Any) -> Any:
        """Takes `app=`, or `graph=` with any other option of `MekikApp`."""
        if (app is None and "graph" not in options) or (app is not None and options):
            raise ImproperlyConfigured("as_asgi takes either app= alone, or graph= and its options")
        app = app or MekikApp(**options)
        mount(app)
        return super().as_asgi(app=app)

    def __init__(self, *, app: MekikApp) -> None:
        super().__init__()
        self._app = app
        self._service = service_of(app, "socket")
        self._frames = limits.Window(1)
        self._connection: Connection | None = None
        self._login: SocketLogin | None = None
        self._hung_up = False
        #: Before the handshake, the wait for the first frame. After it, the next check of the login.
        self._timer: asyncio.TimerHandle | None = None
        self._pong_timer: asyncio.TimerHandle | None = None
        if not self.groups:
            # The process listens to the channel layer once. Only a subclass with groups needs a channel.
            self.channel_layer_alias = ""  # type: ignore[misc]

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        self._sender = SocketSender(send, self._stalled)
        self._address = limits.address_of(scope)
        try:
            with about(self._app.name, ""), caused_by(_headers(scope)):
                await super().__call__(scope, receive, send)
        finally:
            self._leave()

    async def dispatch(self, message: Any) -> None:
        # Channels would first close old database connections on the one thread that all consumers share.
        # A slow call on that thread would then hold up every socket.
        await getattr(self, get_handler_name(message))(message)

    async def connect(self) -> None:
        serve(self._service.app)
        await self.accept()
        self._later(mekik_settings().first_frame_seconds, lambda: self._hang_up(TOO_SLOW, "no first frame"))

    async def websocket_disconnect(self, message: Any) -> None:
        # Channels' own handler would use that shared thread too.
        self._leave()
        for group in self.groups or ():
            await self.channel_layer.group_discard(group, self.channel_name)
        await self.disconnect(message.get("code", 1006))
        raise StopConsumer

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        # What a client sent before it left still counts, though nothing can be sent back.
        if self._hung_up:
            return
        limit = mekik_settings().frames_per_second
        if limit is not None and not self._frames.count(None, limit):
            await self._refuse(RateLimited(f"more than {limit} frames a second"), OVER_A_LIMIT)
            return
        shaking_hands, frame = False, None
        try:
            frame = _parse(text_data)
            if self._connection is None:
                shaking_hands = True
                await self._handshake(frame)
                shaking_hands = False
            self._pong_while_busy()
            try:
                await (self._do_chore(frame) if isinstance(frame, parsing.Chore) else self._handle(frame))
            finally:
                if self._pong_timer:
                    self._pong_timer.cancel()
        except UserError as error:
            await self._refuse(Internal(str(error)), SERVER_FAILURE if shaking_hands else None, frame)
        except Refusal as refusal:
            await self._refuse(refusal, OVER_A_LIMIT if shaking_hands else None, frame)
        except Exception:
            reference = mint_reference()
            logger.exception("Error %s on a socket of the app %r", reference, self._app.name)
            failure = Internal(f"the server failed (reference {reference})")
            await self._refuse(failure, SERVER_FAILURE if shaking_hands else None, frame)

    async def _handshake(self, first: parsing.ClientFrame) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        scope = self.scope
        query = dict(parse_qsl(scope.get("query_string", b"").decode("latin-1")))
        hello = parsing.Hello.from_query(query)
        if isinstance(first, parsing.Hello):
            hello = first.over(hello)
        credential = credential_from(_headers(scope), query, hello.token, scope.get("user"))
        login = SocketLogin(self._app.authenticator, credential, scope.get("session"))
        identity = await login.check()
        self._owner = owner_of(identity) if identity else Owner("asserted", hello.user_id or mint("user"))

        found = await self._service.find(self._owner, hello.conversation_id)
        if found is None:
            limits.admit("conversation", self._owner, self._address)
            found = await self._service.create(self._owner)
        subject.set(Subject(self._app.name, found.conversation.id))
        claims = identity.claims if identity else {}
        service = replace(self._service, cap=limits.cap_for(self._owner, self._address))
        self._connection = Connection(service, found, claims, self._sender.send, self._deleted)
        if login.can_expire:
            self._login = login
            self._later(mekik_settings().recheck_seconds, self._check_idle_login)
        await self._connection.open(hello, found)

    async def _handle(self, frame: parsing.ClientFrame) -> None:
        if isinstance(frame, _COUNTED_AS_A_TURN):
            limits.admit("turn", self._owner, self._address)
            await self._check_login()
        if self._connection:
            await self._connection.handle(frame)

    async def _do_chore(self, frame: parsing.Chore) -> None:
        """A chore that fails sends no error, since the client will ask again. An ended login does."""
        try:
            if not isinstance(frame, parsing.Ping | parsing.Read):
                await self._check_login()
            await (self._send_ticket() if isinstance(frame, parsing.UploadTicket) else self._handle(frame))
        except Unauthorized:
            raise
        except Refusal:
            pass
        except Exception:
            logger.exception(
                "A socket of the app %r could not act on %r", self._app.name, type(frame).__name__
            )

    async def _send_ticket(self) -> None:
        if self._connection and "uploads" in self._connection.extensions:
            user_pk = self._login.session_user_pk if self._login else None
            ticket = Ticket(self._connection.conversation_id, user_pk)
            # On a thread, because the first `reverse` imports the URLconf.
            frame = await run_sync(partial(ticket.frame, self._app.name, self.scope), "engine")
            await self._sender.send(encode(frame))

    def _pong_while_busy(self) -> None:
        """Send pongs unasked while a frame is handled. A ping behind it would get its answer too late."""
        if (connection := self._connection) and "heartbeat" in connection.extensions:
            loop = asyncio.get_running_loop()
            self._pong_timer = loop.call_later(BUSY_PONG_SECONDS, self._pong, connection)

    def _pong(self, connection: Connection) -> None:
        worker_for(self._service.app).background.spawn(connection.pong())
        self._pong_while_busy()

    async def _check_login(self) -> None:
        if self._login and (identity := await self._login.check_again()) and self._connection:
            self._connection.claims = identity.claims

    async def _check_idle_login(self) -> None:
        self._later(mekik_settings().recheck_seconds, self._check_idle_login)
        try:
            await self._check_login()
        except Unauthorized as refusal:
            await self._refuse(refusal)

    def _later(self, seconds: float, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if not self._sender.closed:
            background = worker_for(self._service.app).background
            self._timer = background.loop.call_later(seconds, lambda: background.spawn(work()))

    def _stalled(self) -> None:
        worker_for(self._service.app).background.spawn(self._hang_up(TOO_SLOW, "not reading"))

    async def _deleted(self) -> None:
        await self._hang_up(DELETED, "conversation deleted")

    async def _refuse(
        self, refusal: Refusal, close_code: int | None = None, cause: parsing.ClientFrame | None = None
    ) -> None:
        error = refusal.frame()
        if isinstance(cause, parsing.GenuiEvent) and cause.id:
            error["data"]["eventId"] = cause.id
        await self._sender.send(encode(error))
        if code := UNAUTHORIZED if isinstance(refusal, Unauthorized) else close_code:
            await self._hang_up(code, refusal.code)

    async def _hang_up(self, code: int, reason: str) -> None:
        # Sending the close may block on a client that has stopped reading, so leave the conversation first.
        self._hung_up = True
        self._disconnect()
        await self._sender.close(code, reason)

    def _leave(self) -> None:
        self._sender.stop()
        self._disconnect()

    def _disconnect(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._connection:
            self._connection.close()
            self._connection = None


def _headers(scope: Any) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in scope.get("headers", ())}


def _parse(text: str | None) -> parsing.ClientFrame:
    settings = mekik_settings()
    if text is None:
        raise BadRequest("frame must be a text message")
    if len(text.encode(errors="surrogatepass")) > settings.max_frame_bytes:
        raise BadRequest(f"frame is over a limit: it is larger than {settings.max_frame_bytes} bytes")
    return parsing.parse_frame(text, max_depth=settings.max_depth)
