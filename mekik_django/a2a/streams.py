"""A task as a stream of events, in the shape of version 0.3. Any process can read them from the storage."""

import json
from collections.abc import Iterator

from mekik_django.a2a.state import TaskState
from mekik_django.a2a.tasks import Tasks
from mekik_django.doors.door import Json, Silence, Stream
from mekik_django.engine.rules.records import has_seq


async def events(tasks: Tasks, current: TaskState, history_length: int | None, *, past_pause: bool) -> Stream:
    """The task, and then its changes until it next pauses or ends.

    If it is paused already, the stream ends at once, unless `past_pause` says to wait for the task to go on.
    """
    opening = current.render(history_length)
    yield opening
    if not (current.working or (past_pause and not current.ended)):
        yield _status_update(current)
        return
    # By id, each artifact as the caller has it. `{}` marks one that is unfinished, and must be sent again.
    sent = {artifact["artifactId"]: artifact for artifact in opening["artifacts"]}
    while True:
        silence = Silence()
        with tasks.service.follow(current.conversation) as next_line:
            while True:
                if (line := await silence.read(next_line)) is None:
                    yield None
                    continue
                if not has_seq(line):  # Only a `run` frame has none, so a turn has begun or ended.
                    break
                turn, result = current.turns[-1]
                if current.working and (text := result.streamed.add(json.loads(line))):
                    chunk = current.reply_artifact(text, turn)
                    yield _artifact_update(current, chunk, append=chunk["artifactId"] in sent, last=False)
                    sent[chunk["artifactId"]] = {}
                    silence.end()
        current = await tasks.get(current.task.id)
        for update in _changes(current, sent):
            yield update
        if not current.working:
            return


def _changes(current: TaskState, sent: dict[str, Json]) -> Iterator[Json]:
    """The artifacts that the caller lacks, and then the status.

    An artifact that came in chunks is sent again whole, because a reply may differ from the streamed text.
    """
    for artifact in current.artifacts():
        if sent.get(artifact["artifactId"]) != artifact:
            sent[artifact["artifactId"]] = {} if current.working else artifact
            yield _artifact_update(current, artifact, append=False, last=not current.working)
    yield _status_update(current)


def _artifact_update(current: TaskState, artifact: Json, *, append: bool, last: bool) -> Json:
    return _update("artifact-update", current, artifact=artifact, append=append, lastChunk=last)


def _status_update(current: TaskState) -> Json:
    status, metadata = current.status(), current.metadata()
    return _update("status-update", current, status=status, final=not current.working, metadata=metadata)


def _update(kind: str, current: TaskState, **fields: object) -> Json:
    return {"kind": kind, "taskId": current.task.id, "contextId": current.conversation.id, **fields}
