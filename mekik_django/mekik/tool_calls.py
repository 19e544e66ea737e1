"""Tools that run on the server or in the client (PROTOCOL.md §11), and their traces.

A trace that started ends as `completed` or `error`, unless the node pauses inside it.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from typing import Any, Literal, TypeVar, overload

from mekik_django.catalogs.components import emit_chunk, next_id, require_name, wire_object
from mekik_django.engine.errors import UserError
from mekik_django.engine.tracing import calling_tool
from mekik_django.ilmek.observing import observer
from mekik_django.ilmek.session import Pause
from mekik_django.mekik.context import Context, Tags, describe, drain, matching
from mekik_django.protocol.traces import CUT_OFF, NOT_RUN
from mekik_django.protocol.wire import to_wire

T = TypeVar("T")
Params = Mapping[str, Any]


class ClientToolError(UserError):
    """The client answered a tool call with a failure. The text is the client's own."""


class Trace:
    """The `tool_call` frames of one call. Without an `id` of its own, it takes the task's next one."""

    def __init__(self, ctx: Context, name: str, *, id: str = "") -> None:
        self._ctx = ctx
        self._name = require_name(name, "a tool's name")
        self.id = f"{ctx.task_id}:tool:{id}" if id else next_id(ctx, "tool")
        self._has_returned = False
        self._has_begun = False
        self._if_stopped = CUT_OFF

    @asynccontextmanager
    async def running(self, params: Params | None) -> AsyncIterator[None]:
        """Show the call as running, and as failed if the block raises anything but a pause."""
        shown = None if params is None else wire_object(params, "a tool's params")
        await drain()
        self._emit("running", params=shown)
        try:
            yield
        except asyncio.CancelledError:
            # The call may have returned already, with only its result still waiting to be shown.
            if self._has_returned:
                self._emit("completed")
            else:
                self._emit("error", **self._if_stopped)
            raise
        except Pause:  # In a LangGraph node a pause is also an `Exception`, but it is no failure.
            raise
        except Exception as error:
            self._emit("error", error=describe(error))
            raise

    @contextmanager
    def around_step(self) -> Iterator[None]:
        """Wrap the call's step, to learn whether it began. A call stopped before then is shown as not run."""
        observe = observer.get()

        def note(kind: Literal["node", "step"], name: str) -> AbstractContextManager[object]:
            self._has_begun = True
            return observe(kind, name)

        token = observer.set(note)
        try:
            yield
        except asyncio.CancelledError:
            if not self._has_begun:
                self._if_stopped = NOT_RUN
            raise
        finally:
            observer.reset(token)

    async def complete(self, result: Any = None) -> None:
        self._has_returned = True
        await drain()
        self._emit("completed", result=to_wire(result))

    def _emit(self, status: str, **fields: Any) -> None:
        given = {key: value for key, value in fields.items() if value is not None}
        self._ctx.emit(
            {"$mekik": "tool", "call": {"id": self.id, "name": self._name, "status": status, **given}}
        )


@overload
async def tool(
    ctx: Context,
    name: str,
    params: Params | None,
    fn: Callable[[], Awaitable[T]],
    *,
    at_most_once: bool = False,
    key: str | None = None,
) -> T: ...
@overload
async def tool(
    ctx: Context,
    name: str,
    params: Params | None,
    fn: Callable[[], T],
    *,
    atomic: bool = False,
    at_most_once: bool = False,
    key: str | None = None,
) -> T: ...
async def tool(
    ctx: Context,
    name: str,
    params: Params | None,
    fn: Callable[[], Any],
    *,
    atomic: bool = False,
    at_most_once: bool = False,
    key: str | None = None,
) -> Any:
    """Run `fn()` as a journaled step under `key`, by default `name`, and show `params` and the result.

    A replay returns the recorded result without calling `fn`. What `fn` raises is traced and raised again.
    """
    trace = Trace(ctx, name)
    async with trace.running(params):
        with calling_tool(name), trace.around_step():
            result = await ctx.step(key or name, fn, atomic=atomic, at_most_once=at_most_once)
        await trace.complete(result)
    return result


def client_tools(
    ctx: Context, *, tags: Tags = None, mode: Literal["call", "notify"] | None = None
) -> list[dict[str, Any]]:
    """The tools that the conversation's clients had declared when the turn began."""
    if mode not in (None, "call", "notify"):
        raise ValueError(f"mode must be 'call' or 'notify', not {mode!r}")
    declared = matching(ctx.meta.get("client_tools", ()), tags)
    return [to_wire(entry) for entry in declared if mode in (None, entry.get("mode", "call"))]


async def call_client_tool(
    ctx: Context, name: str, params: Params | None = None, *, key: str | None = None
) -> Any:
    """Have the client run a tool, pause until it answers, and return the result. Raises `ClientToolError`.

    A tool declared as `notify` is only announced: the node goes on, and gets `None`.
    """
    trace = Trace(ctx, name)
    key = key or f"tool:{name}"
    call = (
        {"name": name} if params is None else {"name": name, "params": wire_object(params, "a tool's params")}
    )

    async def is_notification() -> bool:
        return any(entry["name"] == name for entry in client_tools(ctx, mode="notify"))

    async with trace.running(params):
        result = None
        # This is journaled because the tab that declared the tool may be gone when the node runs again. The
        # node would then take the notification for a call, and wait for ever for its answer.
        if await ctx.step(f"{key}:notify", is_notification):
            emit_chunk(ctx, {"type": "event", "name": "client_tool", "payload": call}, trace.id)
        else:
            result = _result(name, await ctx.interrupt({"$mekik": {"tool": call}}, key=key))
        await trace.complete(result)
    return result


def _result(name: str, answer: Any) -> Any:
    if not isinstance(answer, Mapping) or not isinstance(answer.get("ok"), bool):
        return answer
    if answer["ok"]:
        return answer.get("result")
    error = answer.get("error")
    raise ClientToolError(error if isinstance(error, str) and error else f'client tool "{name}" failed')
