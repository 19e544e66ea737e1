"""A thread that another version of the graph stored, under the graph in hand."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointTuple
from langgraph.pregel import Pregel

from mekik_django.ilmek.fit import about_lost_nodes
from mekik_django.ilmek.rehearsal import Rehearsal

Load = Callable[[RunnableConfig], Awaitable[CheckpointTuple | None]]

#: A channel whose name begins so, and ends with a node's, holds a value while that node is due to run.
_TRIGGER, _JOIN = "branch:to:", "join:"
#: The channel of the `Send`s that are due.
_SENDS = "__pregel_tasks"
#: These steer a run, and are no part of its state.
_CONTROL = ("__", "branch:", _JOIN)


def with_unknown_channels(
    checkpoint: Checkpoint, versions_before: ChannelVersions, values_before: Mapping[str, Any]
) -> Checkpoint:
    """LangGraph leaves out the value of a channel that the graph lacks, but keeps its version as it was."""
    versions, values = checkpoint["channel_versions"], checkpoint["channel_values"]
    dropped = {
        name: value
        for name, value in values_before.items()
        if name not in values
        and not name.startswith(_CONTROL)
        and versions.get(name) == versions_before.get(name)
    }
    return {**checkpoint, "channel_values": {**values, **dropped}} if dropped else checkpoint


async def check_nodes(
    graph: Pregel[Any, Any, Any, Any], thread_id: str, notes: Mapping[str, Any], load: Load
) -> Rehearsal:
    """Look for each node that a paused run is about to enter. `notes` are its ledger's.

    LangGraph itself would pass over a node that is gone, and with it the question that the node had asked.
    """
    found, lost = Rehearsal(), set(notes.get("paused", ())) - graph.nodes.keys()
    # Release 0.1.0 noted the namespaces only with the tasks that called `interrupt()`.
    asked_in = {asker[0] for askers in notes.get("askers", {}).values() for asker in askers}
    for namespace in sorted({"", *asked_in, *notes.get("namespaces", ())}):
        # A namespace is the path of nodes to a subgraph, each with its task's id. It may number a call.
        path = [part.partition(":")[0] for part in namespace.split("|") if part and not part.isdigit()]
        subgraphs = graph.get_subgraphs(namespace="|".join(path), recurse=True)
        owner = next((each for _, each in subgraphs), None) if path else graph
        saved = await load({"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace}})
        if not isinstance(owner, Pregel):
            found.doubts.append(f"the graph that {'/'.join(path)!r} calls cannot be found without running it")
        elif saved:
            lost |= {"/".join([*path, node]) for node in _due(saved.checkpoint) - owner.nodes.keys()}
    if lost:
        found.faults.append(about_lost_nodes(lost))
    return found


def _due(checkpoint: Checkpoint) -> set[str]:
    values = checkpoint["channel_values"]
    triggered = (
        name for name in values if name.startswith(_TRIGGER) or (name.startswith(_JOIN) and values[name])
    )
    return {name.rpartition(":")[2] for name in triggered} | {send.node for send in values.get(_SENDS, ())}
