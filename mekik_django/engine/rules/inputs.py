"""What a conversation accepts while it cannot act on it yet: messages, posts, events and timers.

Each waits in the mailbox. `catch_up` acts on whatever can be acted on, and a worker commits it when the
conversation's `mailbox_due` has come.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

from mekik_django.engine.rules import files, mailbox, pauses, turns
from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.questions import ASK, Pause, Vote
from mekik_django.engine.rules.records import MAX_QUEUED, Mail, TurnRequest, mail_key
from mekik_django.protocol.attachments import files_in
from mekik_django.protocol.errors import AlreadyPosted, OverBudget, RateLimited
from mekik_django.protocol.frames import Frame, text_frame
from mekik_django.protocol.history import words_in
from mekik_django.protocol.ids import mint

#: How many of each may wait in one conversation.
MAX_EVENTS, MAX_TIMERS = 100, 100
#: The `door` of a turn that a delayed `send` began, and of one that an event resumed.
TIMER, EVENT = "timer", "event"

When = timedelta | datetime


def receive(
    draft: Draft,
    frame: Frame,
    meta: Mapping[str, Any],
    *,
    door: str,
    client_key: str | None,
    queues: bool,
    over_budget: str | None,
) -> None:
    """Take a message from the customer, unless its client id was accepted before.

    Without `queues`, the message is refused while a turn runs or a pause is open. `over_budget` is the
    sentence for an owner whose budget is spent. If it is given, the message is refused with it, unless the
    message answers an `ask` or goes to staff.
    """
    conversation, text = draft.conversation, frame["data"]["text"]
    is_new = client_key == draft.new_client_key
    if client_key and not is_new and draft.storage.conversations.accepted(conversation.id, client_key):
        return
    key = mail_key(conversation.id, "message", client_key or frame["id"])
    files.send(draft, frame)
    if conversation.is_with_staff:
        turns.store_text(draft, frame, "staff")
        mailbox.add_missed(draft, key, role="user", text=text, files=files_in(frame))
    elif question := _open_ask(draft):
        vote = Vote(text, text, door, conversation.owner.user_pk, final=False)
        pauses.answer(draft, {question.id: vote}, meta, door=door, typed=frame)
        mailbox.spend(draft, key)
    elif over_budget is not None:
        raise OverBudget(over_budget)
    elif (queues and not conversation.is_free) or (conversation.queued and conversation.is_free):
        if conversation.queued >= MAX_QUEUED:
            raise RateLimited(f"{MAX_QUEUED} messages are waiting for their turn already")
        _queue(draft, key, frame, meta, door, client_key)
    else:
        turns.say(draft, frame, meta, door=door, client_key=client_key)


def owners_meta(draft: Draft) -> dict[str, Any]:
    """The `meta` of a turn that the server starts. It holds the `auth` claims of the owner's latest turn."""
    meta = draft.latest_turn().request.meta if draft.conversation.turn else {}
    return {"auth": meta["auth"]} if "auth" in meta else {}


def post(draft: Draft, frames: Sequence[Frame], *, remember: bool, once: str | None = None) -> None:
    """Add posted frames to the transcript.

    With `remember`, the agent is told of them in its next turn. `once` is then an id for a single frame, and
    posting under the same id again raises `AlreadyPosted`.
    """
    for frame in frames if remember else ():
        key = mail_key(draft.conversation.id, "post", once or mint("post"))
        if once and draft.storage.mailbox.get(key):
            raise AlreadyPosted("that message is posted already")
        author = frame.get("author", "")
        role = "staff" if author else "assistant"
        mailbox.add_missed(draft, key, role=role, text=words_in(frame), author=author)
    turns.post(draft, frames)
    draft.conversation.posted_seq = draft.conversation.last_seq


def deliver(draft: Draft, name: str, data: Any, event_id: str) -> None:
    """Take an event, unless its id was seen before."""
    key = mail_key(draft.conversation.id, "event", event_id)
    if draft.storage.mailbox.get(key):
        return
    mailbox.put(draft, key, "event", {"name": name, "data": data, "id": event_id})
    _feed_waits(draft)
    if len(mailbox.waiting(draft, "event")) > MAX_EVENTS:
        raise RateLimited(f"{MAX_EVENTS} events are kept already, and no wait_for has taken them")


def set_timer(
    draft: Draft, kind: Literal["post", "send"], data: Mapping[str, Any], after: When, name: str | None
) -> None:
    """Schedule a post or a message. It replaces any timer of the same name, of either kind."""
    if isinstance(after, timedelta):
        due = draft.now + after // timedelta(milliseconds=1)
    else:
        due = int(after.timestamp() * 1000)
    key = mail_key(draft.conversation.id, "timer", mint("timer") if name is None else name)
    mailbox.put_for_later(draft, key, kind, {**data, "key": name}, time=due)
    if len(mailbox.waiting(draft, "post", "send")) > MAX_TIMERS:
        raise RateLimited(f"the conversation has {MAX_TIMERS} timers already")
    mailbox.look_at(draft, due)


def cancel_timer(draft: Draft, name: str) -> None:
    if draft.storage.mailbox.get(key := mail_key(draft.conversation.id, "timer", name)):
        mailbox.remove(draft, key)
        # A worker that looks into the mailbox works out `mailbox_due` anew. The cancelled timer's time would
        # otherwise stay there, and keep the conversation from being pruned.
        mailbox.look_at(draft, draft.now)


def catch_up(draft: Draft) -> None:
    """Act on all that has come due.

    The mailbox goes first, so that an event which came in time wins over the deadline of its wait.
    """
    due = draft.conversation.mailbox_due
    if due is not None and due <= draft.now:
        _open_mailbox(draft)
    # `pauses.stored` does not see this draft's own changes, so one draft can settle pauses only once. If an
    # event has just settled one, the next poll deals with the deadlines.
    if not draft.decided:
        pauses.expire(draft)


def _open_mailbox(draft: Draft) -> None:
    """Fire the timers that are due, feed events to the waits, and begin the first queued message's turn."""
    conversation = draft.conversation
    conversation.mailbox_due = None
    for timer in sorted(mailbox.waiting(draft, "post", "send"), key=lambda timer: timer.time):
        if timer.time <= draft.now:
            _fire(draft, timer)
        else:
            mailbox.look_at(draft, timer.time)
    _feed_waits(draft)
    if conversation.queued and conversation.is_free:
        _begin_next(draft)


def follow(draft: Draft) -> None:
    """Have a worker look into the mailbox if something in it may now be acted on.

    That is so when the conversation is free for a queued message, and when a wait opens, since its event may
    have come early.
    """
    conversation = draft.conversation
    if (conversation.queued and conversation.is_free) or any(pause.rules.event for pause in draft.opened):
        mailbox.look_at(draft, draft.now)


def _open_ask(draft: Draft) -> Pause | None:
    asks = (pause for pause in pauses.undecided(pauses.stored(draft)) if pause.rules.check == ASK)
    return next((pause for pause in asks if not pause.has_expired(draft.now)), None)


def _queue(
    draft: Draft, key: str, frame: Frame, meta: Mapping[str, Any], door: str, client_key: str | None
) -> None:
    turns.store_text(draft, frame, "queued")
    message = {"id": frame["id"], "text": frame["data"]["text"], "meta": meta}
    if attached := files_in(frame):
        message["files"] = attached
    mailbox.put_for_later(draft, key, "message", {**message, "door": door, "client_key": client_key})
    draft.conversation.queued += 1


def _begin_next(draft: Draft) -> None:
    first, *others = mailbox.waiting(draft, "message")
    mailbox.remove(draft, first.key)
    draft.conversation.queued = len(others)
    message, draft.cause = first.data, first.data.get("cause")
    turns.begin_afresh(
        draft,
        TurnRequest(message["meta"], text=message["text"], files=message.get("files")),
        overtaken="overtaken" in message,
        door=message["door"],
        start=draft.conversation.cursor,
        client_key=message["client_key"],
        message_id=message["id"],
    )


def _fire(draft: Draft, timer: Mail) -> None:
    mailbox.remove(draft, timer.key)
    if timer.kind == "post":
        frames = [{**frame, "timestamp": draft.now} for frame in timer.data["frames"]]
        post(draft, frames, remember=timer.data["remember"])
    else:
        # The message was accepted when its timer was set, and no caller is left to hear a refusal. So it is
        # queued even if the app does not queue, and even if the queue is full.
        frame = text_frame(mint("msg"), "user", timer.data["text"], draft.now)
        key = mail_key(draft.conversation.id, "message", frame["id"])
        draft.cause = timer.data.get("cause")
        _queue(draft, key, frame, owners_meta(draft), TIMER, None)
        draft.cause = None


def _feed_waits(draft: Draft) -> None:
    """Give each open wait the oldest event of its name that came in time."""
    stored = pauses.stored(draft)
    waits = [pause for pause in pauses.undecided(stored) if pause.rules.event]
    events = mailbox.waiting(draft, "event") if waits else []
    fed = {}
    for wait in waits:
        fitting = (e for e in events if e.data["name"] == wait.rules.event and not wait.has_expired(e.time))
        if event := next(fitting, None):
            events.remove(event)
            mailbox.spend(draft, event.key)
            fed[wait.id] = Vote(event.data["data"], event.data["data"], EVENT)
    if fed:
        pauses.settle(draft, stored, fed, door=EVENT)
