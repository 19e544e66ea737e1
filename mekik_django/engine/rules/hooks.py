"""Functions that run in each commit that begins or ends a turn, to keep other records in step with it."""

from mekik_django.engine.rules import a2a_tasks
from mekik_django.engine.rules.draft import Change, Draft

#: Each is called with the draft and the turn's new status.
TURN_HOOKS = (a2a_tasks.follow_turn,)


def apply(change: Change, draft: Draft) -> None:
    """Fill a draft, ready to be saved. Every storage runs its changes through this."""
    change(draft)
    if status := draft.turn_status:
        for hook in TURN_HOOKS:
            hook(draft, status)
    draft.close_batch()
