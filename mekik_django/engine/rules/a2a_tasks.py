"""How an A2A task follows its turns. Any process may end a turn, so this cannot live in the A2A door."""

from mekik_django.engine.rules import turns
from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.records import Status
from mekik_django.protocol.frames import run_frame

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


def follow_turn(draft: Draft, status: Status) -> None:
    """Give the turn's new status to its task, if it has one."""
    if task_id := draft.conversation.task_id:
        draft.task_statuses[task_id] = "refused" if status == "error" and _was_rejected(draft) else status


def cancel(draft: Draft, task_id: str) -> None:
    task = draft.storage.tasks.get(task_id)
    if task and task.status == "running":
        turns.abort(draft)
    elif task and task.status == "interrupted":
        # The pause stays open for the conversation's other doors, but no longer moves this task.
        draft.conversation.task_id = ""
        draft.active = True
        draft.task_statuses[task_id] = "aborted"
        # The conversation is still paused. Saying so again wakes whoever follows the task, in any process.
        draft.append_transient(run_frame("interrupted"))


def _was_rejected(draft: Draft) -> bool:
    return REJECTION in (draft.turn_changes.get("notes") or draft.latest_turn().notes)
