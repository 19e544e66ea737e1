"""A2A tasks as they are stored. A task is a turn, with the turns that resume it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from mekik_django.engine.draft import Draft


@dataclass(frozen=True, slots=True)
class TaskRecord:
    id: str
    conversation_id: str
    app: str
    owner_key: str
    #: The status of its latest turn, which every commit keeps in step.
    status: str
    updated: int
    data: Mapping[str, Any] = field(default_factory=dict)


class A2aTaskStore(Protocol):
    def get(self, task_id: str) -> TaskRecord | None: ...

    def save(self, drafts: "Sequence[Draft]") -> None: ...


class InMemoryTaskStore:
    def __init__(self) -> None:
        self._tasks: dict[str, TaskRecord] = {}

    def get(self, task_id: str) -> TaskRecord | None:
        return self._tasks.get(task_id)

    def save(self, drafts: "Sequence[Draft]") -> None:
        for draft in drafts:
            self._tasks.update((task.id, task) for task in draft.tasks)
            for task_id, status in draft.task_statuses.items():
                self._tasks[task_id] = replace(self._tasks[task_id], status=status, updated=draft.now)
