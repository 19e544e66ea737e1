"""Graphs as data. A document names node types and compares channels, and can never carry code."""

import operator
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from . import channel
from .compiled import CompiledGraph
from .errors import InvalidGraph
from .graph import Graph, StateFn
from .parts import Edge, Node

_CHANNELS: dict[str, Callable[[], channel.Channel]] = {
    "last_write": channel.last_write,
    "append": channel.append,
    "merge": channel.merge,
}


def _same(value: Any, operand: Any) -> bool:
    # As in JSON, true is not 1.
    return isinstance(value, bool) == isinstance(operand, bool) and bool(value == operand)


_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": _same,
    "neq": lambda value, operand: not _same(value, operand),
    "in": lambda value, operand: any(_same(value, each) for each in operand),
    "gt": lambda value, operand: value is not None and operator.gt(value, operand),
    "lt": lambda value, operand: value is not None and operator.lt(value, operand),
    "truthy": lambda value, operand: bool(value) == operand,
}


@dataclass(frozen=True, slots=True)
class _Condition:
    channel: str
    test: str
    operand: Any

    async def __call__(self, state: Mapping[str, Any], ctx: object) -> bool:
        return _TESTS[self.test](state[self.channel], self.operand)


def from_document(document: Mapping[str, Any], registry: Mapping[str, Callable[[Any], StateFn]]) -> Graph:
    """Return the builder for `document`, or raise `InvalidGraph`. `registry[type](config)` makes a node."""
    document = deepcopy(
        _fields(document, "the document", {"name": str, "channels": Mapping, "nodes": list, "edges": list})
    )
    graph = Graph(document["name"])
    for name, declared in document["channels"].items():
        reducer = _fields(declared, f"the channel {name!r}", {"reducer": str})["reducer"]
        graph.channel(name, _pick(_CHANNELS, reducer, "reducer")())
    for node in document["nodes"]:
        _fields(node, "a node", {"id": str, "type": str}, optional="config")
        fn = _pick(registry, node["type"], "node type")(deepcopy(node.get("config", {})))
        graph._nodes.append((node["id"], Node(fn, source=node)))
    for edge in document["edges"]:
        _fields(edge, "an edge", {"from": str, "to": str}, optional="when")
        when = _condition(edge["when"], document["channels"]) if "when" in edge else None
        graph.edge(edge["from"], edge["to"], when=when)
    return graph


def to_document(graph: Graph | CompiledGraph) -> dict[str, Any]:
    """Return the document of `graph`, or raise `InvalidGraph` naming the part that is code."""
    shape = (graph.compile() if isinstance(graph, Graph) else graph)._shape
    document: dict[str, Any] = {"name": shape.name, "channels": {}, "nodes": [], "edges": []}
    for name, declared in shape.channels.items():
        if declared.kind not in _CHANNELS or declared.default != _CHANNELS[declared.kind]().default:
            raise InvalidGraph(
                f"a document cannot hold the custom reducer or default of the channel {name!r}"
            )
        document["channels"][name] = {"reducer": declared.kind}
    for name, node in shape.nodes.items():
        if node.source is None:
            raise InvalidGraph(f"a document cannot hold the node {name!r}, which has no type in a registry")
        document["nodes"].append(node.source)
    for link in shape.links:
        if not isinstance(link, Edge):
            raise InvalidGraph(f"a document cannot hold the router of {link.origin!r}")
        edge: dict[str, Any] = {"from": link.origin, "to": link.target}
        if isinstance(link.when, _Condition):
            edge["when"] = {"channel": link.when.channel, link.when.test: link.when.operand}
        elif link.when is not None:
            raise InvalidGraph(
                f"a document cannot hold the coded guard from {link.origin!r} to {link.target!r}"
            )
        document["edges"].append(edge)
    return deepcopy(document)


def _fields(
    value: Any, what: str, required: Mapping[str, type], optional: str | None = None
) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InvalidGraph(f"{what} must be an object, not {value!r}")
    for name, kind in required.items():
        if not isinstance(value.get(name), kind):
            raise InvalidGraph(f"{what} needs {name!r} as a {kind.__name__}, not {value.get(name)!r}")
    for name in value:
        if name not in required and name != optional:
            raise InvalidGraph(f"{what} has the unknown field {name!r}")
    return dict(value)


def _pick(choices: Mapping[str, Any], name: str, what: str) -> Any:
    if name not in choices:
        raise InvalidGraph(f"there is no {what} {name!r}: choose from {list(choices)}")
    return choices[name]


def _condition(when: Any, channels: Mapping[str, Any]) -> _Condition:
    tests = [name for name in when if name in _TESTS] if isinstance(when, Mapping) else []
    if len(tests) != 1:
        raise InvalidGraph(f"a condition is a channel and one of {', '.join(_TESTS)}, not {when!r}")
    test = tests[0]
    _fields(when, "a condition", {"channel": str, test: {"in": list, "truthy": bool}.get(test, object)})
    _pick(channels, when["channel"], "channel")
    return _Condition(when["channel"], test, when[test])
