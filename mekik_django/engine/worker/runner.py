"""Runs one turn under its lease: the runtime's events become frames, and its end becomes the last write."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from mekik_django.catalogs.skills import SkillSource
from mekik_django.engine.callbacks import ConversationInfo, TurnInfo, call
from mekik_django.engine.errors import LeaseLost
from mekik_django.engine.ports import Run
from mekik_django.engine.rules import pauses, turns
from mekik_django.engine.rules.draft import Change, Draft, Grant
from mekik_django.engine.rules.records import Pause, TaskRecord, TurnRecord
from mekik_django.engine.scope import UserError, current_turn
from mekik_django.engine.writing.checkpointer import TurnLog
from mekik_django.ilmek import Abort, GraphChanged, RecursionLimitError, codec
from mekik_django.ilmek.events import Event
from mekik_django.protocol.frames import Frame, is_persistent
from mekik_django.protocol.ids import mint_reference, now_ms
from mekik_django.protocol.mapper import Mapper
from mekik_django.protocol.wire import to_wire

if TYPE_CHECKING:
    from mekik_django.engine.app import App
    from mekik_django.engine.worker.worker import Host

logger = logging.getLogger("mekik_django")

#: Their texts hold nothing but names from the graph, or were written for the user.
ALWAYS_SHOWN = (UserError, GraphChanged, RecursionLimitError)


class _Aborted(Exception):
    """The turn was aborted outside its runtime."""


class Runner:
    """Also the `TurnScope` of the turn's nodes."""

    def __init__(self, app: "App", host: "Host", grant: Grant) -> None:
        self.conversation_id = grant.conversation.id
        self.skills: SkillSource | None = app.skills
        self.abort = Abort()
        self.log = TurnLog(host, grant, self.abort.set)
        self._app = app
        self._host = host
        self._env = host.env
        self._grant = grant
        self._thread = threading.get_ident()
        self._mapper = Mapper()
        self._notes = dict(grant.turn.notes)
        self._running_tools: dict[Any, Frame] = {}
        self._references: dict[int, tuple[BaseException, str]] = {}

    async def run(self) -> None:
        current_turn.set(self)
        try:
            try:
                await self.log.finish(*await self._outcome())
            except LeaseLost:
                raise
            except Exception as error:
                await self.log.finish(*self._failure(error))
        except LeaseLost as error:
            logger.warning("Stopped a turn of %s: %s", self.conversation_id, error)

    async def hand_over(self, task: "asyncio.Task[None]") -> None:
        """Stop the run where it is, keep what it emitted, and let another node continue."""
        task.cancel()
        await asyncio.wait([task])
        await self.log.settle()
        await self._host.commit(self.conversation_id, self._release)

    def _release(self, draft: Draft) -> None:
        if draft.conversation.holder == self.log.holder:
            turns.hand_over(draft)

    async def _outcome(self) -> tuple[list[Frame], Change]:
        seconds = self._env.settings.max_turn_seconds
        try:
            async with asyncio.timeout(seconds) as limit:
                return await self._ending(await self._drive())
        except _Aborted:
            return await self._ending({"status": "aborted"})
        except TimeoutError:
            if limit.expired():
                raise UserError(f"the turn was stopped after {seconds:g} seconds") from None
            raise

    async def _ending(self, end: Event) -> tuple[list[Frame], Change]:
        if self.log.failure:
            raise self.log.failure
        if end["status"] == "interrupted":
            opened = [await self._pause(pending) for pending in end["pending"]]
            return [], partial(pauses.open_all, pauses=opened)
        if end["status"] == "aborted":
            return self._close_tools("aborted"), partial(turns.end, status="aborted")
        if end["status"] == "error":
            failures = [
                (node, error) for (node, _), error in zip(end["errors"], end["exceptions"], strict=True)
            ]
            shown = {**end, "errors": [[node, self.describe(error)] for node, error in failures]}
            text = "; ".join(f"{node}: {self._for_staff(error)}" for node, error in failures)
            frames = self._close_tools("the run failed") + self._frames(shown)
            return frames, partial(turns.end, status="error", error=text)
        app = self._app
        reply = await self._callback(app.reply, end["state"]) if app.reply else app.runtime.default_reply(end)
        return self._frames(end, to_wire(reply)), partial(turns.end, status="finished")

    async def _pause(self, pending: Mapping[str, Any]) -> Pause:
        pause = pauses.from_runtime(self.conversation_id, pending)
        if not pause.rules.form:
            return pause
        ui = await self.call(lambda: to_wire(self._env.form_ui(pause)))
        return pause if "ui" in pause.data else replace(pause, data={**pause.data, "ui": ui})

    async def _callback(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Call one of the app's callbacks, which an abort does not wait for."""
        task = asyncio.create_task(self.call(fn, *args))
        try:
            with self.abort.calling(task.cancel):
                return await task
        except asyncio.CancelledError:
            if (runner := asyncio.current_task()) and runner.cancelling():
                raise
            raise _Aborted from None

    def _failure(self, error: Exception) -> tuple[list[Frame], Change]:
        frames = [*self._close_tools("the run failed"), turns.warning(self.describe(error), now_ms())]
        return frames, partial(turns.end, status="error", error=self._for_staff(error))

    async def _drive(self) -> Event:
        app, conversation, request = self._app, self._grant.conversation, self._grant.turn.request
        meta = request.meta
        if app.context and "mekik" not in meta:
            about = ConversationInfo(conversation.id, conversation.owner.id)
            context = await self._callback(
                app.context, about, TurnInfo(request.text or "", meta.get("client", {}))
            )
            if context:
                # Through the codec now, so that a node which takes over sees the same.
                meta = {**meta, "mekik": codec.copy(context)}
                self.log.change_turn(request=replace(request, meta=meta))
        run = Run(
            conversation.id, meta, app.recursion_limit, self.abort, self._emit, self.log, self.log.run_sync
        )
        if conversation.begun:
            return await app.runtime.proceed(run)
        if request.answers is not None:
            return await app.runtime.resume(request.answers, run)
        if (text := request.text) is None:
            return await app.runtime.start(request.input, run)
        input = await self._callback(app.input, text) if app.input else app.runtime.default_input(text)
        return await app.runtime.start(input, run)

    def _emit(self, event: Event) -> None:
        # The turn's start and end are written with the changes of state that they report.
        if event["type"] != "custom":
            return
        if (text := self._mapper.continuation(event)) and self.log.extend(text):
            return
        try:
            for frame in self._mapper.map(event):
                self.log.add(frame)
                if frame["type"] == "tool_call":
                    self._track(frame["data"])
        except Exception as error:
            self.log.fail(error)

    def _frames(self, end: Event, reply: Any = None) -> list[Frame]:
        return [frame for frame in self._mapper.map(end, reply=reply) if is_persistent(frame)]

    def _track(self, trace: Frame) -> None:
        if trace.get("status") == "running":
            self._running_tools[trace.get("id")] = trace
        else:
            self._running_tools.pop(trace.get("id"), None)

    def _close_tools(self, reason: str) -> list[Frame]:
        return [
            {
                "type": "tool_call",
                "data": {"id": id, "name": trace.get("name"), "status": "error", "error": reason},
            }
            for id, trace in self._running_tools.items()
        ]

    def _reference(self, error: BaseException) -> str:
        if id(error) not in self._references:
            reference = mint_reference()
            self._references[id(error)] = error, reference
            level = logging.INFO if isinstance(error, UserError) else logging.ERROR
            logger.log(level, "Error %s in %s", reference, self.conversation_id, exc_info=error)
        return self._references[id(error)][1]

    def _for_staff(self, error: BaseException) -> str:
        text = f"{type(error).__name__}: {error}"[:2000]
        return "".join(c if c.isprintable() else " " for c in text) + f" (reference {self._reference(error)})"

    def describe(self, error: BaseException) -> str:
        reference = self._reference(error)
        if self._env.debug or isinstance(error, ALWAYS_SHOWN):
            return str(error) or type(error).__name__
        return f"something went wrong (reference {reference})"

    async def user(self) -> Any:
        user_pk = self._grant.conversation.owner.user_pk
        return None if user_pk is None else await self.call(self._env.load_user, user_pk)

    async def task(self) -> TaskRecord | None:
        storage, task_id = self._host.storage, self._grant.turn.task_id
        return await storage.read(partial(storage.tasks.get, task_id)) if task_id else None

    async def call(self, fn: Callable[..., Any], *args: Any) -> Any:
        return await call(self._env, fn, *args)

    def drain(self) -> Coroutine[Any, Any, None]:
        return self.log.drain()

    def form_path(self, form: Any) -> str:
        return self._env.form_path(form)

    def restore_form(self, cleaned: Any) -> Any:
        return self._env.restore_form(cleaned)

    async def turns(self, *, since: int, limit: int) -> list[TurnRecord]:
        storage, current = self._host.storage, self._grant.turn
        numbers = range(max(since, 1, current.number - limit + 1), current.number)
        read = partial(storage.conversations.turn, self.conversation_id)
        return [*await storage.read(lambda: [read(number) for number in numbers]), current]

    def note(self, key: str, value: Any) -> None:
        value = codec.copy(value)
        if threading.get_ident() == self._thread:
            self._note(key, value)
        else:
            self._host.loop.call_soon_threadsafe(self._note, key, value)

    def _note(self, key: str, value: Any) -> None:
        self._notes = {**self._notes, key: value}
        self.log.change_turn(notes=self._notes)
