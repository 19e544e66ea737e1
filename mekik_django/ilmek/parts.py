"""The values that a graph is made of, and those that its nodes return."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from .channel import Channel

START: Final = "__start__"
END: Final = "__end__"


@dataclass(frozen=True, slots=True)
class Send:
    """Plan one task of `node` whose state is `input`."""

    node: str
    input: Any


@dataclass(frozen=True, slots=True, kw_only=True)
class Command:
    """A node's update together with its successors. A `goto` replaces the node's edges and routers."""

    update: Mapping[str, Any] | None = None
    goto: str | Send | Sequence[str | Send] | None = None


@dataclass(frozen=True, slots=True)
class Retry:
    """Enter a node again when it raises, `max_attempts` times in all. Recorded steps do not run again.

    The first wait is `backoff` seconds, and each later one `factor` times longer, up to `max_backoff`.
    """

    max_attempts: int = 3
    backoff: float = 0.5
    factor: float = 2.0
    max_backoff: float = 30.0
    retry_on: Callable[[Exception], bool] | None = None

    def __post_init__(self) -> None:
        if self.max_attempts < 1 or min(self.backoff, self.factor, self.max_backoff) < 0:
            raise ValueError(f"{self!r} needs at least one attempt, and no negative number")
        if isinstance(self.retry_on, type | tuple):
            raise TypeError("retry_on is a function, such as `lambda error: isinstance(error, OSError)`")


@dataclass(frozen=True, slots=True)
class Node:
    fn: Callable[..., Any]
    retry: Retry | None = None
    #: The node's entry in the document that the graph was built from.
    source: Mapping[str, Any] | None = None
    #: The names that it had before.
    was: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Edge:
    origin: str
    target: str
    when: Callable[..., Any] | None = None


@dataclass(frozen=True, slots=True)
class Router:
    origin: str
    fn: Callable[..., Any]


@dataclass(frozen=True, slots=True)
class Shape:
    """A checked graph. Nodes and exits are in the order of their declaration."""

    name: str
    channels: Mapping[str, Channel]
    nodes: Mapping[str, Node]
    links: tuple[Edge | Router, ...]
    #: `links` by origin.
    exits: Mapping[str, Sequence[Edge | Router]]
    #: The position of each node.
    rank: Mapping[str, int]
    #: The state of a new thread, as codec text.
    defaults: str
    strict: bool
    #: Each former name of a node, with its name today.
    renamed: Mapping[str, str] = field(default_factory=dict)


def is_async(fn: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)
