"""The checkpointer as one turn uses it: writes go in order, and only under the lease.

With a `DjangoSaver` on the conversations' database, they join the turn's write queue, and are committed with
its frames. The run then waits for a commit only before a node starts, and before it reads.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar, cast
from weakref import WeakKeyDictionary

from django.core.exceptions import ImproperlyConfigured
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    copy_checkpoint,
)
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.constants import START

from mekik_django.approvals.approval import Rule
from mekik_django.engine.ports import Storage
from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.runtime import Run
from mekik_django.ilmek.session import RunSync
from mekik_django.langgraph.approvals import approvals_in
from mekik_django.langgraph.attachments import Files
from mekik_django.langgraph.configuration import context_values
from mekik_django.langgraph.fit import ERROR, INTERRUPT, RESUME, with_unknown_channels
from mekik_django.langgraph.outline import Outline
from mekik_django.langgraph.saver import DELTA_COUNTERS, DjangoSaver, Writes, config_after, is_of_one_task
from mekik_django.langgraph.threads import wait_on
from mekik_django.stores.langgraph import Prune, Row
from mekik_django.stores.memory import InMemoryStorage

T = TypeVar("T")

#: The key of a checkpoint's metadata that names the input it came from.
STAMP = "mekik_input"

_in_memory: WeakKeyDictionary[Storage, InMemorySaver] = WeakKeyDictionary()


def saver_for(own: object, storage: Storage) -> BaseCheckpointSaver[Any]:
    """The graph's own checkpointer, or else one that lives where the conversations do."""
    if isinstance(own, BaseCheckpointSaver):
        return own
    if isinstance(storage, InMemoryStorage):
        return _in_memory.setdefault(storage, InMemorySaver())
    if alias := getattr(storage, "alias", None):
        return DjangoSaver(using=alias)
    raise ImproperlyConfigured(f"with a {type(storage).__name__}, compile the graph with a checkpointer")


async def call_saver(
    saver: BaseCheckpointSaver[Any], run_sync: RunSync, method: str, /, *args: Any, **options: Any
) -> Any:
    try:
        return await getattr(saver, f"a{method}")(*args, **options)
    except NotImplementedError:
        # `SqliteSaver` and `PostgresSaver` have only the sync methods.
        return await run_sync(partial(getattr(saver, method), *args, **options))


def _writes_in_its_own_way(saver: BaseCheckpointSaver[Any]) -> bool:
    return (type(saver).put, type(saver).put_writes) != (DjangoSaver.put, DjangoSaver.put_writes)


def _namespace(config: RunnableConfig) -> str:
    return config["configurable"].get("checkpoint_ns") or ""


class Watcher(Protocol):
    def on_load(self, config: RunnableConfig, saved: CheckpointTuple) -> CheckpointTuple:
        """Return the checkpoint that the graph gets in place of the stored one."""

    def on_checkpoint(self, namespace: str) -> None:
        """A graph has ended a superstep. An exception stops it before anything is stored."""

    def on_task_end(self, task_id: str, writes: Mapping[str, Any]) -> None:
        """A node of the served graph has written these, which are about to be stored."""

    def on_stored(self, task_id: str) -> None:
        """The writes of this task, of any graph, are stored, or will be before the turn ends."""


class TurnSaver(BaseCheckpointSaver[Any]):
    def __init__(self, inner: BaseCheckpointSaver[Any], run: Run, outline: Outline, watcher: Watcher) -> None:
        super().__init__(serde=inner.serde)
        #: Metadata for the checkpoints from now on.
        self.stamp: dict[str, str] = {}
        #: For each interrupt of this run, the tasks that raised it and how many answers each had then.
        self.askers: dict[str, list[list[Any]]] = {}
        #: For each of them, the rules of the innermost graph, which inherits those around it.
        self.approvals: dict[str, dict[str, Rule]] = {}
        #: The namespaces that outlast their task, and in which this run has stored a `DeltaChannel`.
        self.with_deltas: set[str] = set()
        #: By namespace, the channels' versions and values in the checkpoint that this run began from.
        self._loaded: dict[str, tuple[ChannelVersions, dict[str, Any]]] = {}
        self.files = Files()
        self._inner = inner
        self._run = run
        self._outline = outline
        # Not "nodes": a sync node holds its thread while it waits for its subgraph's checkpoints.
        self._run_sync = partial(run.checkpointer.run_sync, pool="callbacks")
        self._watcher = watcher
        self._loop = asyncio.get_running_loop()
        self._in_order = asyncio.Lock()
        alias = getattr(run.checkpointer.storage, "alias", None)
        self._shares_database = isinstance(inner, DjangoSaver) and inner.using == alias
        self._queues = self._shares_database and not _writes_in_its_own_way(inner)
        self._has_queued = False
        #: The served graph's latest checkpoint, while no task has run from it. It saves reading it again.
        self._latest: CheckpointTuple | None = None

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        is_latest = self._is_served(config) and not config["configurable"].get("checkpoint_id")
        saved = (is_latest and self._latest) or await self._read("get_tuple", config)
        if saved is None:
            return None
        if is_latest and not saved.pending_writes:
            # LangGraph changes the dicts that it is given. Only a task's writes change the values in them.
            self._latest = saved
            saved = saved._replace(checkpoint=copy_checkpoint(saved.checkpoint), metadata={**saved.metadata})
        versions, values = saved.checkpoint["channel_versions"], saved.checkpoint["channel_values"]
        self._loaded[_namespace(config)] = dict(versions), dict(values)
        return self._watcher.on_load(config, saved)

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        for each in await self._all(config, options):
            yield each

    async def aget_transcript(self, **options: Any) -> Any:
        return await self._read("get_transcript", **options)

    async def aget_delta_channel_history(self, **options: Any) -> Any:
        return await self._read("get_delta_channel_history", **options)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        namespace = _namespace(config)
        self._watcher.on_checkpoint(namespace)
        if DELTA_COUNTERS in metadata and not is_of_one_task(namespace):
            self.with_deltas.add(namespace)
        # A checkpointer copies `configurable` into its metadata, and the app's context may hold a secret.
        context = context_values(self._run)
        config = {
            **config,
            "configurable": {k: v for k, v in config["configurable"].items() if k not in context},
        }
        metadata = cast(CheckpointMetadata, {**metadata, **self.stamp})
        checkpoint = with_unknown_channels(checkpoint, *self._loaded.get(namespace, ({}, {})))
        if is_served := self._is_served(config):
            self._latest = None
        if not self._queues:
            return cast(RunnableConfig, await self._write("put", config, checkpoint, metadata, new_versions))
        self._queue_checkpoint(config, checkpoint, metadata)
        stored = config_after(config, checkpoint)
        if not is_served or self._outline.may_start_a_node(checkpoint):
            # A node's task id comes from this checkpoint, and the nodes before it must not run again.
            await self._run.checkpointer.flush()
        elif metadata.get("source") == "loop" and not self._outline.validates_state:
            # The run is about to end, and to ask for this. A Pydantic state is read back instead, because
            # its schema must accept the values as the next turn gets them, such as a list for a tuple.
            parent = self._where("", config["configurable"]["checkpoint_id"])
            self._latest = CheckpointTuple(stored, checkpoint, metadata, parent, [])
        return stored

    async def aput_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        where, last = config["configurable"], dict(writes)
        namespace = _namespace(config)
        for interrupt in last.get(INTERRUPT, ()):
            asker = [namespace, where["checkpoint_id"], task_id, len(last.get(RESUME, ()))]
            self.askers.setdefault(interrupt.id, []).append(asker)
            self.approvals.setdefault(interrupt.id, approvals_in(where))
        if task_path and not namespace and START not in task_path:
            self._watcher.on_task_end(task_id, last)
        if self._latest and self._latest.checkpoint["id"] == where["checkpoint_id"]:
            self._latest = None
        if self._queues:
            rows = self._django._write_rows(config, self.files.taken_from(writes), task_id, task_path)
            # `START` only passes the input on, and a checkpoint follows it at once.
            self._queue(rows, soon=START not in task_path)
            if ERROR in last:
                # LangGraph waits for this before it starts the node's error handler.
                await self._run.checkpointer.flush()
        else:
            await self._write("put_writes", config, writes, task_id, task_path)
        self._watcher.on_stored(task_id)

    async def has_answer(self, askers: Sequence[Sequence[Any]]) -> bool:
        """Whether one of these tasks has stored an answer since it asked."""
        for namespace, checkpoint_id, task_id, count in askers:
            saved = await self.aget_tuple(self._where(namespace, checkpoint_id))
            for task, channel, answers in (saved and saved.pending_writes) or ():
                if (task, channel) == (task_id, RESUME) and len(answers) > count:
                    return True
        return False

    async def prune_finished(self, states: Mapping[str, Mapping[str, Any]]) -> None:
        """Leave only the latest checkpoint of the served graph, and of each subgraph that lasts.

        `states` has, by namespace, the values of each graph with a `DeltaChannel`. They go into its latest
        checkpoint, which then needs no ancestor.
        """
        for namespace, values in states.items():
            where = self._where(namespace)
            if saved := await self._read("get_tuple", where):
                checkpoint, metadata = saved.checkpoint, saved.metadata
                names = metadata.pop(DELTA_COUNTERS, {}).keys() & checkpoint["channel_versions"].keys()
                if names <= values.keys():
                    checkpoint["channel_values"] |= {name: values[name] for name in names}
                    self._queue_checkpoint(saved.parent_config or where, checkpoint, metadata)
        self._queue([Prune(self._run.thread_id, partial(self._django._needed, tasks=False))])

    # A sync node that invokes a subgraph comes in here, on its thread.

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._wait(self.aget_tuple(config))

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        yield from self._wait(self._all(config, options))

    def get_transcript(self, **options: Any) -> Any:
        return self._wait(self.aget_transcript(**options))

    def get_delta_channel_history(self, **options: Any) -> Any:
        return self._wait(self.aget_delta_channel_history(**options))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._wait(self.aput(config, checkpoint, metadata, new_versions))

    def put_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        self._wait(self.aput_writes(config, writes, task_id, task_path))

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self._inner.get_next_version(current, channel)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> BaseCheckpointSaver[Any]:
        self._inner = self._inner.with_allowlist(extra_allowlist)
        return self

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        return wait_on(self._loop, work, "an async node must call a subgraph with ainvoke(), not invoke()")

    def _where(self, namespace: str, checkpoint_id: str | None = None) -> RunnableConfig:
        where = {"thread_id": self._run.thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
        return {"configurable": where}

    def _is_served(self, config: RunnableConfig) -> bool:
        """Whether it is the config of the graph that is served, and not of a subgraph."""
        return not _namespace(config) and config["configurable"]["thread_id"] == self._run.thread_id

    @property
    def _django(self) -> DjangoSaver:
        assert isinstance(self._inner, DjangoSaver)
        return self._inner

    async def _all(self, config: RunnableConfig | None, options: dict[str, Any]) -> Any:
        def listed() -> Sequence[CheckpointTuple]:
            return [*self._inner.list(config, **options)]

        if self._queues:
            return await self._read_after_queue(listed)
        try:
            return [each async for each in self._inner.alist(config, **options)]
        except NotImplementedError:
            return await self._run_sync(listed)

    async def _read(self, method: str, *args: Any, **options: Any) -> Any:
        if self._queues:
            loaded = await self._read_after_queue(partial(getattr(self._inner, method), *args, **options))
        else:
            loaded = await self._call(method, *args, **options)
        return await self.files.put_into(loaded)

    async def _read_after_queue(self, read: Callable[[], T]) -> T:
        if self._has_queued:
            await self._run.checkpointer.flush()
        return await self._run.checkpointer.storage.read(read)

    def _queue_checkpoint(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata
    ) -> None:
        values = self.files.taken_from(checkpoint["channel_values"])
        self._queue(
            [self._django._checkpoint_row(config, {**checkpoint, "channel_values": values}, metadata)]
        )

    def _queue(self, rows: Sequence[Row], *, soon: bool = False) -> None:
        self._has_queued = True
        self._run.checkpointer.add_langgraph_rows(rows, soon=soon)

    async def _write(self, method: str, config: RunnableConfig, *args: Any) -> Any:
        """Write through the checkpointer's own method, and not through the turn's queue."""
        args, checkpointer = self.files.taken_from(args), self._run.checkpointer
        results = []

        def write(draft: Draft, nothing: None) -> None:
            results.append(getattr(self._inner, method)(config, *args))

        async with self._in_order:
            await checkpointer.before_step(self._run.thread_id)
            if not self._shares_database:
                return await self._call(method, config, *args)
            await checkpointer.fenced(None, write)
            return results[-1]

    async def _call(self, method: str, *args: Any, **options: Any) -> Any:
        return await call_saver(self._inner, self._run_sync, method, *args, **options)
