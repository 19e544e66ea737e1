"""Lets the test client skip ahead in time.

The real clock is the database's and cannot be moved, so the stored times are moved back instead.
"""

from dataclasses import replace
from datetime import timedelta

from mekik_django.engine.rules import mailbox, pauses
from mekik_django.engine.rules.draft import Draft


def pass_time(draft: Draft, time: timedelta) -> None:
    """Make every timer, deadline and retry of the conversation come due earlier by `time`."""
    conversation, milliseconds = draft.conversation, time // timedelta(milliseconds=1)
    for mail in mailbox.waiting(draft, "post", "send", "event"):
        mailbox.put(draft, mail.key, mail.kind, mail.data, time=mail.time - milliseconds)
    mailbox.look_at(draft, draft.now)
    left = pauses.undecided(pauses.stored(draft))
    timed = [(pause, pause.deadline) for pause in left if pause.deadline is not None]
    draft.amended = [replace(pause, deadline=deadline - milliseconds) for pause, deadline in timed]
    if timed and conversation.due is not None:
        conversation.due -= milliseconds
    for delivery in draft.storage.outbox.next_up(conversation.id):
        if delivery.due is not None and not delivery.holder:
            draft.deliveries[delivery.key] = replace(delivery, due=delivery.due - milliseconds)
            conversation.outbox_due = draft.now
