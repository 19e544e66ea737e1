"""A LangGraph checkpointer on the Django ORM."""

import builtins
import json
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, Final

from django.apps import apps
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from mekik_django.conf import mekik_settings
from mekik_django.engine.rules.records import digest
from mekik_django.integration.threads import run_sync
from mekik_django.langgraph.threads import tidy
from mekik_django.stores.langgraph import CheckpointRow, OrmLangGraphStore, Prune, Row, Summary, WriteRow
from mekik_django.stores.transactions import writing

Writes = Sequence[tuple[str, Any]]

#: The key of a checkpoint's metadata that names the `DeltaChannel`s whose value only its ancestors have.
DELTA_COUNTERS: Final = "counters_since_delta_snapshot"

_on_a_thread = partial(run_sync, pool="engine")


class DjangoSaver(BaseCheckpointSaver[int]):
    """Keeps checkpoints in the database `using`, by default that of the `MEKIK` setting.

    It neither writes nor reads a pickle, whatever `serde` allows. Building one touches no database.
    """

    def __init__(self, *, using: str | None = None, serde: SerializerProtocol | None = None) -> None:
        super().__init__(serde=serde)
        self._using = using

    @property
    def using(self) -> str:
        return self._using or mekik_settings().database

    @tidy
    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread_id, namespace, checkpoint_id = _address(config)
        if checkpoint_id:
            return self._tuple("digest", digest(thread_id, namespace, checkpoint_id))
        return self._tuple("namespace", digest(thread_id, namespace))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        # Looked up late, because graphs are often compiled before Django is set up.
        model = apps.get_model("mekik_django", "LangGraphCheckpoint")
        rows = model.objects.using(self.using).defer("document").order_by("-id")
        only = None
        if config:
            thread_id, namespace, only = _address(config)
            rows = rows.filter(thread=digest(thread_id))
            if config["configurable"].get("checkpoint_ns") is not None:
                rows = rows.filter(namespace=digest(thread_id, namespace))
        bound = before and before["configurable"].get("checkpoint_id")

        def wanted(row: Any) -> bool:
            checkpoint_id = json.loads(row.address)[2]
            if (only and checkpoint_id != only) or (bound and checkpoint_id >= bound):
                return False
            metadata = self._load(row.metadata_encoding, row.metadata) if filter else {}
            return all(metadata.get(key) == value for key, value in (filter or {}).items())

        chosen = islice(builtins.filter(wanted, rows), limit)
        # A checkpoint may be deleted while the caller iterates.
        return (found for row in chosen if (found := self._tuple("digest", row.digest)))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        self._write([self._checkpoint_row(config, checkpoint, metadata)])
        return config_after(config, checkpoint)

    def put_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        self._write(self._write_rows(config, writes, task_id, task_path))

    def delete_thread(self, thread_id: str) -> None:
        self._write([Prune(str(thread_id), lambda checkpoints: ())])

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """`keep_latest` also keeps the ancestors that a `DeltaChannel` is rebuilt from."""
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f"strategy is 'keep_latest' or 'delete', not {strategy!r}")
        for thread_id in map(str, thread_ids):
            if strategy == "delete":
                self.delete_thread(thread_id)
            else:
                self._write([Prune(thread_id, partial(self._needed, tasks=True))])

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await _on_a_thread(partial(self.get_tuple, config))

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = partial(self.list, config, filter=filter, before=before, limit=limit)
        for each in await _on_a_thread(lambda: [*found()]):
            yield each

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await _on_a_thread(partial(self.put, config, checkpoint, metadata, new_versions))

    async def aput_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        await _on_a_thread(partial(self.put_writes, config, writes, task_id, task_path))

    async def adelete_thread(self, thread_id: str) -> None:
        await _on_a_thread(partial(self.delete_thread, thread_id))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await _on_a_thread(partial(self.prune, thread_ids, strategy=strategy))

    # A turn stores through its own queue, so it only has the rows made. These three touch no database.

    def _checkpoint_row(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata
    ) -> CheckpointRow:
        thread_id, namespace, parent_id = _address(config)
        return CheckpointRow(
            thread_id,
            digest(thread_id, namespace),
            digest(thread_id, namespace, checkpoint["id"]),
            json.dumps([thread_id, namespace, checkpoint["id"], parent_id]),
            *self._dump(get_checkpoint_metadata(config, metadata)),
            *self._dump(checkpoint),
        )

    def _write_rows(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str
    ) -> builtins.list[WriteRow]:
        thread_id, namespace, checkpoint_id = _address(config)
        checkpoint, rows = digest(thread_id, namespace, checkpoint_id or ""), []
        for position, (channel, value) in enumerate(writes):
            index = WRITES_IDX_MAP.get(channel, position)
            key, address = digest(task_id, str(index)), json.dumps([task_path, task_id, index, channel])
            # A task's first output stands. Its error, interrupt and answers (index < 0) are replaced.
            rows.append(WriteRow(thread_id, index < 0, checkpoint, key, address, *self._dump(value)))
        return rows

    def _needed(self, checkpoints: Sequence[Summary], *, tasks: bool) -> set[str]:
        """The latest of each namespace, with the ancestors that its `DeltaChannel`s are rebuilt from.

        Without `tasks`, it leaves out the subgraphs that lived for one task.
        """
        by_place: dict[tuple[str, str], tuple[Summary, str]] = {}
        latest, needed = {}, set()
        for each in checkpoints:
            _, namespace, checkpoint_id, parent_id = json.loads(each.address)
            by_place[namespace, checkpoint_id] = each, parent_id
            if tasks or not is_of_one_task(namespace):
                latest[namespace] = checkpoint_id
        for namespace, checkpoint_id in latest.items():
            while found := by_place.pop((namespace, checkpoint_id), None):
                each, checkpoint_id = found
                needed.add(each.digest)
                if not self._load(each.metadata_encoding, each.metadata).get(DELTA_COUNTERS):
                    break
        return needed

    @tidy
    def _write(self, rows: Sequence[Row]) -> None:
        with writing(self.using):
            OrmLangGraphStore(self.using).write(rows)

    def _tuple(self, column: str, key: str) -> CheckpointTuple | None:
        if (loaded := OrmLangGraphStore(self.using).load(column, key)) is None:
            return None
        thread_id, namespace, checkpoint_id, parent_id = json.loads(loaded.checkpoint.address)
        writes = sorted((json.loads(each.address), each) for each in loaded.writes)
        return CheckpointTuple(
            _config(thread_id, namespace, checkpoint_id),
            self._load(loaded.checkpoint.encoding, loaded.checkpoint.data),
            self._load(loaded.metadata.encoding, loaded.metadata.data),
            _config(thread_id, namespace, parent_id) if parent_id else None,
            [(task, channel, self._load(w.encoding, w.data)) for (_, task, _, channel), w in writes],
        )

    def _dump(self, value: Any) -> tuple[str, bytes]:
        encoding, data = self.serde.dumps_typed(value)
        # A `bytearray` comes back as itself, and its owner may still change it.
        return _no_pickle(encoding), bytes(data)

    def _load(self, encoding: str, data: bytes | memoryview) -> Any:
        return self.serde.loads_typed((_no_pickle(encoding), bytes(data)))


def config_after(config: RunnableConfig, checkpoint: Checkpoint) -> RunnableConfig:
    """The config that names a checkpoint which is put with this one."""
    thread_id, namespace, _ = _address(config)
    return _config(thread_id, namespace, checkpoint["id"])


def is_of_one_task(namespace: str) -> bool:
    """Whether it has a task's id in it. A subgraph with `checkpointer=True` has none, and so lasts."""
    return ":" in namespace


def _no_pickle(encoding: str) -> str:
    if "pickle" in encoding:
        raise ValueError("DjangoSaver neither writes nor reads pickles: keep plain data in the graph's state")
    return encoding


def _address(config: RunnableConfig) -> tuple[str, str, str | None]:
    given = config["configurable"]
    return str(given["thread_id"]), given.get("checkpoint_ns") or "", given.get("checkpoint_id")


def _config(thread_id: str, namespace: str, checkpoint_id: str | None) -> RunnableConfig:
    address = {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
    return {"configurable": address}
