"""How an A2A task follows its turns. Any process may end a turn, so this cannot live in the A2A door."""

from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.records import Status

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


def _was_rejected(draft: Draft) -> bool:
    return REJECTION in (draft.turn_changes.get("notes") or draft.latest_turn().notes)
