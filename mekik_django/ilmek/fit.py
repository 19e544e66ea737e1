"""Fitting a checkpoint that another version of the graph stored to the graph in hand."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from . import codec
from .checkpoint import Checkpoint
from .parts import START, Shape


def fitted(shape: Shape, checkpoint: Checkpoint) -> tuple[Checkpoint, dict[str, Any]]:
    """The checkpoint with this graph's channels and node names, and the values of its other channels.

    A renamed node's task keeps its key, and with it its journal and its idempotency keys.
    """
    unknown, stored = {}, checkpoint.channels
    if stored.keys() != shape.channels.keys():
        defaults = codec.loads(shape.defaults)
        state = codec.dumps({name: stored.get(name, default) for name, default in defaults.items()})
        checkpoint = replace(checkpoint, state=state)
        unknown = {name: value for name, value in stored.items() if name not in defaults}
    if shape.renamed:
        tasks = tuple(task._replace(node=shape.renamed.get(task.node, task.node)) for task in checkpoint.next)
        checkpoint = replace(checkpoint, next=tasks)
    return checkpoint, unknown


def misfit(shape: Shape, checkpoint: Checkpoint) -> str:
    """Why this graph cannot continue from the checkpoint. It is empty if it can."""
    return about_lost_nodes({task.node for task in checkpoint.next} - {START, *shape.nodes, *shape.renamed})


def about_lost_nodes(lost: Collection[str]) -> str:
    """The sentence that says which nodes a stored run needs and the graph lacks, or "" if there are none."""
    names = " and ".join(f"the node {name!r}" for name in sorted(lost))
    return names and f"the stored run needs {names}, which the graph no longer has"
