"""What every commit does after its own change, to keep other records in step with it."""

from collections.abc import Collection

from mekik_django.engine.rules import a2a_tasks, inputs, outbox, takeover
from mekik_django.engine.rules.draft import Change, Draft

#: Each is called with every draft. The order matters: once `takeover.follow` has passed the conversation to
#: staff, `inputs.follow` must not release a queued message.
HOOKS = (takeover.follow, inputs.follow, a2a_tasks.follow)


def apply(change: Change, draft: Draft, event_handlers: Collection[str]) -> None:
    """Fill a draft, ready to be saved. Every storage runs its changes through this."""
    change(draft)
    draft.close_batch()
    for hook in HOOKS:
        hook(draft)
    for notice in draft.notices if event_handlers else ():
        outbox.report(draft, event_handlers, notice)
