"""What came of an answer: how the turn that it began has gone."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Exists, OuterRef, Q

from mekik_django.models import Conversation, Interrupt, Turn

#: How the stored request of a turn begins, if that turn carries answers.
_RESUMES = '{"answers":'


@dataclass(frozen=True)
class Outcome:
    #: The turn that the answer began, or its latest retry.
    turn: Turn
    can_retry: bool


def outcomes_of(rows: Sequence[Interrupt]) -> dict[int, Outcome]:
    """By the interrupt's primary key, for those that are closed. It takes at most one query."""
    closed = [(row, row.conversation) for row in rows if row.conversation and row.state == row.State.CLOSED]
    if not closed:
        return {}
    later = Q()
    for row, conversation in closed:
        later |= Q(conversation=conversation, number__gt=row.turn_number)
    resumed = Turn.objects.using(rows[0]._state.db).filter(later, request__startswith=_RESUMES)
    turns = {(turn.conversation_id, turn.number): turn for turn in resumed.defer("request", "notes")}
    found = {}
    for row, conversation in closed:
        turn = turns.get((conversation.id, row.turn_number + 1))
        # A turn that carries answers, right after one that failed, is its retry.
        while turn and turn.status == "error" and (retry := turns.get((conversation.id, turn.number + 1))):
            turn = retry
        if turn:
            found[row.pk] = Outcome(turn, turn.status == "error" and turn.number == conversation.turn_number)
    return found


def awaits_retry() -> Q:
    """The staff decisions whose turn failed, and can still be retried."""
    resume = Turn.objects.filter(
        conversation=OuterRef("pk"), number=OuterRef("turn_number"), request__startswith=_RESUMES
    )
    failed = Conversation.objects.filter(Exists(resume), state=Conversation.State.FAILED)
    asked_later = Interrupt.objects.filter(
        conversation=OuterRef("conversation"), turn_number__gt=OuterRef("turn_number")
    )
    return Q(conversation__in=failed) & ~Q(permission="") & ~Q(Exists(asked_later))
