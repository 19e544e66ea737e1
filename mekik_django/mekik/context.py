"""What the helpers need from a node's `ctx` and from the running turn, and what they do without a turn."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Protocol, TypeVar, cast

from mekik_django.catalogs.components import Emitter
from mekik_django.engine.ports import PoolName
from mekik_django.engine.scope import current_turn
from mekik_django.ilmek import events
from mekik_django.ilmek.context import find_context

T = TypeVar("T")
Tags = str | Iterable[str] | None


class Context(Emitter, Protocol):
    """A node's `ctx`, in any runtime."""

    @property
    def meta(self) -> Mapping[str, Any]: ...

    def emit_token(self, text: str, /) -> None: ...

    def step(
        self,
        key: str,
        fn: Callable[[], Any],
        /,
        *,
        atomic: bool = False,
        at_most_once: bool = False,
        cancellable: bool = False,
    ) -> Awaitable[Any]: ...

    def interrupt(self, payload: Any, /, *, key: str = "interrupt") -> Awaitable[Any]: ...

    def wait(self, helper: Awaitable[T], /) -> T: ...


def get_context() -> Context:
    """The `ctx` of the running node or tool, in sync or async code. Raises `RuntimeError` outside a run."""
    find = find_context.get()
    if (ctx := find and find()) is None:
        raise RuntimeError("mekik.get_context() works only in a node or a tool, during a turn")
    return cast(Context, ctx)


async def user(ctx: Context) -> Any:
    """The Django user who owns the conversation, or `None`."""
    scope = current_turn.get()
    return None if scope is None else await scope.user()


async def off_loop(fn: Callable[..., T], *args: Any, pool: PoolName = "callbacks") -> T:
    """Call a function that may block or query."""
    scope = current_turn.get()
    if scope is None:
        return await asyncio.to_thread(fn, *args)
    return cast(T, await scope.call(fn, *args, pool=pool))


async def drain() -> None:
    """Wait until the storage has caught up, if many of the turn's frames are still to be stored."""
    if scope := current_turn.get():
        await scope.drain()


def describe(error: BaseException) -> str:
    """The error's text for a trace. Outside a turn there is no client to hide it from."""
    scope = current_turn.get()
    return events.describe(error) if scope is None else scope.describe(error)


def matching(entries: Iterable[dict[str, Any]], tags: Tags) -> list[dict[str, Any]]:
    """The entries that have one of `tags`, or no tag at all."""
    if tags is None:
        return list(entries)
    wanted = {tags} if isinstance(tags, str) else set(tags)
    return [entry for entry in entries if not entry.get("tags") or not wanted.isdisjoint(entry["tags"])]
