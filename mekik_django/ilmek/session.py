"""What the parts of one run share: its event stream, its threads, and whether it is stopping."""

import asyncio
import concurrent.futures
import inspect
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from threading import get_ident
from typing import Any, TypeVar

from .checkpoint import Checkpointer
from .events import Event
from .memory import InMemoryCheckpointer
from .orders import Abort
from .parts import Shape, is_async

T = TypeVar("T")
RunSync = Callable[[Callable[[], Any]], Awaitable[Any]]


class Unwind(BaseException):
    """Ends a task from the inside. It is no `Exception`, so that a node's `except Exception` lets it pass."""


class Pause(Unwind):
    """An interrupt has no answer yet."""


class StorageFailed(Unwind):
    """The checkpointer raised. The error itself is `Session.failure`."""


def new_id() -> str:
    return os.urandom(12).hex()


def call_plain(fn: Callable[..., T], *args: Any) -> T:
    try:
        return fn(*args)
    except StopIteration as error:
        # A future cannot hold this exception, and its awaiter would hang.
        raise RuntimeError("the function raised StopIteration") from error


class Session:
    def __init__(
        self,
        shape: Shape,
        *,
        thread_id: str,
        checkpointer: Checkpointer | None,
        on_event: Callable[[Event], object],
        meta: Mapping[str, Any] | None,
        recursion_limit: int,
        abort: Abort | None,
        run_sync: RunSync | None,
    ) -> None:
        self.shape = shape
        self.run_id = new_id()
        self.thread_id = thread_id
        self.can_pause = checkpointer is not None
        self.store: Checkpointer = InMemoryCheckpointer() if checkpointer is None else checkpointer
        self.meta: Mapping[str, Any] = {} if meta is None else meta
        self.remaining_steps = recursion_limit
        self.abort = abort or Abort()
        self.loop = asyncio.get_running_loop()
        #: The first error of the checkpointer inside a task.
        self.failure: Exception | None = None
        self.ended = False
        #: What an abort cancels: nodes and cancellable steps.
        self.cancellable: set[asyncio.Task[Any]] = set()
        #: What an abort lets finish: all other steps.
        self.protected: set[asyncio.Task[Any]] = set()
        self._run_sync: RunSync = run_sync or asyncio.to_thread
        self._on_event = on_event
        self._loop_thread = get_ident()
        self._seq = 0
        self._halted = False
        self.abort._listeners.append(self._on_abort)

    @property
    def stopping(self) -> bool:
        return self.abort.is_set or self.failure is not None or self.ended

    def send(self, kind: str, **fields: Any) -> Event:
        self._seq += 1
        event = {
            "type": kind,
            "runId": self.run_id,
            "threadId": self.thread_id,
            "seq": self._seq,
            "ns": [],
            **fields,
        }
        if not self.ended:
            self.ended = kind == "run_end"
            self._on_event(event)
        return event

    def emit(self, payload: Any) -> None:
        if self.ended:
            return
        if get_ident() == self._loop_thread:
            self.send("custom", payload=payload)
        else:
            with suppress(RuntimeError):  # The loop closed meanwhile, so the run is over.
                self.loop.call_soon_threadsafe(self.emit, payload)

    async def call(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Call the user's function: on the loop if it is async, and otherwise on a thread."""
        if is_async(fn):
            return await fn(*args)
        result = await self._run_sync(lambda: call_plain(fn, *args))
        return await result if inspect.isawaitable(result) else result

    def wait(self, work: Awaitable[T]) -> T:
        """Await something on the run's loop, from another thread and with that thread's context variables."""
        if get_ident() == self._loop_thread:
            if inspect.iscoroutine(work):
                work.close()
            raise RuntimeError("ctx.wait() is for sync code: use `await` here")

        async def awaited() -> T:
            return await work

        try:
            return asyncio.run_coroutine_threadsafe(awaited(), self.loop).result()
        except concurrent.futures.CancelledError:
            # The `CancelledError` of `concurrent.futures` is an `Exception`. A node might catch it, and go on
            # after an abort.
            raise asyncio.CancelledError from None

    async def stored(self, operation: Awaitable[T]) -> T:
        """Await a method of the checkpointer from inside a task."""
        try:
            return await operation
        except Exception as error:
            raise self.fail(error) from error

    def fail(self, error: Exception) -> StorageFailed:
        if self.failure is None:
            self.failure = error
            self.loop.call_soon(self._halt)
        return StorageFailed()

    def close(self) -> None:
        """Drop later events, and cancel whatever still runs, protected or not."""
        self.ended = True
        self.abort._listeners.remove(self._on_abort)
        for task in (*self.cancellable, *self.protected):
            task.cancel()

    def _on_abort(self) -> None:
        self.loop.call_soon_threadsafe(self._halt)

    def _halt(self) -> None:
        if not self._halted:
            self._halted = True
            for task in tuple(self.cancellable):
                task.cancel()
