"""How an A2A task follows its turns. Any process may end a turn, so this cannot live in the A2A door."""

from mekik_django.engine.rules import outbox, pauses, turns
from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.questions import WITHDRAWN, Vote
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


def follow(draft: Draft) -> None:
    """Give the conversation's task the status that this change leaves it in, and notify its caller."""
    conversation, status = draft.conversation, draft.turn_status
    if conversation.task_id:
        if draft.unanswered and all(pause.is_wait for pause in draft.unanswered):
            # The caller has nothing to answer, so to them the task is still working.
            draft.task_statuses[conversation.task_id] = "running"
        elif status:
            is_refused = status == "error" and _was_rejected(draft)
            draft.task_statuses[conversation.task_id] = "refused" if is_refused else status
    if conversation.pushes:
        for task_id, new_status in draft.task_statuses.items():
            _push(draft, task_id, new_status)


def _push(draft: Draft, task_id: str, status: str) -> None:
    stored = draft.storage.tasks.get(task_id)
    task = next((task for task in draft.tasks if task.id == task_id), stored)
    if task and status != (stored or task).status:
        targets = [outbox.push_target(task_id, config_id) for config_id in task.data.get("push", ())]
        # The notification is built later, when it is sent. This lets it show the task as it is now.
        place = {"turn": draft.conversation.turn, "revision": draft.conversation.revision}
        outbox.add(
            draft, targets, STATES[status], {"task": task_id, "status": status, "time": draft.now, **place}
        )


def cancel(draft: Draft, task_id: str) -> None:
    """Cancel an A2A task. A task that has ended is left as it is."""
    task = draft.storage.tasks.get(task_id)
    if task and task.status == "running" and draft.conversation.state == "paused":
        # A task counts as running while its run waits for an event or a time.
        withdrawal = Vote(None, None, WITHDRAWN, draft.conversation.owner.user_pk, final=False)
        pauses.abandon(draft, pauses.stored(draft), withdrawal)
    elif task and task.status == "running":
        turns.abort(draft)
    elif task and task.status == "interrupted":
        # The pause stays open for the conversation's other doors, but no longer moves this task.
        draft.conversation.task_id = ""
        draft.active = True
        draft.task_statuses[task_id] = "aborted"
        # The conversation is still paused, but whoever follows the task, in any process, waits for a `run`
        # frame. Repeating the last one makes them read the task's new status.
        draft.append_transient(run_frame("interrupted"))


def _was_rejected(draft: Draft) -> bool:
    return REJECTION in (draft.turn_changes.get("notes") or draft.latest_turn().notes)
