"""What every commit does after its own change, to keep other records in step with it."""

from collections.abc import Collection

from mekik_django.engine.rules import a2a_tasks, inputs, outbox, takeover
from mekik_django.engine.rules.draft import Change, Draft

#: Called with the draft and the new status, when a turn begins or ends. A hand-off holds the queue back, so
#: it comes first.
TURN_HOOKS = (takeover.follow_turn, inputs.follow_turn)


def apply(change: Change, draft: Draft, event_handlers: Collection[str]) -> None:
    """Fill a draft, ready to be saved. Every storage runs its changes through this."""
    change(draft)
    if status := draft.turn_status:
        for hook in TURN_HOOKS:
            hook(draft, status)
    draft.close_batch()
    a2a_tasks.follow(draft)
    for notice in draft.notices if event_handlers else ():
        outbox.report(draft, event_handlers, notice)
