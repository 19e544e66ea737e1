"""The WebSocket door. It only translates: turns run in tasks that the engine owns."""

import asyncio
import logging
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from channels.generic.websocket import AsyncWebsocketConsumer
from django.core.exceptions import ImproperlyConfigured

from mekik_django.app import MekikApp, mount
from mekik_django.engine.connection import Connection
from mekik_django.engine.records import Owner
from mekik_django.environment import environment
from mekik_django.identity import SocketLogin, credential_from, owner_of
from mekik_django.protocol import parsing
from mekik_django.protocol.errors import BadRequest, Internal, NotFound, Refusal, Unauthorized
from mekik_django.protocol.ids import mint
from mekik_django.protocol.wire import encode

__all__ = ["MekikConsumer"]

logger = logging.getLogger("mekik_django")

UNAUTHORIZED = 4401
DELETED = 4404
SERVER_FAILURE = 4500

_STARTS_A_TURN = parsing.Text | parsing.Resume | parsing.GenuiEvent


class MekikConsumer(AsyncWebsocketConsumer):
    # The process listens to the channel layer once. A socket needs no channel of its own.
    channel_layer_alias = ""

    _connection: Connection | None = None
    _login: SocketLogin | None = None
    _recheck: asyncio.TimerHandle | None = None
    _closed = False

    @classmethod
    def as_asgi(cls, *, app: MekikApp | None = None, **options: Any) -> Any:  # type: ignore[override]
        """Takes `app=`, or `graph=` with any other option of `MekikApp`."""
        if (app is None and "graph" not in options) or (app is not None and options):
            raise ImproperlyConfigured(
                "MekikConsumer.as_asgi takes either app= alone, or graph= and its options"
            )
        app = app or MekikApp(**options)
        mount(app)
        return super().as_asgi(app=app)

    def __init__(self, *, app: MekikApp) -> None:
        super().__init__()
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._leave()

    async def dispatch(self, message: Any) -> None:
        # Channels would first visit the process's one shared thread, where any slow call holds up all sockets.
        await getattr(self, message["type"].replace(".", "_"))(message)

    async def connect(self) -> None:
        self._app._engine.serve()
        await self.accept()

    async def disconnect(self, code: int) -> None:
        self._leave()

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        if self._closed:
            return
        greeted = self._connection is not None
        try:
            if text_data is None:
                raise BadRequest("frame must be a text message")
            frame = parsing.parse_frame(text_data)
            if self._connection is None:
                self._connection = await self._handshake(frame)
                greeted = True
            elif isinstance(frame, _STARTS_A_TURN):
                await self._check_login()
            if not self._closed:
                await self._connection.handle(frame)
        except NotFound:
            await self.conversation_deleted()
        except Refusal as refusal:
            await self._refuse(refusal)
        except Exception:
            reference = mint("error")[-12:]
            logger.exception("Error %s on a socket of the app %r", reference, self._app.name)
            await self._refuse(Internal(f"the server failed (reference {reference})"))
            if not greeted:
                await self._hang_up(SERVER_FAILURE, "internal")

    async def send_text(self, text: str) -> None:
        if not self._closed:
            try:
                await self.base_send({"type": "websocket.send", "text": text})
            except Exception:
                # Each server has its own exception for a socket that the client has left.
                self._closed = True

    async def conversation_deleted(self) -> None:
        await self._hang_up(DELETED, "conversation deleted")

    async def _handshake(self, first: parsing.ClientFrame) -> Connection:
        query = dict(parse_qsl(self.scope.get("query_string", b"").decode("latin-1")))
        hello = parsing.Hello.from_query(query)
        if isinstance(first, parsing.Hello):
            hello = first.over(hello)
        headers = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in self.scope.get("headers", ())
        }
        credential = credential_from(headers, query, hello.token, self.scope.get("user"))
        login = SocketLogin(self._app.authenticator, credential, self.scope.get("session"))
        identity = await login.check()
        owner = owner_of(identity) if identity else Owner("asserted", hello.user_id or mint("user"))

        engine = self._app._engine
        found = await engine.find(owner, hello.conversation_id) or await engine.create(owner)
        self._connection = connection = Connection(engine, self, found, identity.claims if identity else {})
        if login.can_expire:
            self._login = login
            self._schedule_recheck()
        await connection.open(hello, found)
        return connection

    async def _check_login(self) -> None:
        if self._login and (identity := await self._login.check_again()) and self._connection:
            self._connection.claims = identity.claims

    def _schedule_recheck(self) -> None:
        host = self._app._engine.host()
        self._recheck = host.loop.call_later(
            environment.settings.recheck_seconds, lambda: host.spawn(self._check_idle_login())
        )

    async def _check_idle_login(self) -> None:
        self._schedule_recheck()
        try:
            await self._check_login()
        except Unauthorized as refusal:
            await self._refuse(refusal)

    async def _refuse(self, refusal: Refusal) -> None:
        await self.send_text(encode(refusal.frame()))
        if isinstance(refusal, Unauthorized):
            await self._hang_up(UNAUTHORIZED, "unauthorized")

    async def _hang_up(self, code: int, reason: str) -> None:
        was_open = not self._closed
        self._closed = True
        if was_open:
            with suppress(Exception):
                await self.close(code, reason)
        self._leave()

    def _leave(self) -> None:
        self._closed = True
        if self._recheck:
            self._recheck.cancel()
        if self._connection:
            self._connection.close()
            self._connection = None
