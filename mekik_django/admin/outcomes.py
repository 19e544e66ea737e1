"""What came of an answer: how the turn that it began has gone."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Exists, OuterRef, Q, Subquery, Value
from django.db.models.functions import Coalesce, Left
from django.db.models.lookups import Exact

from mekik_django.models import Interrupt, Turn

#: How the stored request of a turn begins, if that turn carries answers.
_RESUMES = '{"answers":'


@dataclass(frozen=True)
class Outcome:
    #: The turn that the answer began, or its latest retry.
    turn: Turn
    can_retry: bool


def outcomes_of(rows: Sequence[Interrupt]) -> dict[int, Outcome]:
    """The outcome of each closed interrupt, by its primary key. It takes at most one query."""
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


def failed_afterwards() -> Q:
    """A filter for the staff decisions after which the turn failed, and has not been retried with success."""
    turns = Turn.objects.filter(conversation=OuterRef("conversation"))
    failed = Q(status="error", request__startswith=_RESUMES)
    # If the first turn after the failures carries answers too, it is a retry that did not fail.
    afterwards = turns.filter(~failed, number__gt=OuterRef("turn_number")).order_by("number")
    begins = Subquery(afterwards.values_list(Left("request", len(_RESUMES)))[:1])
    return (
        ~Q(permission="")
        & Q(Exists(turns.filter(failed, number=OuterRef("turn_number") + 1)))
        & ~Q(Exact(Coalesce(begins, Value("")), _RESUMES))
    )
