"""The checkpointer that lives and dies with the process."""

import asyncio
import builtins
from collections.abc import Callable, Sequence

from .checkpoint import Checkpoint, Entry


class InMemoryCheckpointer:
    """Keeps every checkpoint until `delete_thread`. It has no transaction for an atomic step to join."""

    def __init__(self) -> None:
        # Checkpoints are kept as text, as in a database, so that no reader can change what is stored.
        self._checkpoints: dict[str, dict[str, str]] = {}
        self._journals: dict[str, dict[str, dict[str, str]]] = {}

    async def put(
        self, checkpoint: Checkpoint, *, entries: Sequence[Entry] = (), drop_journals: bool = False
    ) -> None:
        text = checkpoint.dumps()
        if drop_journals:
            self._journals.pop(checkpoint.thread_id, None)
        for entry in entries:
            self._write(checkpoint.thread_id, entry)
        stored = self._checkpoints.setdefault(checkpoint.thread_id, {})
        stored.pop(checkpoint.id, None)
        stored[checkpoint.id] = text

    async def get(self, thread_id: str, checkpoint_id: str | None = None) -> Checkpoint | None:
        stored = self._checkpoints.get(thread_id, {})
        text = next(reversed(stored.values()), None) if checkpoint_id is None else stored.get(checkpoint_id)
        return None if text is None else Checkpoint.loads(text)

    async def list(self, thread_id: str) -> builtins.list[Checkpoint]:
        """Return the thread's checkpoints, newest first."""
        return [Checkpoint.loads(text) for text in reversed(self._checkpoints.get(thread_id, {}).values())]

    async def delete_thread(self, thread_id: str) -> None:
        self._checkpoints.pop(thread_id, None)
        self._journals.pop(thread_id, None)

    async def read_journal(self, thread_id: str, task_id: str) -> dict[str, str]:
        return dict(self._journals.get(thread_id, {}).get(task_id, {}))

    async def write_journal(self, thread_id: str, entry: Entry) -> None:
        self._write(thread_id, entry)

    async def before_step(self, thread_id: str) -> None:
        """There is nothing to flush and no lease to lose."""

    async def atomically(self, thread_id: str, work: Callable[[], Entry]) -> Entry:
        entry = await asyncio.to_thread(work)
        self._write(thread_id, entry)
        return entry

    def _write(self, thread_id: str, entry: Entry) -> None:
        journal = self._journals.setdefault(thread_id, {}).setdefault(entry.task_id, {})
        if entry.value is None:
            journal.pop(entry.key, None)
        else:
            journal[entry.key] = entry.value
