"""A conversation's pauses, and their votes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from django.db.models import Prefetch, QuerySet
from django.utils import timezone

from mekik_django.engine.rules import questions
from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.questions import Pause
from mekik_django.engine.rules.records import digest
from mekik_django.ilmek import codec
from mekik_django.models import Interrupt, Vote
from mekik_django.stores.text import storable


class OrmPauseStore:
    def __init__(self, alias: str) -> None:
        self._alias = alias

    def pauses(self, conversation_id: str) -> list[Pause]:
        rows = Interrupt.objects.using(self._alias).filter(
            conversation_id=conversation_id, state__in=[Interrupt.State.OPEN, Interrupt.State.ANSWERED]
        )
        return self._with_votes(rows.order_by("id"))

    def last_pause(self, conversation_id: str, source_id: str) -> Pause | None:
        return next(iter(self._with_votes(self._newest_first(conversation_id, source_id)[:1])), None)

    def occurrences(self, conversation_id: str, source_id: str) -> int:
        return (
            self._newest_first(conversation_id, source_id).values_list("occurrence", flat=True).first() or 0
        )

    def _save_pauses(self, drafts: Sequence[Draft]) -> None:
        if opened := [pause for draft in drafts for pause in draft.opened]:
            Interrupt.objects.using(self._alias).bulk_create(map(_new_interrupt, opened))
        for draft in drafts:
            for pause in draft.decided:
                self._save_votes(pause)
                self._save_decision(pause)
            for pause in draft.amended:
                self._row_of(pause).update(use=pause.use, deadline=pause.deadline)

    def _save_votes(self, pause: Pause) -> None:
        """A commit adds at most one vote, which may void or replace the earlier ones."""
        if not pause.votes or (vote := pause.votes[-1]).stored:
            return
        pk = self._row_of(pause).values_list("pk", flat=True).get()
        earlier = Vote.objects.using(self._alias).filter(interrupt=pk)
        if not vote.final:
            earlier.delete()
        elif len(pause.votes) > 1 and pause.votes[-2].void:
            earlier.update(void=True)
        _new_vote(pk, vote).save(using=self._alias)

    def _save_decision(self, pause: Pause) -> None:
        if (decision := pause.decision) is None:
            return
        state = Interrupt.State.CLOSED if pause.closed else Interrupt.State.ANSWERED
        values: dict[str, Any] = {}
        if not decision.stored:
            # Release 0.1.0 reads this document, and fails on any other key.
            document = {"answer": decision.answer, "value": decision.value, "final": decision.final}
            values |= {"decision": codec.dumps(document), "door": decision.door}
            values |= {"answered_by": decision.user_pk, "answered_at": timezone.now()}
        self._row_of(pause).update(state=state, **values)

    def _newest_first(self, conversation_id: str, source_id: str) -> QuerySet[Interrupt]:
        rows = Interrupt.objects.using(self._alias)
        return rows.filter(conversation_id=conversation_id, source_key=digest(source_id)).order_by(
            "-occurrence"
        )

    def _row_of(self, pause: Pause) -> QuerySet[Interrupt]:
        return self._newest_first(pause.conversation_id, pause.source_id).filter(occurrence=pause.occurrence)

    def _with_votes(self, rows: QuerySet[Interrupt]) -> list[Pause]:
        rows = rows.prefetch_related(Prefetch("votes", Vote.objects.using(self._alias)))
        return [replace(row.record, votes=tuple(vote.record for vote in row.votes.all())) for row in rows]


def _new_interrupt(pause: Pause) -> Interrupt:
    document = {"source_id": pause.source_id, "data": pause.data, "rules": pause.rules.as_stored()}
    object_model, object_pk = pause.rules.obj or ("", "")
    return Interrupt(
        conversation_id=pause.conversation_id,
        source_key=digest(pause.source_id),
        occurrence=pause.occurrence,
        turn_number=pause.turn,
        document=codec.dumps(document),
        permission=pause.rules.permission or "",
        object_model=object_model,
        object_pk=object_pk,
        is_wait=pause.is_wait,
        deadline=pause.deadline,
    )


def _new_vote(interrupt_pk: int, vote: questions.Vote) -> Vote:
    document = {"answer": vote.answer, "reason": vote.reason, "data": vote.data, "labels": vote.labels}
    return Vote(
        interrupt_id=interrupt_pk,
        user_id=vote.user_pk,
        by_customer=not vote.final,
        door=vote.door,
        approved=vote.approved,
        reason=storable(vote.reason),
        document=codec.dumps(document),
    )
