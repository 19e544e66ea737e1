"""A checked graph, and the ways to run it."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack

from .channel import Channel
from .checkpoint import Checkpointer
from .errors import OrderRefused
from .events import VIEWS, Event, View
from .orders import Abort, Order, Proceed, Resume, Start
from .parts import Shape
from .run import Run
from .session import RunSync, Session, new_id

_NO_ANSWER: Any = object()


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `drive` that the other methods pass on."""

    meta: Mapping[str, Any] | None
    recursion_limit: int
    abort: Abort | None
    run_sync: RunSync | None
    checkpoint_id: str | None


@dataclass(frozen=True, slots=True)
class Result:
    """How a run ended, if it did not fail.

    `state` is set if it is "done", `pending` if it was "interrupted", and `reason` if it was "aborted".
    """

    status: Literal["done", "interrupted", "aborted"]
    thread_id: str
    state: dict[str, Any]
    pending: list[dict[str, Any]]
    reason: str | None


class CompiledGraph:
    """What `Graph.compile` returns. It holds no state, and runs any number of threads at once.

    It does not lock a thread: the caller sees to it that each has one run at a time.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self.name: str = shape.name
        self.channels: Mapping[str, Channel] = shape.channels

    def __repr__(self) -> str:
        return f"<CompiledGraph {self.name!r}>"

    async def drive(
        self,
        order: Order,
        *,
        thread_id: str,
        checkpointer: Checkpointer | None,
        on_event: Callable[[Event], object],
        meta: Mapping[str, Any] | None = None,
        recursion_limit: int = 25,
        abort: Abort | None = None,
        run_sync: RunSync | None = None,
        checkpoint_id: str | None = None,
    ) -> Event:
        """Carry out `order`, pass each event to `on_event` on the loop's thread, and return `run_end`.

        Every failure, a refused order included, is a `run_end` with the status `error`. Cancelling the caller
        cancels all nodes and steps at once, with no `run_end`. `run_sync` runs plain functions off the loop
        and must carry context variables over. An older `checkpoint_id` forks the thread from there.
        """
        session = Session(
            self._shape,
            thread_id=thread_id,
            checkpointer=checkpointer,
            on_event=on_event,
            meta=meta,
            recursion_limit=recursion_limit,
            abort=abort,
            run_sync=run_sync,
        )
        return await Run(session).drive(order, checkpoint_id)

    async def run(
        self,
        input: Mapping[str, Any] | None = None,
        *,
        thread_id: str | None = None,
        checkpointer: Checkpointer | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Run new input, by default on a new thread. If the run fails, raise its first error."""
        return await self._finish(Start(input), thread_id, checkpointer, options)

    async def resume(
        self,
        answer: Any = _NO_ANSWER,
        *,
        answers: Mapping[str, Any] | None = None,
        thread_id: str,
        checkpointer: Checkpointer,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Go on with `answer` to the only open interrupt, or with `answers` to all of them by id."""
        if (answer is _NO_ANSWER) == (answers is None):
            raise TypeError("resume() takes either one answer, or answers= by interrupt id")
        if answers is None:
            checkpoint = await checkpointer.get(thread_id, options.get("checkpoint_id"))
            ids = [each["id"] for each in checkpoint.pending] if checkpoint else []
            if len(ids) > 1:
                raise OrderRefused(f"{len(ids)} interrupts are open, so pass answers= with the ids {ids!r}")
            answers = dict.fromkeys(ids, answer)
        return await self._finish(Resume(answers), thread_id, checkpointer, options)

    async def proceed(
        self, *, thread_id: str, checkpointer: Checkpointer, **options: Unpack[RunOptions]
    ) -> Result:
        """Continue a run that was cut off, failed or was aborted. No recorded step runs again."""
        return await self._finish(Proceed(), thread_id, checkpointer, options)

    async def stream(
        self,
        input: Mapping[str, Any] | Order | None = None,
        *,
        view: View = "debug",
        thread_id: str | None = None,
        checkpointer: Checkpointer | None = None,
        **options: Unpack[RunOptions],
    ) -> AsyncGenerator[Any, None]:
        """Run new input or an order, and yield one view of its events. The run does not wait for the reader.

        If the run fails, its first error is raised at the end. Closing the generator early aborts the run.
        """
        if view not in VIEWS:
            raise ValueError(f"there is no view {view!r}: choose from {', '.join(VIEWS)}")
        order = input if isinstance(input, Order) else Start(input)
        abort = options["abort"] = options.get("abort") or Abort()
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        run = asyncio.create_task(self._finish(order, thread_id, checkpointer, options, events.put_nowait))
        run.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while (event := await events.get()) is not None:
                for item in VIEWS[view](event):
                    yield item
        finally:
            if not run.done():
                abort.set("the stream was closed")
            await asyncio.gather(run, return_exceptions=True)
        run.result()

    async def _finish(
        self,
        order: Order,
        thread_id: str | None,
        checkpointer: Checkpointer | None,
        options: RunOptions,
        on_event: Callable[[Event], object] = lambda event: None,
    ) -> Result:
        thread_id = new_id() if thread_id is None else thread_id
        end = await self.drive(
            order, thread_id=thread_id, checkpointer=checkpointer, on_event=on_event, **options
        )
        if end["status"] == "error":
            raise end["exceptions"][0]
        return Result(
            end["status"], thread_id, end.get("state", {}), end.get("pending", []), end.get("reason")
        )
