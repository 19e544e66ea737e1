"""An owner's list of conversations: which are in it, and what it says of each."""

from collections.abc import Sequence
from typing import Literal

from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.pauses import undecided
from mekik_django.engine.rules.questions import Pause
from mekik_django.engine.rules.records import ConversationRecord
from mekik_django.protocol.frames import Frame

MAX_LISTED = 50


def entry(conversation: ConversationRecord, updated: int, pauses: Sequence[Pause]) -> Frame:
    read = conversation.read_seq
    return {
        "id": conversation.id,
        "title": conversation.title,
        "updatedAt": updated,
        "waiting": waits_for(conversation, pauses),
        "unread": read is not None and read < conversation.last_seq,
    }


def mark_read(draft: Draft, seq: int) -> None:
    """Note that the owner has read up to `seq`. The mark never moves back: another tab may have seen more."""
    conversation = draft.conversation
    conversation.read_seq = max(conversation.read_seq or 0, min(seq, conversation.last_seq))


def waits_for(
    conversation: ConversationRecord, pauses: Sequence[Pause]
) -> Literal["customer", "staff", "event"] | None:
    """Who or what must act before the conversation can go on, or `None` if it waits for nothing."""
    unanswered = undecided(pauses)
    if conversation.is_with_staff:
        return "staff"
    if any(not (pause.is_wait or pause.rules.permission) for pause in unanswered):
        return "customer"
    if any(pause.rules.permission for pause in unanswered):
        return "staff"
    return "event" if unanswered else None
