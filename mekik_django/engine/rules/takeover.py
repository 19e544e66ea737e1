"""A person in the agent's place, as functions over a draft.

    none --ask_for_staff--> asked --the turn ends--> wanted --take_over--> held --hand_back--> none

Staff may also take over unasked, and hand back a conversation that nobody took. While it is wanted or held,
`inputs.receive` starts no turn for a message.
"""

from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.records import one_line
from mekik_django.protocol.errors import Busy, Forbidden

REASON_LENGTH = 200


def ask_for_staff(draft: Draft, reason: str) -> None:
    conversation = draft.conversation
    if not conversation.is_with_staff:
        conversation.takeover, conversation.takeover_reason = "asked", one_line(reason, REASON_LENGTH)
        draft.active = True


def follow(draft: Draft) -> None:
    """Once the turn that called `hand_off` has ended, make the conversation wait for staff."""
    conversation = draft.conversation
    if conversation.takeover == "asked" and conversation.state != "running":
        conversation.takeover, conversation.takeover_since = "wanted", draft.now
        draft.active = True
        draft.notify("handed_off", reason=conversation.takeover_reason)


def take_over(draft: Draft, user_pk: str) -> None:
    conversation = draft.conversation
    if conversation.staff_pk not in ("", user_pk):
        raise Busy("someone else holds the conversation")
    if not conversation.staff_pk:
        conversation.takeover, conversation.takeover_since = "held", draft.now
        conversation.staff_pk = user_pk
        draft.active = True


def hand_back(draft: Draft, user_pk: str | None) -> None:
    """Give the conversation back to the agent. With `user_pk`, it is refused if someone else holds it."""
    conversation = draft.conversation
    if user_pk is not None and conversation.staff_pk not in ("", user_pk):
        raise Forbidden("someone else holds the conversation")
    if conversation.is_with_staff:
        conversation.takeover = ""
        conversation.staff_pk = conversation.takeover_reason = ""
        conversation.takeover_since = None
        draft.active = True
