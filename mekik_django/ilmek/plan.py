"""The pure parts of a superstep: check what nodes return, reduce it, and order the next tasks."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import codec
from .checkpoint import Task
from .errors import InvalidUpdate, Unstorable
from .parts import END, Send, Shape


class Blamed(Exception):
    """Ends the run with these errors, each paired with the name of its node."""

    def __init__(self, *errors: tuple[str, Exception]) -> None:
        self.errors = errors


def check_update(shape: Shape, update: Any) -> dict[str, Any]:
    if update is None:
        return {}
    if not isinstance(update, Mapping):
        raise InvalidUpdate(f"an update is a dict of channel values or None, not {type(update).__name__}")
    for name in update:
        if name not in shape.channels:
            raise InvalidUpdate(f"the graph has no channel {name!r}: declare it with .channel({name!r})")
    return dict(update)


def check_targets(shape: Shape, targets: Any) -> list[str | Send]:
    """Return what a router or a `goto` names as a list, without `END`."""
    listed = targets if isinstance(targets, list | tuple) else [targets]
    checked = [target for target in listed if target != END]
    for target in checked:
        name = target.node if isinstance(target, Send) else target
        if not isinstance(name, str) or name not in shape.nodes:
            raise InvalidUpdate(f"cannot go to {name!r}: name a node of the graph, END or a Send")
    return checked


def reduce(shape: Shape, state: dict[str, Any], updates: Iterable[tuple[str, Mapping[str, Any]]]) -> str:
    """Fold each node's update into `state`, and return it as codec text."""
    writers: dict[str, str] = {}
    for node, update in updates:
        for name, value in update.items():
            writers[name] = node
            try:
                state[name] = shape.channels[name].reducer(state[name], value)
            except Exception as error:
                raise Blamed((node, error)) from error
    try:
        return codec.dumps(state)
    except Unstorable:
        for name, node in writers.items():
            _dump(node, f"the channel {name!r}", {name: state[name]})
        raise


def order(shape: Shape, targets: Sequence[tuple[str, str | Send]]) -> tuple[Task, ...]:
    """Turn `(origin, target)` pairs into tasks: by the nodes' declaration, and sends in their own order."""
    tasks = [Task(name, name) for name in {target for _, target in targets if isinstance(target, str)}]
    sent: dict[str, int] = {}
    for origin, send in targets:
        if isinstance(send, Send):
            number = sent[send.node] = sent.get(send.node, -1) + 1
            text = _dump(origin, f"the input sent to {send.node!r}", send.input)
            tasks.append(Task(f"{send.node}#{number}", send.node, text))
    return tuple(sorted(tasks, key=lambda task: shape.rank[task.node]))


def _dump(node: str, what: str, value: Any) -> str:
    try:
        return codec.dumps(value)
    except Unstorable as error:
        raise Blamed((node, Unstorable(f"{what}: {error}"))) from error
