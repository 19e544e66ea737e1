"""`ListTasks`, which only version 1.0 has."""

import re
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from mekik_django.a2a.dialects import DIALECTS, state_1_0
from mekik_django.a2a.state import EPOCH
from mekik_django.a2a.tasks import Tasks
from mekik_django.doors.door import Json
from mekik_django.doors.rpc import invalid
from mekik_django.engine.rules.a2a_tasks import STATES
from mekik_django.engine.rules.records import TaskFilter, TaskRecord

DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 100

#: Our status for each state of 1.0. A caller may filter by the last two, though no task is ever in them.
_STATUSES = {state_1_0(state): status for status, state in STATES.items()} | {
    "TASK_STATE_SUBMITTED": "submitted",
    "TASK_STATE_AUTH_REQUIRED": "auth-required",
}


async def list_tasks(tasks: Tasks, params: Json, history_length: int | None) -> Json:
    size = params.get("pageSize")
    size = DEFAULT_PAGE_SIZE if size is None else size
    if type(size) is not int or not 1 <= size <= MAX_PAGE_SIZE:
        raise invalid(f"`pageSize` must be an integer from 1 to {MAX_PAGE_SIZE}")
    context_id = _text(params, "contextId")
    wanted = TaskFilter(
        tasks.owner_key, context_id, _status(params), _since(params), tasks.caller.owner.tenants
    )
    before = _position(params)

    records: list[TaskRecord] = []
    total = 0
    service, storage, caller = tasks.service, tasks.storage, tasks.caller
    # Anonymous callers are all one owner, so a list would show each the others' ids.
    if not caller.anonymous and (context_id is None or await service.find(caller.owner, context_id)):
        records, total = await storage.read(partial(storage.tasks.page, wanted, before, size + 1))

    listed = []
    for record in records[:size]:
        if found := await tasks.find(record.id):
            task = found.render(history_length)
            if params.get("includeArtifacts") is not True:
                del task["artifacts"]
            listed.append(DIALECTS["1.0"].write_task(task))
    token = f"{records[size - 1].updated}:{records[size - 1].id}" if len(records) > size else ""
    return {"tasks": listed, "nextPageToken": token, "pageSize": size, "totalSize": total}


def _text(params: Json, name: str) -> str | None:
    value: Any = params.get(name)
    if not isinstance(value, str | None):
        raise invalid(f"`{name}` must be a string")
    return value or None


def _status(params: Json) -> str | None:
    state = _text(params, "status")
    if state is None or state == "TASK_STATE_UNSPECIFIED":
        return None
    if state not in _STATUSES:
        raise invalid(f"`status` must be one of {', '.join(_STATUSES)}")
    return _STATUSES[state]


def _since(params: Json) -> int:
    text = _text(params, "statusTimestampAfter")
    try:
        moment = datetime.fromisoformat(text) if text else EPOCH
    except ValueError:
        raise invalid("`statusTimestampAfter` must be an ISO 8601 time") from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(milliseconds=1)


def _position(params: Json) -> tuple[int, str] | None:
    token = _text(params, "pageToken")
    if token is None:
        return None
    if found := re.fullmatch(r"([0-9]{1,15}):(task-[0-9a-f]{32})", token):
        return int(found[1]), found[2]
    raise invalid("`pageToken` must be the `nextPageToken` of an earlier page")
