"""Keeps a thread safe when the graph has changed since it was stored, by a lost channel or a lost node."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, ChannelVersions, Checkpoint, CheckpointTuple
from langgraph.pregel import Pregel

from mekik_django.engine.errors import Misfit
from mekik_django.ilmek.fit import about_lost_nodes
from mekik_django.ilmek.rehearsal import Rehearsal
from mekik_django.ilmek.session import Session
from mekik_django.langgraph.context import task_of
from mekik_django.langgraph.outline import SENDS

Load = Callable[[RunnableConfig], Awaitable[CheckpointTuple | None]]

#: The channels under which LangGraph stores a task's open question, its answers so far and its error.
INTERRUPT, RESUME, ERROR = "__interrupt__", "__resume__", "__error__"
#: A channel whose name begins so, and ends with a node's, holds a value while that node is due to run.
_TRIGGER, _JOIN = "branch:to:", "join:"
#: Channels whose names begin so steer a run, and are no part of its state.
_CONTROL = ("__", "branch:", _JOIN)


def with_unknown_channels(
    checkpoint: Checkpoint, versions_before: ChannelVersions, values_before: Mapping[str, Any]
) -> Checkpoint:
    """The checkpoint, with the values of channels that another version of the graph has and this one lacks.

    LangGraph leaves those values out, but keeps their versions as they were, which is how they are found.
    """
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
    return {name.rpartition(":")[2] for name in triggered} | {send.node for send in values.get(SENDS, ())}


class PassedOver(BaseCallbackHandler):
    """Fails a run in which a subgraph goes on or ends without entering the node that was paused in it.

    It is for the subgraphs that `check_nodes` cannot find, such as one that a tool calls. The failure is
    raised from the subgraph's `invoke()`, so its caller does not go on. Subgraphs on several threads may
    call it at once, so it reads copies of its dicts.
    """

    run_inline = raise_error = True
    ignore_llm = ignore_chat_model = ignore_agent = True

    def __init__(self, session: Session) -> None:
        self._session = session
        #: The parent of each open LangChain run.
        self._open: dict[UUID, UUID | None] = {}
        #: The paused tasks that have not begun again, each with its subgraph's namespace and with the
        #: LangChain run that called that subgraph.
        self._awaited: dict[str, tuple[str, UUID]] = {}

    def expect(self, config: RunnableConfig, saved: CheckpointTuple) -> None:
        """A subgraph has loaded the checkpoint that it goes on from."""
        caller = getattr(config.get("callbacks"), "parent_run_id", None)
        if caller and self._has_open_child(caller):
            writes, namespace = saved.pending_writes or (), config["configurable"]["checkpoint_ns"]
            paused = {task for task, channel, _ in writes if channel == INTERRUPT}
            finished = {task for task, channel, _ in writes if channel not in WRITES_IDX_MAP}
            self._awaited |= dict.fromkeys(paused - finished, (namespace, caller))

    def before_next_step(self, namespace: str) -> None:
        if any(namespace == each for each, _ in [*self._awaited.values()]):
            self._fail()

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, run_id: UUID, parent_run_id: UUID | None = None, **details: Any
    ) -> None:
        self._open[run_id] = parent_run_id
        namespace = (details.get("metadata") or {}).get("langgraph_checkpoint_ns", "")
        self._awaited.pop(task_of(namespace), None)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **details: Any) -> None:
        caller = self._open.pop(run_id, None)
        # The caller may run several graphs at once, and only the last one's end tells.
        if any(caller == each for _, each in [*self._awaited.values()]) and not self._has_open_child(caller):
            self._fail()

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        self._open.pop(run_id, None)

    def _has_open_child(self, run_id: UUID | None) -> bool:
        return run_id in [*self._open.values()]

    def _fail(self) -> None:
        misfit = Misfit("the stored run was paused in a node that its subgraph no longer has")
        # Raised inside a tool, it would only go back to the model.
        self._session.fail(misfit)
        raise misfit
