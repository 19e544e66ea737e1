"""Opening pauses and deciding them, as functions over a draft.

A turn may end with several pauses open. Answers are kept as they come, and the last one resumes the run.
Whether someone may answer, and with what, is checked before the commit, by `Service`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mekik_django.engine.rules import turns
from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.records import ConversationRecord, Decision, Pause, PauseRules, TurnRequest
from mekik_django.protocol.errors import Busy, NotInterrupted
from mekik_django.protocol.frames import interrupt_data, interrupt_frame, resolved_frame
from mekik_django.protocol.wire import encode, to_wire


def from_runtime(conversation_id: str, source_id: str, payload: Any) -> Pause:
    """A runtime's open interrupt. `open_all` gives it its place in the conversation."""
    envelope = payload.get("$mekik") if isinstance(payload, Mapping) else None
    rules = envelope.get("rules", {}) if isinstance(envelope, Mapping) else {}
    return Pause(
        conversation_id, source_id, 0, 0, to_wire(interrupt_data(payload)), PauseRules.from_stored(rules)
    )


def open_all(draft: Draft, pauses: Sequence[Pause]) -> None:
    """End the turn as interrupted."""
    conversation = draft.conversation
    for pause in pauses:
        timeout = pause.rules.timeout
        opened = replace(
            pause,
            occurrence=draft.storage.conversations.occurrences(conversation.id, pause.source_id) + 1,
            turn=conversation.turn,
            deadline=None if timeout is None else draft.now + int(timeout * 1000),
        )
        draft.opened.append(opened)
        draft.append([encode(interrupt_frame(opened.id, opened.shown))])
        draft.notify(
            "interrupt_opened",
            interrupt_id=opened.id,
            payload=opened.data.get("payload"),
            permission=opened.rules.permission or None,
        )
    turns.end(draft, "interrupted")
    conversation.due = _next_deadline(draft.opened)


def require_paused(conversation: ConversationRecord) -> None:
    if conversation.state == "running":
        raise Busy()
    if conversation.state != "paused":
        raise NotInterrupted()


def answer(
    draft: Draft, decisions: Mapping[str, Decision], meta: Mapping[str, Any] | None, *, door: str
) -> None:
    """Keep these answers, and resume once all are in. With no `meta`, the paused turn's carries over."""
    require_paused(draft.conversation)
    pauses = {pause.id: pause for pause in draft.storage.conversations.pauses(draft.conversation.id)}
    too_late = None
    for interrupt_id, decision in decisions.items():
        pause = pauses.get(interrupt_id)
        if pause is None or (pause.decision and (pause.decision.final or decision.final)):
            too_late = NotInterrupted(f"{interrupt_id} is already answered")
        elif pause.decision is None and _expired(pause, draft.now):
            too_late = NotInterrupted(f"the time to answer {interrupt_id} has run out")
        else:
            pauses[interrupt_id] = replace(pause, decision=decision)
            draft.decided.append(pauses[interrupt_id])
    # A customer's client answers every pause that it shows, and may not know that a deadline has settled one.
    # So their late answer is only skipped if another of theirs counts. Anyone else's is refused.
    if too_late and (not draft.decided or any(decision.final for decision in decisions.values())):
        raise too_late
    _resume_if_all_answered(draft, list(pauses.values()), meta, door)


def expire(draft: Draft) -> None:
    """Answer each pause whose deadline has passed with its default."""
    if draft.conversation.state != "paused":
        return
    pauses = draft.storage.conversations.pauses(draft.conversation.id)
    for index, pause in enumerate(pauses):
        if pause.decision is None and _expired(pause, draft.now):
            default = pause.rules.default
            pauses[index] = replace(pause, decision=Decision(default, default, "timeout"))
            draft.decided.append(pauses[index])
    _resume_if_all_answered(draft, pauses, None, "timeout")


def _resume_if_all_answered(
    draft: Draft, pauses: Sequence[Pause], meta: Mapping[str, Any] | None, door: str
) -> None:
    conversation = draft.conversation
    decided = [(pause, pause.decision) for pause in pauses if pause.decision]
    if len(decided) < len(pauses):
        conversation.due = _next_deadline(pauses)
        draft.unanswered = [pause.id for pause in pauses if pause.decision is None]
        return
    before = conversation.cursor
    draft.decided = [replace(pause, closed=True) for pause in pauses]
    for pause, decision in decided:
        draft.append([encode(resolved_frame(pause.id, _shown_answer(pause, decision.answer)))])
        draft.notify(
            "interrupt_resolved",
            interrupt_id=pause.id,
            answer=decision.answer,
            door=decision.door,
            user_pk=decision.user_pk,
        )
    if meta is None:
        # `mekik` holds what the app's `context=` returned, which is asked anew for each turn.
        meta = {key: value for key, value in draft.latest_turn().request.meta.items() if key != "mekik"}
    answers = {pause.source_id: pause.rules.bind(decision.value) for pause, decision in decided}
    turns.begin(draft, TurnRequest(meta, answers=answers), door=door, start=before)


def _shown_answer(pause: Pause, given: Any) -> Any:
    """The customer may see which button staff pressed, but not what they typed into a form."""
    buttons = [value for _, value in pause.buttons]
    private = pause.rules.form or ("ui" in pause.data and given not in buttons)
    return None if pause.rules.permission and private else given


def _expired(pause: Pause, now: int) -> bool:
    return pause.deadline is not None and pause.deadline <= now


def _next_deadline(pauses: Sequence[Pause]) -> int | None:
    return min((p.deadline for p in pauses if p.deadline is not None and p.decision is None), default=None)
