"""The builder, and the checks that `compile` makes."""

from collections.abc import Callable, Iterable
from types import MappingProxyType
from typing import Annotated, Any, NotRequired, Required, Self, TypeVar, get_args, get_origin, get_type_hints

from . import codec
from .channel import Channel, append, last_write, merge, reduce
from .compiled import CompiledGraph
from .context import Context
from .errors import InvalidGraph, Unstorable
from .parts import END, START, Edge, Node, Retry, Router, Shape

T = TypeVar("T")
StateFn = Callable[[Any, Context], Any]


class Graph:
    """Collects channels, nodes and edges in any order. Every method but `compile` returns the builder.

    `state` is a `TypedDict` whose fields become channels, with a reducer or a channel in `Annotated`.
    """

    def __init__(self, name: str, state: type | None = None) -> None:
        self.name = name
        self._channels: list[tuple[str, Channel]] = []
        self._nodes: list[tuple[str, Node]] = []
        self._links: list[Edge | Router] = []
        if state is not None:
            for field, hint in get_type_hints(state, include_extras=True).items():
                self.channel(field, _channel_for(hint))

    def channel(self, name: str, channel: Channel | None = None) -> Self:
        """Declare a state channel, by default `channel.last_write(None)`."""
        self._channels.append((name, last_write() if channel is None else channel))
        return self

    def node(
        self, name: str, fn: StateFn, *, retry: Retry | None = None, was: str | Iterable[str] = ()
    ) -> Self:
        """Declare a node. `fn(state, ctx)` returns an update, `None` or a `Command`.

        `was` is the name or names that it had before, so that runs which stopped in it can continue.
        """
        self._nodes.append((name, Node(fn, retry, was=(was,) if isinstance(was, str) else tuple(was))))
        return self

    def edge(self, origin: str, target: str, *, when: StateFn | None = None) -> Self:
        """Plan `target` after `origin`, if `when(state, ctx)` holds for the reduced state."""
        self._links.append(Edge(origin, target, when))
        return self

    def router(self, origin: str, fn: StateFn) -> Self:
        """After `origin`, plan what `fn(state, ctx)` returns: a name, `END`, a `Send`, or a list of these."""
        self._links.append(Router(origin, fn))
        return self

    def compile(self, *, strict: bool = True) -> CompiledGraph:
        """Check the graph, or raise `InvalidGraph`. With `strict=False` a node may skip a recorded step."""
        if not isinstance(self.name, str) or not self.name:
            raise InvalidGraph(f"a graph's name is a non-empty string, not {self.name!r}")
        channels, nodes = _by_name("channel", self._channels), _by_name("node", self._nodes)
        for name, node in nodes.items():
            if "#" in name:
                raise InvalidGraph(f"the node name {name!r} holds '#', which is kept for numbering sends")
            _check_callable(node.fn, f"the node {name!r}")
            if not isinstance(node.retry, Retry | None):
                raise InvalidGraph(f"the node {name!r} needs retry=Retry(...), not {node.retry!r}")
        exits: dict[str, list[Edge | Router]] = {}
        for link in self._links:
            _check_link(link, nodes)
            exits.setdefault(link.origin, []).append(link)
        if START not in exits:
            raise InvalidGraph(f"the graph {self.name!r} has no entry: add .edge(START, <node>)")
        shape = Shape(
            name=self.name,
            channels=MappingProxyType(channels),
            nodes=nodes,
            links=tuple(self._links),
            exits=exits,
            rank={name: rank for rank, name in enumerate(nodes)},
            defaults=_defaults(channels),
            strict=strict,
            renamed=_renamed(nodes),
        )
        return CompiledGraph(shape)


def _by_name(kind: str, declared: list[tuple[str, T]]) -> dict[str, T]:
    found: dict[str, T] = {}
    for name, item in declared:
        if not isinstance(name, str) or not name:
            raise InvalidGraph(f"a {kind}'s name is a non-empty string, not {name!r}")
        if name in (START, END):
            raise InvalidGraph(f"the name {name!r} is reserved: give the {kind} another")
        if name in found:
            raise InvalidGraph(f"the {kind} {name!r} is declared twice")
        found[name] = item
    return found


def _renamed(nodes: dict[str, Node]) -> dict[str, str]:
    renamed = _by_name("former node", [(old, name) for name, node in nodes.items() for old in node.was])
    for old in renamed.keys() & nodes.keys():
        raise InvalidGraph(f"the node {renamed[old]!r} has was={old!r}, but the graph still has that node")
    return renamed


def _check_callable(fn: object, what: str) -> None:
    if not callable(fn):
        raise InvalidGraph(f"{what} must be a function of (state, ctx), not {fn!r}")


def _check_link(link: Edge | Router, nodes: dict[str, Node]) -> None:
    if link.origin not in (START, *nodes):
        raise InvalidGraph(
            f"an edge or a router starts at {link.origin!r}, which is neither a node nor START"
        )
    if isinstance(link, Router):
        _check_callable(link.fn, f"the router of {link.origin!r}")
    elif link.target not in (END, *nodes):
        raise InvalidGraph(f"an edge leads to {link.target!r}, which is neither a node nor END")
    elif link.when is not None:
        _check_callable(link.when, f"the guard from {link.origin!r} to {link.target!r}")


def _defaults(channels: dict[str, Channel]) -> str:
    for name, channel in channels.items():
        if not isinstance(channel, Channel):
            raise InvalidGraph(f"the channel {name!r} must be like channel.last_write(...), not {channel!r}")
        try:
            codec.dumps(channel.default)
        except Unstorable as error:
            raise InvalidGraph(f"the default of the channel {name!r}: {error}") from error
    return codec.dumps({name: channel.default for name, channel in channels.items()})


def _channel_for(hint: Any) -> Channel:
    notes: list[Any] = []
    while get_origin(hint) in (Annotated, Required, NotRequired):
        hint, *more = get_args(hint)
        notes += more
    for note in notes:
        if isinstance(note, Channel):
            return note
        if note in (append, merge, last_write):
            made: Channel = note()
            return made
        if callable(note):
            # The reducer needs something to fold the first write into: the type's empty value.
            kind = get_origin(hint) or hint
            return reduce(note, kind() if kind in (list, dict, str, int, float, bool) else None)
    return last_write()
