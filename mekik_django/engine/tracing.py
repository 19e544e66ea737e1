"""Spans, through OpenTelemetry. Without its API, or until a tracer provider is set, this does nothing.

No span holds what anyone said, a tool's arguments, or an error's text, which may quote either.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from mekik_django.engine.logs import subject
from mekik_django.ilmek.session import Unwind

try:
    from opentelemetry import context, trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
except ImportError:
    IS_INSTALLED = False
else:
    IS_INSTALLED = True

#: A place in a trace, as the headers of W3C Trace Context. In this shape it is stored for other processes.
Place = Mapping[str, str]
Attributes = Mapping[str, Any]

_tool: ContextVar[str] = ContextVar("tool", default="")


def is_on() -> bool:
    return IS_INSTALLED and not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def here() -> Place | None:
    """The place of the current span, if there is one."""
    place: dict[str, str] = {}
    if is_on():
        TraceContextTextMapPropagator().inject(place)
    return place or None


def caused_by(headers: Mapping[str, str]) -> AbstractContextManager[None]:
    """Continue the trace that a request's headers name, unless an instrumentation has begun a span for it.

    The result does not keep the headers, because a socket stays inside it for as long as it is open.
    """
    if not is_on() or here():
        return nullcontext()
    return _attached(TraceContextTextMapPropagator().extract(headers))


@contextmanager
def _attached(trace_context: "context.Context") -> Iterator[None]:
    token = context.attach(trace_context)
    try:
        yield
    finally:
        context.detach(token)


class Span:
    """A span, which begins when it is made. Its parent is the current span, unless one is given."""

    def __init__(
        self,
        name: str,
        attributes: Attributes,
        *,
        parent: "Span | Place | None" = None,
        links: Iterable[Place] = (),
        is_client: bool = False,
    ) -> None:
        self._span: trace.Span | None = None
        if not is_on():
            return
        extract = TraceContextTextMapPropagator().extract
        self._span = trace.get_tracer("mekik_django").start_span(
            name,
            parent._context() if isinstance(parent, Span) else extract(parent) if parent else None,  # noqa: SLF001
            trace.SpanKind.CLIENT if is_client else trace.SpanKind.INTERNAL,
            links=[trace.Link(trace.get_current_span(extract(each)).get_span_context()) for each in links],
            attributes=_given({"gen_ai.conversation.id": subject.get().conversation_id, **attributes}),
        )

    def set(self, attributes: Attributes) -> None:
        if self._span:
            self._span.set_attributes(_given(attributes))

    def fail(self, error: BaseException | None) -> None:
        """Mark the span as failed, unless `error` is only a pause or a cancellation."""
        if self._span and isinstance(error, Exception) and not isinstance(error, Unwind):
            self._span.set_attribute("error.type", type(error).__qualname__)
            self._span.set_status(trace.StatusCode.ERROR)

    def end(self, error: BaseException | None = None) -> None:
        self.fail(error)
        if self._span:
            self._span.end()

    def take_over_context(self) -> None:
        """Be the current span until the current context ends, or another span takes it over."""
        if self._span:
            context.attach(self._context())

    def current(self) -> AbstractContextManager[None]:
        return _attached(self._context()) if self._span else nullcontext()

    @contextmanager
    def around(self) -> Iterator[None]:
        """Be the current span in the block, and end with it."""
        try:
            with self.current():
                yield
        except BaseException as error:
            self.fail(error)
            raise
        finally:
            self.end()

    def _context(self) -> Any:
        return self._span and trace.set_span_in_context(self._span)


def _given(attributes: Attributes) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if value not in (None, "")}


def node_span(name: str, parent: Span | Place | None = None) -> Span:
    return Span(f"node {name}", {"mekik.node": name}, parent=parent)


def tool_span(name: str, parent: Span | None = None, step: str = "") -> Span:
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "mekik.step": step}
    return Span(f"execute_tool {name}", attributes, parent=parent)


@contextmanager
def calling_tool(name: str) -> Iterator[None]:
    """Give the step that runs inside the block a tool's span, and not a plain step's."""
    token = _tool.set(name)
    try:
        yield
    finally:
        _tool.reset(token)


def observe(kind: str, name: str) -> AbstractContextManager[None]:
    """The span around a node or a step. This is the `observer` that ilmek calls."""
    if kind == "node":
        return node_span(name).around()
    if tool := _tool.get():
        # Steps inside this one get plain spans. This affects no other step, since each has its own context.
        _tool.set("")
        return tool_span(tool, step=name).around()
    # In a step's key, what follows a colon is usually an id. It is left out of the span's name, because
    # tracing tools group spans by name.
    return Span(f"step {name.partition(':')[0]}", {"mekik.step": name}).around()
