"""The checkpointer as one turn uses it: writes go one at a time, in order, and only under the lease."""

import asyncio
from collections.abc import AsyncIterator, Collection, Coroutine, Iterator, Mapping, Sequence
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
)
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.constants import START

from mekik_django.approvals.approval import Rule
from mekik_django.engine.errors import LeaseLost
from mekik_django.engine.ports import Storage
from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.runtime import Run
from mekik_django.ilmek.session import RunSync
from mekik_django.langgraph.approvals import approvals_in
from mekik_django.langgraph.attachments import Files
from mekik_django.langgraph.configuration import context_values
from mekik_django.langgraph.fit import INTERRUPT, RESUME, with_unknown_channels
from mekik_django.langgraph.saver import DELTA_COUNTERS, DjangoSaver, Writes
from mekik_django.langgraph.threads import wait_on
from mekik_django.protocol.errors import NotFound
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
        """The writes of this task, of any graph, are stored."""


class TurnSaver(BaseCheckpointSaver[Any]):
    def __init__(self, inner: BaseCheckpointSaver[Any], run: Run, watcher: Watcher) -> None:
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
        # Not "nodes": a sync node holds its thread while it waits for its subgraph's checkpoints.
        self._run_sync = partial(run.checkpointer.run_sync, pool="callbacks")
        self._watcher = watcher
        self._loop = asyncio.get_running_loop()
        self._in_order = asyncio.Lock()
        alias = getattr(run.checkpointer.storage, "alias", None)
        self._shares_database = isinstance(inner, DjangoSaver) and inner.using == alias

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        saved = cast(CheckpointTuple | None, await self._read("get_tuple", config))
        if saved:
            versions, values = saved.checkpoint["channel_versions"], saved.checkpoint["channel_values"]
            self._loaded[_namespace(config)] = dict(versions), dict(values)
        return saved and self._watcher.on_load(config, saved)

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
        self._watcher.on_checkpoint(_namespace(config))
        if DELTA_COUNTERS in metadata and ":" not in _namespace(config):
            self.with_deltas.add(_namespace(config))
        # A checkpointer copies `configurable` into its metadata, and the app's context may hold a secret.
        context = context_values(self._run)
        config = {
            **config,
            "configurable": {k: v for k, v in config["configurable"].items() if k not in context},
        }
        stamped = {**metadata, **self.stamp}
        checkpoint = with_unknown_channels(checkpoint, *self._loaded.get(_namespace(config), ({}, {})))
        return cast(RunnableConfig, await self._write("put", config, checkpoint, stamped, new_versions))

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
        await self._write("put_writes", config, writes, task_id, task_path)
        self._watcher.on_stored(task_id)

    async def has_answer(self, askers: Sequence[Sequence[Any]]) -> bool:
        """Whether one of these tasks has stored an answer since it asked."""
        for namespace, checkpoint_id, task_id, count in askers:
            where = {"thread_id": self._run.thread_id, "checkpoint_ns": namespace}
            saved = await self.aget_tuple({"configurable": {**where, "checkpoint_id": checkpoint_id}})
            for task, channel, answers in (saved and saved.pending_writes) or ():
                if (task, channel) == (task_id, RESUME) and len(answers) > count:
                    return True
        return False

    async def prune_finished(self, states: Mapping[str, Mapping[str, Any]]) -> None:
        await self._write("_prune_finished", self._run.thread_id, states)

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

    async def _all(self, config: RunnableConfig | None, options: dict[str, Any]) -> Any:
        try:
            return [each async for each in self._inner.alist(config, **options)]
        except NotImplementedError:
            return await self._run_sync(lambda: [*self._inner.list(config, **options)])

    async def _read(self, method: str, *args: Any, **options: Any) -> Any:
        if self._shares_database:
            read = partial(getattr(self._inner, method), *args, **options)
            return await self.files.put_into(await self._run.checkpointer.storage.read(read))
        return await self.files.put_into(await self._call(method, *args, **options))

    async def _write(self, method: str, *args: Any) -> Any:
        checkpointer = self._run.checkpointer
        # The first is a config or a thread's id, and a config holds the whole running graph.
        args = (args[0], *self.files.taken_from(args[1:]))
        async with self._in_order:
            if not self._shares_database:
                await checkpointer.before_step(self._run.thread_id)
                return await self._call(method, *args)
            results = []

            def write(draft: Draft, nothing: None) -> None:
                results.append(getattr(self._inner, method)(*args))

            try:
                # After the conversation's row is locked: a foreign key's shared lock first could deadlock.
                await checkpointer.fenced(None, write)
            except NotFound:
                checkpointer.fail(LeaseLost("the conversation was deleted"))
                raise
            return results[-1]

    async def _call(self, method: str, *args: Any, **options: Any) -> Any:
        return await call_saver(self._inner, self._run_sync, method, *args, **options)
