"""GenUI components: how a node shows one, and the catalog of the server's own (PROTOCOL.md §10)."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, Protocol, TypeVar

from mekik_django.protocol.catalogs import component_entries
from mekik_django.protocol.wire import to_wire

Props = TypeVar("Props")


class Emitter(Protocol):
    """The part of a node's `ctx` that showing something needs."""

    @property
    def task_id(self) -> str: ...

    def emit(self, payload: Any, /) -> None: ...

    def count(self, kind: str, /) -> int: ...


def next_id(ctx: Emitter, kind: str) -> str:
    """The task's next id of this kind. A resumed node repeats its ids, so clients update in place."""
    return f"{ctx.task_id or 'task'}:{kind}:{ctx.count(kind)}"


def emit_chunk(ctx: Emitter, chunk: Mapping[str, Any], id: str | int | None = None) -> None:
    if id is not None and type(id) is not int:
        require_name(id, "a chunk's id")
    ctx.emit({"$mekik": "genui", "chunk": {**chunk} if id is None else {**chunk, "id": id}})


def require_name(value: object, what: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"{what} must be a non-empty string, not {value!r}")
    return value


def wire_object(value: object, what: str) -> dict[str, Any]:
    """A deep copy of `value` as a JSON object."""
    data = to_wire(value)
    if not isinstance(data, dict):
        raise TypeError(f"{what} must be a dict, not {type(value).__name__}")
    return data


@dataclass(frozen=True)
class ComponentType(Generic[Props]):
    """A component that clients know by `name`. `Props` is the type of its props, for type checkers."""

    name: str

    def __post_init__(self) -> None:
        require_name(self.name, "a component's name")

    def __call__(self, ctx: Emitter, props: Props | None = None, *, id: str | int | None = None) -> None:
        """Show the component. One with the `id` of an earlier one replaces it."""
        emit_chunk(ctx, {"type": "ui", **self.ref(props)}, id)

    def mount(
        self, ctx: Emitter, props: Props | None = None, *, id: str | int | None = None
    ) -> "Mount[Props]":
        """Show the component, and return a handle that updates it in place."""
        mounted = Mount(ctx, self, next_id(ctx, "ui") if id is None else id)
        self(ctx, props, id=mounted.id)
        return mounted

    def ref(self, props: Props | None = None) -> dict[str, Any]:
        """The component as the `ui` of a pause."""
        if props is None:
            return {"component": self.name}
        return {"component": self.name, "props": wire_object(props, f"the props of {self.name!r}")}


@dataclass(frozen=True)
class Mount(Generic[Props]):
    """A component on the screen."""

    _ctx: Emitter
    _component: ComponentType[Props]
    id: str | int

    def update(self, props: Props) -> None:
        """Replace all of its props."""
        self._component(self._ctx, props, id=self.id)


@dataclass(frozen=True)
class Component(ComponentType[Mapping[str, Any]]):
    """A component whose markup the server sends. `template_name` and `css_name` name template files."""

    template: str | None = None
    _: KW_ONLY
    template_name: str | None = None
    css: str | None = None
    css_name: str | None = None
    #: Default values, which the props of each use are laid over.
    props: Mapping[str, Any] | None = None
    version: str | None = None
    tag: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("template", "template_name", "css", "css_name", "version", "tag"):
            if not isinstance(value := getattr(self, key), str | None):
                raise ValueError(f"component {self.name!r}: {key} must be a string, not {value!r}")
        if (self.template is None) == (self.template_name is None):
            raise ValueError(f"component {self.name!r} needs exactly one of template and template_name")
        if self.css is not None and self.css_name is not None:
            raise ValueError(f"component {self.name!r} takes css or css_name, not both")
        if self.props is not None:
            try:
                object.__setattr__(self, "props", wire_object(self.props, "props"))
            except (TypeError, ValueError) as error:
                raise ValueError(f"component {self.name!r}: {error}") from error


def component_catalog(
    components: Iterable[Component | Mapping[str, Any]], read: Callable[[str], str]
) -> list[dict[str, Any]]:
    """The entries of the `genui_components` frame, by name. `read(name)` gives a template file's raw text.

    Raises `ValueError` for a bad definition, a file that cannot be read, or a name used twice.
    """
    return component_entries([_entry(_as_component(each), read) for each in components])


def _as_component(value: object) -> Component:
    if isinstance(value, Component):
        return value
    if not isinstance(value, Mapping):
        raise ValueError(f"components must be a list of mekik.Component or of dicts, but holds {value!r}")
    try:
        return Component(**value)
    except TypeError as error:
        raise ValueError(f"component {value.get('name')!r}: {error}") from error


def _entry(component: Component, read: Callable[[str], str]) -> dict[str, Any]:
    def text(inline: str | None, file: str | None) -> str | None:
        if file is None:
            return inline
        try:
            # A byte order mark would become part of the first CSS selector.
            return read(file).removeprefix("\ufeff")
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise ValueError(f"component {component.name!r}: cannot read {file!r} ({cause})") from error

    return {
        "name": component.name,
        "template": text(component.template, component.template_name),
        "css": text(component.css, component.css_name),
        "props": component.props,
        "version": component.version,
        "tag": component.tag,
    }
