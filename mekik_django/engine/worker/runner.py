"""Runs one turn under its lease: the runtime's events become frames, and its end becomes the last write."""

import asyncio
import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any

from mekik_django.engine import tracing
from mekik_django.engine.app import App, about_the_turn
from mekik_django.engine.errors import BudgetSpent, LeaseLost, Misfit, UserError
from mekik_django.engine.logs import Subject, subject
from mekik_django.engine.rules import inputs, pauses, turns
from mekik_django.engine.rules.draft import Change, Draft, Grant
from mekik_django.engine.rules.questions import Pause
from mekik_django.engine.rules.records import TurnRequest, Usage
from mekik_django.engine.runtime import Aborted, Failed, Finished, Outcome, Paused, Run, Runtime
from mekik_django.engine.scope import current_turn
from mekik_django.engine.worker.failures import Errors, RunningTools, earlier_traces
from mekik_django.engine.worker.turn_reader import TurnReader
from mekik_django.engine.worker.turn_span import NOTE, turn_span
from mekik_django.engine.writing.checkpointer import TurnCheckpointer
from mekik_django.ilmek import codec
from mekik_django.ilmek.events import Event
from mekik_django.ilmek.observing import observer
from mekik_django.protocol.frames import Frame
from mekik_django.protocol.ids import mint, now_ms
from mekik_django.protocol.mapper import Mapper
from mekik_django.protocol.wire import to_wire

logger = logging.getLogger("mekik_django")

#: The frames and the change that make up a turn's last write.
Ending = tuple[list[Frame], Change]


class _AbortedInCallback(Exception):
    """The turn was aborted while one of the app's callbacks ran, and so outside its runtime."""


class Runner(TurnReader):
    """It is also the `TurnScope` through which the turn's nodes reach the engine."""

    def __init__(self, app: App, grant: Grant, checkpointer: TurnCheckpointer, *, may_pass: bool) -> None:
        """`may_pass` lets it leave the turn to another process, if the stored run does not fit its graph."""
        super().__init__(app, grant.conversation, grant.turn)
        self.checkpointer = checkpointer
        self.abort = checkpointer.abort
        #: The number of the turn, once it has been left to another process.
        self.passed: int | None = None
        self.attempt = grant.conversation.attempts
        self._may_pass = may_pass
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._mapper = Mapper()
        self._notes = dict(grant.turn.notes)
        self._tools = RunningTools()
        self._errors = Errors(self.conversation_id)

    async def run(self) -> None:
        subject.set(Subject(self._app.name, self.conversation_id, self._turn.number))
        span = await turn_span(self._conversation, self._turn, self._app.storage)
        with span.around():
            if place := tracing.here():
                observer.set(tracing.observe)
                self._note(NOTE, place)
            try:
                try:
                    await self.checkpointer.finish(*await self._run_in_time(span))
                except LeaseLost:
                    raise
                except Exception as error:
                    span.fail(error)
                    await self.checkpointer.finish(*self._failure(error))
            except LeaseLost as error:
                span.fail(error)
                logger.warning("Stopped a turn of %s: %s", self.conversation_id, error)

    def close(self) -> None:
        """Drop the large values. A timer that the turn set, even if cancelled, keeps this runner alive."""
        self.checkpointer.close()
        self._errors.forget()
        self._tools = RunningTools()
        self._notes = {}
        self._turn = replace(self._turn, request=TurnRequest({}), notes={})

    async def hand_over(self, task: asyncio.Task[None]) -> None:
        """Stop the run where it is, keep what it emitted, and let another worker continue."""
        task.cancel()
        await asyncio.wait([task])
        await self.checkpointer.settle()
        await self._app.storage.commit(self.conversation_id, self._release)

    def _release(self, draft: Draft) -> None:
        if draft.conversation.holder == self.checkpointer.holder:
            turns.hand_over(draft)

    async def _run_in_time(self, span: tracing.Span) -> Ending:
        seconds = self._env.settings.max_turn_seconds
        try:
            async with asyncio.timeout(seconds) as limit:
                # Not earlier, or the timeout's timer would keep this runner alive long after the turn.
                current_turn.set(self)
                outcome = await self._drive()
                span.set({"mekik.outcome": type(outcome).__name__.lower()})
                span.fail(outcome.errors[0][1] if isinstance(outcome, Failed) and outcome.errors else None)
                return await self._ending(outcome)
        except _AbortedInCallback:
            return await self._ending(Aborted())
        except TimeoutError:
            if limit.expired():
                raise UserError(f"the turn was stopped after {seconds:g} seconds") from None
            raise

    async def _ending(self, outcome: Outcome) -> Ending:
        if self.checkpointer.failure:
            raise self.checkpointer.failure
        match outcome:
            case Paused(questions):
                opened = [await self._pause(id, payload) for id, payload in questions.items()]
                return [], partial(pauses.open_all, pauses=opened)
            case Aborted():
                read = partial(earlier_traces, self._app.storage.history, self._conversation)
                earlier = await self._read(read) if self._tools.kept_back else None
                return self._tools.close("aborted", earlier), partial(turns.end, status="aborted")
            case Failed([(_, Misfit() as misfit)]) if self._may_pass:
                logger.warning("Leaving a turn of %s to another process: %s", self.conversation_id, misfit)
                self.passed = self._turn.number
                return [], turns.hand_over
            case Failed([(_, BudgetSpent() as spent), *_] as errors) if all(
                isinstance(e, BudgetSpent) for _, e in errors
            ):
                return self._failure(spent)
            case Failed(errors):
                message = self._mapper.failed([(node, self.describe(error)) for node, error in errors])
                text = "; ".join(f"{node}: {self._errors.for_staff(error)}" for node, error in errors)
                frames = [*self._tools.close("the run failed"), message]
                return frames, partial(turns.end, status="error", error=text)
            case Finished(state, reply):
                if self._app.options.reply:
                    reply = await self._callback(self._app.options.reply, state)
                return self._mapper.finished(to_wire(reply)), partial(turns.end, status="finished")

    async def _pause(self, source_id: str, payload: Any) -> Pause:
        pause = Pause.from_runtime(self.conversation_id, source_id, payload)
        may_block = pause.rules.form or pause.rules.permission
        return await self._env.run_sync(partial(self._env.prepare, pause)) if may_block else pause

    async def _callback(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Call one of the app's callbacks, which an abort does not wait for."""
        task = asyncio.create_task(self.call(fn, *args))
        try:
            with self.abort.calling(task.cancel):
                return await task
        except asyncio.CancelledError:
            if (runner := asyncio.current_task()) and runner.cancelling():
                raise
            raise _AbortedInCallback from None

    def _failure(self, error: Exception) -> Ending:
        frames = [*self._tools.close("the run failed"), turns.warning(self.describe(error), now_ms())]
        return frames, partial(turns.end, status="error", error=self._errors.for_staff(error))

    async def _drive(self) -> Outcome:
        runtime, options, request = self._app.runtime, self._app.options, self._turn.request
        assert runtime, "a worker claims no turn of an app whose graph it lacks"
        if self._turn.door == inputs.TIMER:
            # `app.send` checked this when it set the timer, which may be long ago.
            owner = self._conversation.owner
            await self._patiently(partial(self.call, self._env.require_active, owner, pool="engine"))
        if request.answers is None and not self._conversation.begun:
            # The door has checked this, but a message may have been queued, or a timer set, long ago.
            await self.require_budget()
        meta, limit = await self._meta_with_context(runtime), options.recursion_limit
        run = Run(
            self.conversation_id,
            meta,
            limit,
            self.abort,
            self._emit,
            self.checkpointer,
            self._turn,
            has_budget=options.budget is not None,
            has_reply=options.reply is not None,
            app_name=self._app.name,
            owner=self._conversation.owner,
        )
        if self._conversation.begun:
            return await runtime.proceed(run)
        if request.answers is not None:
            return await runtime.resume(request.answers, run)
        if (text := request.text) is None:
            return await runtime.start(request.input, run)
        input = await self._callback(options.input, text) if options.input else runtime.default_input(text)
        return await runtime.start(input, run)

    async def _meta_with_context(self, runtime: Runtime) -> Mapping[str, Any]:
        """The request's `meta`, with the app's context under the key `mekik`."""
        get_context, request = self._app.options.context, self._turn.request
        if get_context and "mekik" not in request.meta:
            context = await self._callback(get_context, *about_the_turn(self._conversation, request))
            if not runtime.stores_context:
                return {**request.meta, "mekik": context}
            if context:
                # Use the stored copy, so that a worker which takes the turn over sees the same values.
                request = replace(request, meta={**request.meta, "mekik": codec.copy(context)})
                self.checkpointer.change_turn(request=request)
        return request.meta

    def _emit(self, event: Event) -> None:
        # The frames for a run's start, pauses and end come from `rules/`, with the change of state.
        if event["type"] != "custom":
            return
        if (text := self._mapper.continuation(event)) and self.checkpointer.extend(text):
            return
        try:
            for frame in self._mapper.map(event):
                if frame["type"] != "tool_call":
                    self.checkpointer.add(frame)
                elif trace := self._tools.track(frame["data"], is_aborted=self.abort.is_set):
                    self.checkpointer.add({**frame, "data": trace})
        except Exception as error:
            self.checkpointer.fail(error)

    def describe(self, error: BaseException) -> str:
        return self._errors.for_customer(error, debug=self._env.debug)

    async def drain(self) -> None:
        await self.checkpointer.drain()

    def hand_off(self, reason: str) -> None:
        self.checkpointer.hand_off(reason)

    def _record_use(self, pause: Pause, *, counts: bool) -> None:
        self.checkpointer.record_use(pause)
        if pause.use != "used":
            result = "took the answer anyway (see STRICT_ANSWERS)" if counts else "asks again"
            logger.warning(
                "The question %r of %s has changed since it was answered, and its node %s",
                *(pause.id, self.conversation_id, result),
            )

    async def require_budget(self) -> None:
        if self._app.options.budget is not None:
            await self.checkpointer.flush()  # The turn's own calls so far count too.
            await super().require_budget()

    def record_usage(self, usage: Usage) -> None:
        if usage.input_tokens or usage.output_tokens:
            reported = asdict(usage)
            if not reported.pop("is_estimate"):
                self.note(f"usage:{mint('call')}", reported)
            self._on_loop(self.checkpointer.record_usage, usage)
        elif self._app.options.budget is not None:
            _warn_of_no_usage(self._app.name, usage.model)

    def note(self, key: str, value: Any) -> None:
        self._on_loop(self._note, key, codec.copy(value))

    def _on_loop(self, fn: Callable[..., None], *args: Any) -> None:
        if threading.get_ident() == self._thread:
            fn(*args)
        else:
            self._loop.call_soon_threadsafe(fn, *args)

    def _note(self, key: str, value: Any) -> None:
        self._notes = {**self._notes, key: value}
        self.checkpointer.change_turn(notes=self._notes)


@cache
def _warn_of_no_usage(app: str, model: str) -> None:
    logger.warning(
        "The app %r has a budget, but the model %r reports no token usage, so its calls do not count. "
        "A model that streams may need an option such as stream_usage=True.",
        *(app, model),
    )
