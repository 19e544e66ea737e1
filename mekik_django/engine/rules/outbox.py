"""A conversation's outbox: events that are written in the commit that causes them, and delivered later.

Each target gets a conversation's events in order, so only the oldest for a target is ever tried. An attempt
holds a lease, as a turn does. A delivery is removed only after it has succeeded, so each event arrives at
least once.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.records import Delivery, Notice, digest
from mekik_django.protocol.errors import BadRequest
from mekik_django.protocol.ids import mint

#: The wait after a failure doubles from one second up to an hour, so these attempts span about a day.
MAX_ATTEMPTS = 36
LONGEST_WAIT_SECONDS = 3600
#: The prefix of an A2A push notification's target. A handler's dotted path has no colon, so the two never
#: clash.
PUSH = "push:"


def push_target(task_id: str, config_id: str) -> str:
    return f"{PUSH}{task_id}:{digest(config_id)[:16]}"


def add(draft: Draft, targets: Collection[str], name: str, data: Mapping[str, Any]) -> None:
    conversation, event_id = draft.conversation, mint("event")
    for target in dict.fromkeys(targets):
        key = digest(event_id, target)
        draft.new_deliveries.append(Delivery(key, conversation.id, target, event_id, name, data, draft.now))
        conversation.outbox_due, draft.wake = draft.now, True


def report(draft: Draft, handlers: Collection[str], notice: Notice) -> None:
    add(draft, handlers, notice.name, notice.details)


def claim(draft: Draft, lease_seconds: float) -> None:
    """Lease each delivery that is due and next for its target.

    The caller finds them in `draft.deliveries`.
    """
    times = []
    for delivery in draft.storage.outbox.next_up(draft.conversation.id):
        if delivery.due is not None and delivery.due <= draft.now:
            draft.deliveries[delivery.key] = delivery = _claimed(delivery, draft.now, lease_seconds)
        if delivery.due is not None:
            times.append(delivery.due)
    draft.conversation.outbox_due = min(times, default=None)


def _claimed(delivery: Delivery, now: int, lease_seconds: float) -> Delivery:
    if delivery.holder:
        delivery = replace(delivery, holder="", error="the attempt was cut off")
        if delivery.attempts >= MAX_ATTEMPTS:
            return replace(delivery, due=None)
    due = now + int(lease_seconds * 1000)
    return replace(delivery, holder=mint("lease"), attempts=delivery.attempts + 1, due=due)


def renew(draft: Draft, claimed: Delivery, lease_seconds: float) -> None:
    if _is_held(draft, claimed):
        draft.deliveries[claimed.key] = replace(claimed, due=draft.now + int(lease_seconds * 1000))


def finish(draft: Draft, claimed: Delivery, error: str) -> None:
    """Record how an attempt ended, unless its lease has passed to another worker. No `error` is a success."""
    if not _is_held(draft, claimed):
        return
    wait = min(2 ** (claimed.attempts - 1), LONGEST_WAIT_SECONDS)
    due = draft.now + wait * 1000 if claimed.attempts < MAX_ATTEMPTS else None
    draft.deliveries[claimed.key] = replace(claimed, holder="", error=error, due=due) if error else None
    draft.conversation.outbox_due = draft.now


def retry(draft: Draft, key: str) -> None:
    draft.deliveries[key] = replace(_at_rest(draft, key), due=draft.now)


def discard(draft: Draft, key: str) -> None:
    _at_rest(draft, key)
    draft.deliveries[key] = None


def _at_rest(draft: Draft, key: str) -> Delivery:
    """The delivery that staff want to retry or discard. Raises `BadRequest` if it is gone or being tried.

    It also has a worker look into the outbox, since either action may let a delivery go.
    """
    delivery = draft.storage.outbox.get(key)
    if delivery is None:
        raise BadRequest("it has been delivered or discarded meanwhile")
    if delivery.holder and delivery.due is not None and delivery.due > draft.now:
        raise BadRequest("it is being tried right now")
    draft.conversation.outbox_due, draft.wake = draft.now, True
    return replace(delivery, holder="")


def _is_held(draft: Draft, claimed: Delivery) -> bool:
    stored = draft.storage.outbox.get(claimed.key)
    return stored is not None and stored.holder == claimed.holder
