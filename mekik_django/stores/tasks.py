"""A2A tasks."""

from collections.abc import Sequence

from django.db.models import Q

from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.records import TaskFilter, TaskRecord
from mekik_django.ilmek import codec
from mekik_django.models import A2aTask
from mekik_django.stores.text import is_one_of


class OrmTaskStore:
    def __init__(self, alias: str) -> None:
        self._alias = alias

    def get(self, task_id: str) -> TaskRecord | None:
        row = A2aTask.objects.using(self._alias).filter(id=task_id).first()
        # MariaDB's `=` ignores case and trailing spaces.
        return _record(row) if row and row.id == task_id else None

    def page(
        self, wanted: TaskFilter, before: tuple[int, str] | None, limit: int
    ) -> tuple[list[TaskRecord], int]:
        rows = A2aTask.objects.using(self._alias).filter(
            is_one_of("conversation__tenant", wanted.tenants, self._alias),
            owner_key=wanted.owner_key,
            updated__gte=wanted.updated_since,
        )
        if wanted.conversation_id is not None:
            rows = rows.filter(conversation_id=wanted.conversation_id)
        if wanted.status is not None:
            rows = rows.filter(status=wanted.status)
        total = rows.count()
        if before is not None:
            rows = rows.filter(Q(updated__lt=before[0]) | Q(updated=before[0], id__lt=before[1]))
        return [_record(row) for row in rows.order_by("-updated", "-id")[:limit]], total

    def save(self, drafts: Sequence[Draft]) -> None:
        for draft in drafts:
            for task in draft.tasks:
                A2aTask(
                    id=task.id,
                    conversation_id=task.conversation_id,
                    app=task.app,
                    owner_key=task.owner_key,
                    status=task.status,
                    updated=task.updated,
                    document=codec.dumps(task.data),
                ).save(using=self._alias)
            for task_id, status in draft.task_statuses.items():
                A2aTask.objects.using(self._alias).filter(id=task_id).update(status=status, updated=draft.now)


def _record(row: A2aTask) -> TaskRecord:
    data = codec.loads(row.document)
    return TaskRecord(row.id, row.conversation_id, row.app, row.owner_key, row.status, row.updated, data)
