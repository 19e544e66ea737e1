"""A conversation's mailbox, as a draft sees and changes it.

Mail leaves the mailbox in the very draft that acts on it, so it is acted on once, whichever process dies.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.records import Mail, MailKind
from mekik_django.protocol.frames import Frame
from mekik_django.protocol.ids import mint

#: The agent is told only the latest messages that it missed: this many, each cut to this many characters.
MAX_MISSED, MAX_MISSED_TEXT = 50, 4000
#: What the model reads before a queued message if staff and the customer have talked since it was written.
#: The model would otherwise take a request that was settled or corrected for the customer's latest word.
OVERTAKEN = (
    "[The next message had to wait. The customer wrote it before the exchange with staff above, "
    "which may have answered or corrected it.]"
)


def waiting(draft: Draft, *kinds: MailKind) -> list[Mail]:
    """The mail of these kinds in the order that it came, including this draft's own changes."""
    stored = draft.storage.mailbox.waiting(draft.conversation.id, kinds)
    kept = [mail for mail in stored if mail.key not in draft.mail]
    return kept + [mail for mail in draft.mail.values() if mail and mail.kind in kinds]


def put(draft: Draft, key: str, kind: MailKind, data: Mapping[str, Any], *, time: int | None = None) -> None:
    """Add mail at the end of the mailbox, in place of any that has the same key."""
    draft.mail.pop(key, None)
    draft.mail[key] = Mail(key, kind, draft.now if time is None else time, data)
    draft.active = True


def put_for_later(draft: Draft, key: str, kind: MailKind, data: Mapping[str, Any], **when: int) -> None:
    """Add mail that will begin a turn. That turn joins the trace of the request that is being served."""
    put(draft, key, kind, {**data, "cause": draft.cause} if draft.cause else data, **when)


def remove(draft: Draft, key: str) -> None:
    draft.mail[key] = None
    draft.active = True


def spend(draft: Draft, key: str) -> None:
    """Keep only the key, so that the same thing is not accepted again."""
    put(draft, key, "spent", {})


def look_at(draft: Draft, time: int) -> None:
    """Have a worker look into the mailbox at this time, if not sooner."""
    due = draft.conversation.mailbox_due
    draft.conversation.mailbox_due = time if due is None else min(due, time)
    draft.wake |= time <= draft.now


def add_missed(
    draft: Draft, key: str, *, role: str, text: str, author: str = "", files: Sequence[Frame] = ()
) -> None:
    """Keep something that was said while the agent was not listening, to tell it in its next turn."""
    if draft.conversation.has_missed:
        for mail in waiting(draft, "missed")[: 1 - MAX_MISSED]:
            spend(draft, mail.key)
    # Staff and the customer are talking, which may make the queued messages out of date.
    if draft.conversation.queued and role != "assistant":
        for mail in waiting(draft, "message"):
            put(draft, mail.key, "message", {**mail.data, "overtaken": True}, time=mail.time)
    said = {"id": key, "role": role, "text": text[:MAX_MISSED_TEXT], "author": author}
    put(draft, key, "missed", {**said, "files": files} if files else said)
    draft.conversation.has_missed = True


def take_missed(draft: Draft, *, overtaken: bool) -> list[Mapping[str, Any]]:
    """Remove and return what the agent has missed, for a turn that a message begins.

    The message is `overtaken` if staff and the customer have talked since it was queued.
    """
    conversation = draft.conversation
    missed: list[Mapping[str, Any]] = []
    if conversation.turn and not conversation.begun:
        # The last turn ended before its graph had stored anything, so the agent has forgotten what that turn
        # told it.
        missed += draft.latest_turn().request.missed or ()
    if conversation.has_missed:
        for mail in waiting(draft, "missed"):
            missed.append(mail.data)
            spend(draft, mail.key)
        conversation.has_missed = False
    missed = missed[-MAX_MISSED:]
    if overtaken:
        missed.append({"id": mint("note"), "role": "assistant", "text": OVERTAKEN, "author": ""})
    return missed
