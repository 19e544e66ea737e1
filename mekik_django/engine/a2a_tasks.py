"""A2A tasks as they are stored. A task is a turn, with the turns that resume it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from mekik_django.engine.rules.draft import Draft

#: The turn's note that holds the graph's reason for turning its task down.
REJECTION = "a2a.rejection"

#: A task's status as A2A names it.
STATES = {
    "running": "working",
    "interrupted": "input-required",
    "finished": "completed",
    "error": "failed",
    "aborted": "canceled",
    "refused": "rejected",
}


@dataclass(frozen=True, slots=True)
class TaskRecord:
    id: str
    conversation_id: str
    app: str
    #: One key for the app and the owner together.
    owner_key: str
    #: A key of `STATES`. Every commit keeps it in step with the task's latest turn.
    status: str
    updated: int
    #: `first_turn` or else `refusal`, and the caller's `messages`, each with the `turn` that it precedes.
    data: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class TaskFilter:
    owner_key: str
    conversation_id: str | None = None
    status: str | None = None
    updated_since: int = 0


def status_after(draft: "Draft", status: str) -> str:
    """The status of a task whose turn has reached `status`."""
    if status != "error":
        return status
    conversation = draft.conversation
    notes = draft.turn_changes.get("notes")
    if notes is None:
        notes = draft.storage.conversations.turn(conversation.id, conversation.turn).notes
    return "refused" if REJECTION in notes else status


class A2aTaskStore(Protocol):
    def get(self, task_id: str) -> TaskRecord | None: ...

    def page(
        self, wanted: TaskFilter, before: tuple[int, str] | None, limit: int
    ) -> tuple[list[TaskRecord], int]:
        """The matches below an `(updated, id)`, the newest first, and the number of all matches."""

    def save(self, drafts: "Sequence[Draft]") -> None: ...


class InMemoryTaskStore:
    def __init__(self) -> None:
        self._tasks: dict[str, TaskRecord] = {}

    def get(self, task_id: str) -> TaskRecord | None:
        return self._tasks.get(task_id)

    def page(
        self, wanted: TaskFilter, before: tuple[int, str] | None, limit: int
    ) -> tuple[list[TaskRecord], int]:
        matches = [
            task
            for task in self._tasks.values()
            if task.owner_key == wanted.owner_key
            and wanted.conversation_id in (None, task.conversation_id)
            and wanted.status in (None, task.status)
            and task.updated >= wanted.updated_since
        ]
        matches.sort(key=lambda task: (task.updated, task.id), reverse=True)
        page = [task for task in matches if before is None or (task.updated, task.id) < before]
        return page[:limit], len(matches)

    def save(self, drafts: "Sequence[Draft]") -> None:
        for draft in drafts:
            self._tasks.update((task.id, task) for task in draft.tasks)
            for task_id, status in draft.task_statuses.items():
                self._tasks[task_id] = replace(self._tasks[task_id], status=status, updated=draft.now)
