"""Showing text, components, events and messages.

Nothing here is journaled: a node that resumes after a pause shows it again. Values are copied during the
call, so a bad one raises there, and a later change to it reaches no client.
"""

from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from mekik_django.catalogs.components import ComponentType, Mount, emit_chunk, require_name, wire_object
from mekik_django.engine.scope import current_turn
from mekik_django.mekik.context import Context, off_loop
from mekik_django.protocol.frames import RESERVED_EVENTS, RESERVED_TYPES
from mekik_django.protocol.wire import to_wire

Data = TypeVar("Data")
Props = Mapping[str, Any]


def text(ctx: Context, content: str) -> None:
    """Add to the text that the run is streaming."""
    _show(ctx, content)


async def stream_text(ctx: Context, deltas: str | Iterable[str] | AsyncIterable[str]) -> str:
    """Show each delta as it arrives, no faster than it can be stored, and return the whole text."""
    scope = current_turn.get()
    parts = []
    # The generator is closed here, or after an abort the connection to a model would stay open until the
    # garbage collector found it.
    async with aclosing(deltas if isinstance(deltas, AsyncGenerator) else _pull(deltas)) as stream:
        async for delta in stream:
            parts.append(_show(ctx, delta))
            if scope is not None:
                await scope.drain()
    return "".join(parts)


def _show(ctx: Context, content: object) -> str:
    shown = content if type(content) is str else to_wire(content)
    if not isinstance(shown, str):
        raise TypeError(f"text must be a string, not {type(content).__name__}")
    if shown:
        ctx.emit_token(shown)
    return shown


async def _pull(deltas: str | Iterable[str] | AsyncIterable[str]) -> AsyncGenerator[object, None]:
    if isinstance(deltas, str):
        yield deltas
    elif isinstance(deltas, list | tuple):
        for delta in deltas:
            yield delta
    elif isinstance(deltas, AsyncIterable):
        async for delta in deltas:
            yield delta
    else:
        end = object()
        iterator = await off_loop(lambda: iter(deltas), pool="tools")
        while (item := await off_loop(lambda: next(iterator, end), pool="tools")) is not end:
            yield item


def ui(ctx: Context, component: str, props: Props | None = None, *, id: str | int | None = None) -> None:
    """Show a component. One with the `id` of an earlier one replaces it."""
    ComponentType[Props](component)(ctx, props, id=id)


def mount(
    ctx: Context, component: str, props: Props | None = None, *, id: str | int | None = None
) -> Mount[Props]:
    """Show a component, and return a handle whose `update(props)` changes it in place."""
    return ComponentType[Props](component).mount(ctx, props, id=id)


def event(ctx: Context, name: str, payload: Any = None, *, id: str | int | None = None) -> None:
    """Send the client a named event, which shows nothing by itself."""
    if require_name(name, "an event's name") in RESERVED_EVENTS:
        raise ValueError(f"the event name {name!r} belongs to the protocol; choose another")
    chunk: dict[str, Any] = {"type": "event", "name": name}
    if payload is not None:
        chunk["payload"] = to_wire(payload)
    emit_chunk(ctx, chunk, id)


@dataclass(frozen=True)
class MessageType(Generic[Data]):
    """A kind of message that clients know by `name`. `Data` is the type of its data, for type checkers."""

    name: str

    def __post_init__(self) -> None:
        if require_name(self.name, "a message's type") in RESERVED_TYPES and self.name != "text":
            raise ValueError(f"the message type {self.name!r} belongs to the protocol; choose another")

    def __call__(self, ctx: Context, data: Data, *, id: str | None = None) -> None:
        """Add the message to the transcript. Of several messages with the same `id`, clients show one."""
        spec = self.spec(data, id=id)
        ctx.emit({"$mekik": "message", "messageType": spec.pop("type"), **spec})

    def spec(self, data: Data, *, id: str | None = None) -> dict[str, Any]:
        """The message as `{type, data, id?}`, for a greeting or `app.post`."""
        spec = {"type": self.name, "data": wire_object(data, f"the data of a {self.name!r} message")}
        return spec if id is None else {**spec, "id": require_name(id, "a message's id")}


def message(ctx: Context, type: str | Props, data: Props | None = None, *, id: str | None = None) -> None:
    """Add a message to the transcript, given as its type and data or as one dict `{type, data, id?}`."""
    if not isinstance(type, Mapping):
        MessageType[Any](type)(ctx, data, id=id)
    elif data is None:
        MessageType[Any](type.get("type", ""))(ctx, type.get("data"), id=type.get("id") if id is None else id)
    else:
        raise TypeError("give a message as its type and data or as one dict, not both")
