"""What a run stores, and the port through which it does so."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from . import codec


@dataclass(frozen=True, slots=True)
class Entry:
    """One row of a task's journal. Writing a key again replaces it, and a `value` of `None` deletes it.

    `value` is opaque ASCII text. `key` comes from the graph's author, so it may be long and hold anything.
    """

    task_id: str
    key: str
    value: str | None


class Task(NamedTuple):
    """One planned run of a node. `input` is a send's input as codec text, and otherwise `None`."""

    key: str
    node: str
    input: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Checkpoint:
    """A thread between two supersteps."""

    id: str
    parent_id: str | None
    thread_id: str
    #: The checkpoint that planned `next`. A pause and its answer keep it, and so keep the task ids.
    plan_id: str
    #: The channels as codec text, from which every reader gets a copy of its own.
    state: str
    next: tuple[Task, ...]
    #: The open interrupts, each `{id, taskId, node, key, payload}`.
    pending: tuple[dict[str, Any], ...]
    #: The channels that nodes wrote since the last new input.
    written: tuple[str, ...]
    #: The supersteps committed since the last new input.
    step: int
    #: Seconds since the epoch. It is for people: the order of checkpoints is the order of their writes.
    time: float

    @property
    def channels(self) -> dict[str, Any]:
        """A new copy of the state."""
        channels: dict[str, Any] = codec.loads(self.state)
        return channels

    def task_id(self, task_key: str) -> str:
        return f"{self.thread_id}:{self.plan_id}:{task_key}"

    def dumps(self) -> str:
        """Return ASCII JSON, `[head, channels]`, in which the channels are not encoded a second time."""
        head = {
            "id": self.id,
            "parent": self.parent_id,
            "thread": self.thread_id,
            "plan": self.plan_id,
            "next": [list(task) for task in self.next],
            "pending": list(self.pending),
            "written": list(self.written),
            "step": self.step,
            "time": self.time,
        }
        return f"[{codec.dumps(head)},{self.state}]"

    @classmethod
    def loads(cls, text: str) -> "Checkpoint":
        _, end = _scan(text, 1)
        head = codec.loads(text[1:end])
        return cls(
            id=head["id"],
            parent_id=head["parent"],
            thread_id=head["thread"],
            plan_id=head["plan"],
            state=text[end + 1 : -1],
            next=tuple(Task(*task) for task in head["next"]),
            pending=tuple(head["pending"]),
            written=tuple(head["written"]),
            step=head["step"],
            time=head["time"],
        )


_scan = json.JSONDecoder().raw_decode


class Checkpointer(Protocol):
    """The storage of a run. An error from any method fails the run: no node can catch or retry it."""

    async def put(
        self, checkpoint: Checkpoint, *, entries: Sequence[Entry] = (), drop_journals: bool = False
    ) -> None:
        """In one atomic write: drop the thread's journals if asked, add `entries`, and add the checkpoint."""

    async def get(self, thread_id: str, checkpoint_id: str | None = None) -> Checkpoint | None:
        """Return that checkpoint of the thread, by default the one that was put last."""

    async def read_journal(self, thread_id: str, task_id: str) -> dict[str, str]:
        """Return a task's entries by key. A run asks only for tasks that an earlier run planned."""

    async def write_journal(self, thread_id: str, entry: Entry) -> None:
        """Store one entry. It is durable on return."""

    async def before_step(self, thread_id: str) -> None:
        """Awaited just before a step's function runs. Raise to keep it from running."""

    async def atomically(self, thread_id: str, work: Callable[[], Entry]) -> Entry:
        """Call `work` on a thread, in the transaction that stores the entry which it returns.

        It sees the caller's context variables. If it raises, roll back and raise the same exception.
        """
