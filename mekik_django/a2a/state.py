"""A task as its caller sees it, in the shape of version 0.3.

Only its status and the caller's messages are stored with a task. The rest is read from its turns, so it is
true whichever door answered a pause, and whether or not anyone was waiting.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from mekik_django.a2a.nodes import ARTIFACT, BARE_MESSAGE
from mekik_django.doors.door import Json
from mekik_django.doors.results import (
    ABORTED,
    TurnResult,
    describe_pauses,
    goes_on_by_itself,
    read_turn,
    unanswered,
)
from mekik_django.doors.rpc import without_none
from mekik_django.engine.ports import Storage
from mekik_django.engine.rules.a2a_tasks import REJECTION, STATES
from mekik_django.engine.rules.records import ConversationRecord, TaskRecord, TurnRecord, digest
from mekik_django.protocol.frames import WAIT_EVENT

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_HOW_TO_ANSWER = (
    "Reply on this task: a text message answers a single open interrupt (an action's label or value), "
    'or a data part {"answers": {<interrupt id>: <answer>}} answers several.'
)
_WAIT_FOR_STAFF = "The task continues by itself once staff have decided."


@dataclass(frozen=True)
class TaskState:
    task: TaskRecord
    #: The conversation when this state was read. To follow the task, read the frames that come after this.
    conversation: ConversationRecord
    turns: Sequence[tuple[TurnRecord, TurnResult]]
    #: The pauses that still lack an answer.
    pending: Sequence[Json]

    @property
    def name(self) -> str:
        return STATES[self.task.status]

    @property
    def working(self) -> bool:
        return self.task.status == "running"

    @property
    def ended(self) -> bool:
        return self.task.status not in ("running", "interrupted")

    def render(self, history_length: int | None = None) -> Json:
        history = self._history()
        return {
            "kind": "task",
            "id": self.task.id,
            "contextId": self.task.conversation_id,
            "status": self.status(),
            "artifacts": self.artifacts(),
            "history": history if history_length is None else history[::-1][:history_length][::-1],
            "metadata": self.metadata(),
        }

    def status(self) -> Json:
        moment = EPOCH + timedelta(milliseconds=self.task.updated)
        timestamp = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return without_none(state=self.name, message=self._status_message(), timestamp=timestamp)

    def metadata(self) -> Json:
        result = self.turns[-1][1] if self.turns else TurnResult()
        about = {
            "conversationId": self.task.conversation_id,
            "status": self.task.status,
            "toolCalls": result.tool_calls,
            "skills": result.skills,
        }
        return without_none(mekik=about, pending=list(self.pending) or None)

    def artifacts(self) -> list[Json]:
        by_id = {}
        for turn, result in self.turns:
            if result.status == "error":
                continue
            for key, parts in turn.notes.items():
                if key.startswith(ARTIFACT):
                    id = self._id("artifact", key)
                    by_id[id] = {"artifactId": id, "name": key.removeprefix(ARTIFACT), "parts": parts}
            if text := result.streamed.so_far if result.status == "running" else result.reply:
                reply = self.reply_artifact(text, turn)
                by_id[reply["artifactId"]] = reply
        return list(by_id.values())

    def reply_artifact(self, text: str, turn: TurnRecord) -> Json:
        return {"artifactId": self._id("artifact", turn.number), "name": "reply", "parts": [_text(text)]}

    def bare_message(self) -> Json | None:
        """The Message that stands in for the task, if the graph asked for that."""
        if (
            self.task.status != "finished"
            or len(self.turns) > 1
            or BARE_MESSAGE not in self.turns[0][0].notes
        ):
            return None
        parts = [part for artifact in self.artifacts() for part in artifact["parts"]]
        message = self._message("bare", parts or [_text("")])
        del message["taskId"]
        return message

    def _history(self) -> list[Json]:
        placed = [((sent["turn"], 0), sent["message"]) for sent in self.task.data["messages"]]
        placed += [
            ((turn.number, 1), self._pause_message(asked))
            for turn, result in self.turns
            if result.status == "interrupted" and (asked := without_waits(result.pending))
        ]
        history = [message for _, message in sorted(placed, key=lambda pair: pair[0])]
        current = self._status_message()
        return [*history, current] if current and current not in history else history

    def _status_message(self) -> Json | None:
        match self.task.status:
            case "interrupted":
                return self._pause_message(self.pending)
            case "aborted":
                text = ABORTED if self.turns[-1][1].status == "aborted" else "The task was canceled."
            case "error":
                text = self.turns[-1][1].reply or "the run failed"
            case "refused":
                text = self.turns[-1][0].notes[REJECTION] if self.turns else self.task.data["refusal"]
            case _:
                return None
        return self._message("end", [_text(text)])

    def _pause_message(self, pending: Sequence[Json]) -> Json:
        lines = describe_pauses(pending, lambda action: str(action["label"]))
        advice = _WAIT_FOR_STAFF if goes_on_by_itself(pending) else _HOW_TO_ANSWER
        text = f"The agent needs input before it can continue:\n{lines}\n{advice}"
        parts = [_text(text), {"kind": "data", "data": {"pending": list(pending)}}]
        return self._message([entry["id"] for entry in pending], parts)

    def _message(self, key: Any, parts: list[Json]) -> Json:
        return {
            "kind": "message",
            "messageId": self._id("message", key),
            "role": "agent",
            "taskId": self.task.id,
            "contextId": self.task.conversation_id,
            "parts": parts,
        }

    def _id(self, prefix: str, key: Any) -> str:
        """An id that is derived and not stored, so that every process gives the same one at every reading."""
        return f"{prefix}-{digest(self.task.id, key)[:32]}"


def load(storage: Storage, task_id: str, owner_key: str) -> TaskState | None:
    """The task as it is now, or `None` unless it is this owner's. It blocks."""
    task = storage.tasks.get(task_id)
    while task and task.owner_key == owner_key:
        conversation = storage.conversations.get(task.conversation_id)
        state = as_of(storage, task, conversation) if conversation else None
        # These reads share no transaction. If the task is the same before and after them, they agree with
        # each other. If it has changed, we read again.
        before, task = task, storage.tasks.get(task_id)
        if task == before:
            return state
    return None


def as_of(storage: Storage, task: TaskRecord, conversation: ConversationRecord) -> TaskState:
    """The task as it was when these two records were current. It blocks."""
    turns = []
    for number in range(task.data.get("first_turn", conversation.turn + 1), conversation.turn + 1):
        turn = storage.conversations.turn(conversation.id, number)
        if turn.task_id != task.id:
            break
        turns.append((turn, read_turn(storage, turn, until_revision=conversation.revision)))
    paused = task.status == "interrupted"
    pauses = storage.conversations.pauses(conversation.id) if paused else []
    return TaskState(task, conversation, turns, unanswered([pause for pause in pauses if not pause.is_wait]))


def without_waits(pending: Sequence[Json]) -> list[Json]:
    """A task does not show a `wait_for` or a sleep: it is simply still working."""
    return [entry for entry in pending if entry.get("event") != WAIT_EVENT]


def _text(text: str) -> Json:
    return {"kind": "text", "text": text}
