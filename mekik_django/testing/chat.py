"""A client that talks to an app through the real consumer, engine and storage, in the test's own process."""

import asyncio
import json
import threading
from collections import deque
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any, Self, TypeVar

from asgiref.sync import sync_to_async
from django.core.files import File
from django.db import connections

from mekik_django.app import MekikApp, service_of
from mekik_django.consumers import MekikConsumer
from mekik_django.engine.worker.serving import stop_workers, worker_for
from mekik_django.protocol.errors import Refusal
from mekik_django.protocol.fold import fold
from mekik_django.protocol.frames import Frame
from mekik_django.protocol.wire import encode
from mekik_django.stores.memory import InMemoryStorage
from mekik_django.uploads import intake

T = TypeVar("T")


@dataclass(frozen=True)
class Pending:
    """An open interrupt, as the customer sees it."""

    id: str
    data: Frame

    @property
    def payload(self) -> Any:
        return self.data.get("payload")


@dataclass(frozen=True)
class Turn:
    """The frames that came until a run ended or a frame was refused."""

    frames: list[Frame] = field(repr=False)
    #: `finished`, `interrupted`, `error` or `aborted`; or the code of a refusal, such as `forbidden`. For
    #: a message that started no turn, it is `queued`, or `staff` if the conversation is with staff.
    status: str
    #: The bot's messages, streamed ones too, one a line. Posts are left out.
    reply: str
    #: The interrupts that are open now.
    pending: list[Pending]
    #: The last state of each tool trace.
    tool_calls: list[Frame]


class AsyncChat:
    """One tab. Use it as `async with AsyncChat(app) as chat`. `app` may also be what `graph=` takes.

    `user` is a Django user to be logged in as. `hello` holds further fields of the `hello` frame, in their
    wire names. Each wait raises `TimeoutError` after `timeout` seconds.
    """

    def __init__(
        self,
        app: Any,
        *,
        user: Any = None,
        token: str | None = None,
        hello: Mapping[str, Any] | None = None,
        timeout: float = 10,
    ) -> None:
        self.app: MekikApp = app if isinstance(app, MekikApp) else MekikApp(app)
        #: Every frame received so far.
        self.frames: list[Frame] = []
        self.conversation_id = ""
        self.user_id = ""
        self._user = user
        self._hello = {
            "type": "hello",
            "token": token,
            "extensions": ["receipts", "uploads"],
            **(hello or {}),
        }
        #: `say` needs the receipts, but a test sees them only if it asked for extensions itself.
        self._shows_receipts = "extensions" in (hello or {})
        #: Frames that `say` has read on the way to its receipt, and that `receive` has yet to give.
        self._read_ahead: deque[Frame] = deque()
        #: The ids that the test gave its own frames. Their receipts are not the one that `say` waits for.
        self._own_ids: list[Any] = []
        self._timeout = timeout
        self._pending: dict[str, Pending] = {}
        self._to_server: asyncio.Queue[Frame] = asyncio.Queue()
        self._from_server: asyncio.Queue[Frame] = asyncio.Queue()

    async def __aenter__(self) -> Self:
        # In an async test of a `TestCase`, the transaction is on the thread that `sync_to_async` uses.
        await sync_to_async(_refuse_test_transaction)(self.app)
        scope = {"type": "websocket", "path": "/", "headers": [], "query_string": b"", "user": self._user}
        consumer = MekikConsumer(app=self.app)
        self._consumer = asyncio.create_task(consumer(scope, self._to_server.get, self._from_server.put))
        self._to_server.put_nowait({"type": "websocket.connect"})
        try:
            await self.send_frame(self._hello)
            welcome = await self.receive()
            if welcome["type"] != "welcome":
                raise ConnectionRefusedError(f"{welcome['data']['code']}: {welcome['data']['message']}")
            data = welcome["data"]
            self.conversation_id, self.user_id = data["conversationId"], data["userId"]
            seq = (
                self._hello.get("watermark", 0)
                if self._hello.get("conversationId") == self.conversation_id
                else 0
            )
            while seq < data["watermark"]:
                seq = (await self.receive()).get("seq", seq)
            self._pending = {entry["id"]: Pending(entry["id"], entry["data"]) for entry in data["pending"]}
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._to_server.put_nowait({"type": "websocket.disconnect", "code": 1000})
        await self._consumer

    @property
    def pending(self) -> list[Pending]:
        return list(self._pending.values())

    async def say(
        self, text: str, *, meta: Mapping[str, Any] | None = None, files: Sequence["File[Any]"] = ()
    ) -> Turn:
        """Type a message, and wait for its turn. If it has to wait, `wait` gives each turn as it comes.

        `files` are Django's, such as `SimpleUploadedFile`s. They are held to the app's limits.
        """
        if files and "uploads" not in self._hello["extensions"]:
            raise ValueError('to send files, the extensions in hello= must include "uploads"')
        try:
            data = {"text": text, "files": [await self._upload(file) for file in files]}
        except Refusal as refusal:
            return Turn([], refusal.code, "", self.pending, [])
        await self.send_frame({"type": "text", "data": data, "meta": meta})
        while "receipts" in self._hello["extensions"]:
            self._read_ahead.append(frame := await self._next_frame())
            if frame["type"] == "text_receipt" and frame["data"]["id"] not in self._own_ids:
                if (handling := frame["data"].get("handling")) in ("queued", "staff"):
                    return Turn([], handling, "", self.pending, [])
                break
            if frame["type"] == "error":
                break
        return await self.wait()

    async def withdraw(self) -> Turn:
        """Take back the paused request, as the customer."""
        await self.send_frame({"type": "withdraw"})
        return await self.wait()

    async def advance(self, time: timedelta) -> None:
        """Let `time` pass for this conversation's timers, deadlines and retries. Then call `wait`."""
        await service_of(self.app).pass_time(self.conversation_id, time)

    async def deliver_events(self) -> None:
        """Return once each of this conversation's events that is due has been tried on its handlers."""
        async with asyncio.timeout(self._timeout):
            await worker_for(service_of(self.app).app).courier.drain(self.app.name, self.conversation_id)

    async def answer(self, answer: Any, *, to: Pending | None = None) -> Turn:
        """Answer as the customer. `to` may be left out while exactly one interrupt is open."""
        if to is None and len(self._pending) != 1:
            raise ValueError(f"{len(self._pending)} interrupts are open, and answer() without to= needs one")
        await self.send_frame({"type": "resume", "answers": {(to or self.pending[0]).id: answer}})
        return await self.wait()

    async def wait(self) -> Turn:
        """Wait for the end of a run that something else started, such as `app.answer` or a deadline."""
        frames = [await self.receive()]
        while not (status := _ending(frames[-1])):
            frames.append(await self.receive())
        await worker_for(service_of(self.app).app).hub.wait_for_signals()
        messages = fold(frames)
        reply = "\n".join(
            message.text for message in messages if message.kind == "bot" and not message.is_posted
        )
        return Turn(frames, status, reply, self.pending, [m.latest for m in messages if m.kind == "tool"])

    async def send_frame(self, frame: Mapping[str, Any]) -> None:
        self._own_ids.append(frame.get("id"))
        self._to_server.put_nowait({"type": "websocket.receive", "text": encode(frame)})

    async def receive(self) -> Frame:
        """The next frame. Raises `ConnectionResetError` if the server closed the socket instead."""
        while True:
            frame = self._read_ahead.popleft() if self._read_ahead else await self._next_frame()
            if self._shows_receipts or frame["type"] != "text_receipt":
                break
        if frame["type"] == "welcome" and not self._shows_receipts:
            del frame["data"]["extensions"]
        self.frames.append(frame)
        if frame["type"] == "interrupt":
            self._pending[frame["id"]] = Pending(frame["id"], frame["data"])
        elif frame["type"] == "interrupt_resolved":
            self._pending.pop(frame["id"], None)
        return frame

    async def _upload(self, file: "File[Any]") -> str:
        service = service_of(self.app)
        conversation = (await service.snapshot(self.conversation_id)).conversation
        return (await service.app.env.run_sync(partial(intake.take, service.app, conversation, file))).id

    async def _next_frame(self) -> Frame:
        async with asyncio.timeout(self._timeout):
            while (message := await self._from_server.get())["type"] != "websocket.send":
                if message["type"] == "websocket.close":
                    raise ConnectionResetError(f"closed with code {message.get('code')}")
        frame: Frame = json.loads(message["text"])
        return frame


class Chat:
    """`AsyncChat` for synchronous tests: `with Chat(app) as chat`. It runs an event loop on a thread."""

    def __init__(self, app: Any, **options: Any) -> None:
        self._chat = AsyncChat(app, **options)
        self.app = self._chat.app
        self.frames = self._chat.frames

    def __enter__(self) -> Self:
        _refuse_test_transaction(self.app)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self._run(self._chat.__aenter__())
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._run(self._chat.__aexit__())
        finally:
            self._stop()

    @property
    def conversation_id(self) -> str:
        return self._chat.conversation_id

    @property
    def user_id(self) -> str:
        return self._chat.user_id

    @property
    def pending(self) -> list[Pending]:
        return self._chat.pending

    def say(
        self, text: str, *, meta: Mapping[str, Any] | None = None, files: Sequence["File[Any]"] = ()
    ) -> Turn:
        return self._run(self._chat.say(text, meta=meta, files=files))

    def answer(self, answer: Any, *, to: Pending | None = None) -> Turn:
        return self._run(self._chat.answer(answer, to=to))

    def withdraw(self) -> Turn:
        return self._run(self._chat.withdraw())

    def advance(self, time: timedelta) -> None:
        self._run(self._chat.advance(time))

    def deliver_events(self) -> None:
        self._run(self._chat.deliver_events())

    def wait(self) -> Turn:
        return self._run(self._chat.wait())

    def send_frame(self, frame: Mapping[str, Any]) -> None:
        self._run(self._chat.send_frame(frame))

    def receive(self) -> Frame:
        return self._run(self._chat.receive())

    def _run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _stop(self) -> None:
        self._run(stop_workers(grace=0))
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


def _refuse_test_transaction(app: MekikApp) -> None:
    in_transaction = any(connection.in_atomic_block for connection in connections.all(initialized_only=True))
    if in_transaction and not isinstance(service_of(app).app.storage, InMemoryStorage):
        raise RuntimeError(
            "The engine commits on its own connections, so it cannot see into a test's transaction."
            " Use TransactionTestCase, or @pytest.mark.django_db(transaction=True)."
        )


def _ending(frame: Frame) -> str | None:
    if frame["type"] == "error":
        return str(frame["data"]["code"])
    if frame["type"] == "run" and frame["data"]["status"] != "started":
        return str(frame["data"]["status"])
    return None
