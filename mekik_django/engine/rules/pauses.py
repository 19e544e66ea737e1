"""Opening pauses and deciding them, as functions over a draft.

A turn may end with several pauses open. Answers are kept as they come, and the last one resumes the run.
Whether someone may answer, and with what, is checked before the commit, by `Service`.
"""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mekik_django.engine.rules import turns
from mekik_django.engine.rules.answers import REJECT, is_approved
from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.questions import ASK, DECIDE, TIMEOUT, WAIT, WITHDRAWN, Pause, Vote
from mekik_django.engine.rules.records import NAMED_PREFIX, ConversationRecord, TurnRequest
from mekik_django.protocol.errors import AlreadyApproved, Busy, Forbidden, NotInterrupted
from mekik_django.protocol.frames import Frame, interrupt_frame, resolved_frame, text_frame
from mekik_django.protocol.ids import mint
from mekik_django.protocol.wire import encode, to_wire


def open_all(draft: Draft, pauses: Sequence[Pause]) -> None:
    """Store and announce these pauses, and end the turn as interrupted."""
    conversation = draft.conversation
    for pause in pauses:
        timeout = pause.rules.timeout
        opened = replace(
            pause,
            occurrence=_next_occurrence(draft, pause),
            turn=conversation.turn,
            deadline=None if timeout is None else draft.now + int(timeout * 1000),
        )
        draft.opened.append(opened)
        draft.append([encode(interrupt_frame(opened.id, opened.shown))])
        if not opened.is_wait:
            draft.notify(
                "interrupt_opened",
                interrupt_id=opened.id,
                payload=opened.data.get("payload"),
                permission=opened.rules.permission or None,
            )
    turns.end(draft, "interrupted")
    draft.unanswered = list(draft.opened)
    conversation.due = _next_deadline(draft.opened)


def _next_occurrence(draft: Draft, pause: Pause) -> int:
    id = draft.conversation.id
    latest = draft.storage.conversations.occurrences(id, pause.source_id)
    if not latest and id.startswith(NAMED_PREFIX):
        # This id may have belonged to a conversation that was deleted, whose questions an old tab still
        # shows. Counting from a random number gives the new pauses other ids, so that tab cannot answer them.
        latest = secrets.randbelow(10**8)
    return latest + 1


def require_paused(conversation: ConversationRecord) -> None:
    if conversation.state == "running":
        raise Busy()
    if conversation.state != "paused":
        raise NotInterrupted()


def stored(draft: Draft) -> list[Pause]:
    """The open pauses as they were before this draft. This makes no query unless the run is paused."""
    conversation = draft.conversation
    return draft.storage.conversations.pauses(conversation.id) if conversation.state == "paused" else []


def undecided(pauses: Sequence[Pause]) -> list[Pause]:
    return [pause for pause in pauses if pause.decision is None]


def answer(
    draft: Draft,
    votes: Mapping[str, Vote],
    meta: Mapping[str, Any] | None,
    *,
    door: str,
    typed: Frame | None = None,
) -> None:
    """Keep these answers, and resume the run once every pause has one.

    If `meta` is `None`, the new turn keeps that of the paused turn. `typed` is the `text` frame that answers
    an `ask`, if the answer came as one.
    """
    require_paused(draft.conversation)
    pauses = {pause.id: pause for pause in stored(draft)}
    too_late = None
    for interrupt_id, vote in votes.items():
        pause = pauses.get(interrupt_id)
        if pause is None or (pause.decision and (pause.decision.final or vote.final)):
            too_late = NotInterrupted(f"{interrupt_id} is already answered")
        elif pause.decision is None and pause.has_expired(draft.now):
            too_late = NotInterrupted(f"the time to answer {interrupt_id} has run out")
        else:
            if pause.rules.check == ASK and not vote.final:
                turns.require_no_staff(draft.conversation)
                frame = typed or text_frame(mint("msg"), "user", vote.value, draft.now)
                turns.store_text(draft, frame, "answer")
            pauses[interrupt_id] = _count(pause, vote)
            draft.decided.append(pauses[interrupt_id])
    # A customer's client answers every pause that it shows, and may not know that a deadline has settled one.
    # So a customer's late answer is skipped in silence, as long as another of their answers counts. A late
    # answer from anyone else is always refused.
    if too_late and (not draft.decided or any(vote.final for vote in votes.values())):
        raise too_late
    _resume_if_all_answered(draft, list(pauses.values()), meta, door)


def _count(pause: Pause, vote: Vote) -> Pause:
    """The pause with one more vote. The vote decides it, unless it is an approval short of the quorum."""
    # A customer's new answer replaces their earlier one.
    earlier = pause.votes if vote.final else ()
    if not (pause.rules.quorum and vote.approved):
        return replace(pause, votes=(*earlier, vote), decision=vote)
    if any(other.data != vote.data for other in earlier if not other.void):
        # The earlier approvals were given for other data, so the count starts again.
        earlier = tuple(replace(other, void=True) for other in earlier)
    elif any(other.user_pk == vote.user_pk for other in pause.approvals):
        raise AlreadyApproved(f"you have approved {pause.id} already, and it waits for someone else")
    counted = replace(pause, votes=(*earlier, vote))
    return replace(counted, decision=vote) if len(counted.approvals) >= pause.rules.quorum else counted


def expire(draft: Draft) -> None:
    """Answer each pause whose deadline has passed with its default."""
    if pauses := stored(draft):
        late = [pause for pause in undecided(pauses) if pause.has_expired(draft.now)]
        defaults = {pause.id: Vote(pause.rules.default, pause.rules.default, TIMEOUT) for pause in late}
        settle(draft, pauses, defaults, door=TIMEOUT)


def settle(draft: Draft, pauses: Sequence[Pause], decisions: Mapping[str, Vote], *, door: str) -> None:
    """Decide some of the `stored` pauses without anyone's vote, and resume if no other is left."""
    pauses = [replace(pause, decision=decisions.get(pause.id, pause.decision)) for pause in pauses]
    draft.decided += [pause for pause in pauses if pause.id in decisions]
    _resume_if_all_answered(draft, pauses, None, door)


def withdraw(
    draft: Draft, *, door: str, user_pk: str | None, as_customer: bool, only: str | None = None
) -> None:
    """Answer the open decisions as withdrawn, or end the run if any other kind of pause is open.

    `only` names a pause that must be among them, so that a stale page cannot withdraw a later request.
    """
    require_paused(draft.conversation)
    pauses = stored(draft)
    left = undecided(pauses)
    if only is not None and only not in [pause.id for pause in left]:
        raise NotInterrupted(f"{only} is not open")
    if as_customer and any(pause.rules.check in (ASK, WAIT) for pause in left):
        raise Forbidden("the customer cannot withdraw while the agent asks for text or waits for something")
    withdrawal = Vote(None, None, WITHDRAWN, user_pk, final=not as_customer)
    if all(pause.rules.check == DECIDE for pause in left):
        rejection = replace(withdrawal, answer=REJECT, value=False)
        settle(draft, pauses, {pause.id: rejection for pause in left}, door=door)
    else:
        abandon(draft, pauses, withdrawal)


def abandon(draft: Draft, pauses: Sequence[Pause], withdrawal: Vote) -> None:
    """End a paused run as aborted. No node sees the answers that its other pauses have had."""
    draft.amended = [replace(pause, use="dropped") for pause in pauses if pause.decision]
    _close(draft, [(pause, pause.decision or withdrawal) for pause in pauses], aborted=True)
    turns.end(draft, "aborted")


def _resume_if_all_answered(
    draft: Draft, pauses: Sequence[Pause], meta: Mapping[str, Any] | None, door: str
) -> None:
    conversation = draft.conversation
    decided = [(pause, pause.decision) for pause in pauses if pause.decision]
    if len(decided) < len(pauses):
        conversation.due = _next_deadline(pauses)
        draft.unanswered = undecided(pauses)
        return
    before = conversation.cursor
    _close(draft, decided)
    if meta is None:
        # `mekik` holds what the app's `context=` returned, which is asked anew for each turn.
        meta = {key: value for key, value in draft.latest_turn().request.meta.items() if key != "mekik"}
    answers = {pause.source_id: pause.rules.bind(decision.value) for pause, decision in decided}
    turns.begin(draft, TurnRequest(meta, answers=answers), door=door, start=before)


def _close(draft: Draft, decided: Sequence[tuple[Pause, Vote]], *, aborted: bool = False) -> None:
    draft.decided = [replace(pause, decision=decision, closed=True) for pause, decision in decided]
    for pause, decision in decided:
        withdrawn = decision.door == WITHDRAWN
        shown = None if withdrawn else _shown_answer(pause, decision)
        timed_out = decision.door == TIMEOUT and not pause.is_wait
        frame = resolved_frame(pause.id, shown, withdrawn=withdrawn, aborted=aborted, timed_out=timed_out)
        draft.append([encode(frame)])
        if not pause.is_wait:
            draft.notify(
                "interrupt_resolved",
                interrupt_id=pause.id,
                answer=decision.answer,
                door=decision.door,
                user_pk=decision.user_pk,
            )


def _shown_answer(pause: Pause, decision: Vote) -> Any:
    """What the `interrupt_resolved` frame shows of the answer.

    The customer may see which button staff pressed, but not what they typed, nor an event's data.
    """
    rules, given = pause.rules, decision.answer
    if pause.is_wait:
        return None
    if rules.check == DECIDE and decision.final:
        return {"approved": is_approved(given)}
    if not rules.permission:
        return given
    if pressed := pause.pressed(to_wire(given)):
        return pressed[0]
    if rules.form or "ui" in pause.data:
        return None
    if not (isinstance(given, Mapping) and pause.votes):
        return given
    approved = pause.votes[-1].approved
    without_reason = {key: value for key, value in given.items() if key != "reason"}
    return without_reason if approved is None else {"approved": approved}


def _next_deadline(pauses: Sequence[Pause]) -> int | None:
    return min((pause.deadline for pause in undecided(pauses) if pause.deadline is not None), default=None)
