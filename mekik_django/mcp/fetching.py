"""What became of a call after it returned: staff decided, a wait ended, or the caller was cut off.

Reading it starts no turn and stores nothing, so a caller may ask as often as it likes.
"""

from dataclasses import replace
from functools import partial

from mekik_django.doors.results import TurnResult, goes_on_by_itself, read_turn, unanswered
from mekik_django.engine.rules.records import ConversationRecord, TurnRecord
from mekik_django.engine.service import Service
from mekik_django.protocol.errors import IncompleteResume, NotInterrupted

#: How many of the latest turns are searched. Each costs a query.
LOOK_BACK = 50


async def fetch(service: Service, conversation_id: str, *, wait: bool) -> TurnResult:
    """The outcome of the caller's latest call. With `wait`, wait for a running turn. Raises `NotFound`."""
    storage = service.app.storage
    while True:
        found = await service.snapshot(conversation_id)
        conversation = found.conversation
        turns = await storage.read(partial(_turns, service, conversation))
        if not turns:
            return TurnResult.refused(NotInterrupted())
        last = turns[-1]
        is_latest = last.number == conversation.turn
        pending = unanswered(found.pauses) if is_latest and last.status == "interrupted" else []
        if last.status == "running" and not wait:
            return TurnResult("running")
        # A paused turn with no open question means that the conversation moved on between our reads, which
        # share no transaction. The wait then ends at once, and we read again.
        if last.status == "running" or (is_latest and last.status == "interrupted" and not pending):
            await service.next_change(conversation)
            continue
        results = [await storage.read(partial(read_turn, storage, turn)) for turn in turns]
        result = replace(_joined(results), status=last.status, pending=pending)
        if last.status == "interrupted" and last.door == service.door and not goes_on_by_itself(pending):
            # These questions were the result of the caller's own call, and it has answered none.
            refused = TurnResult.refused(IncompleteResume(entry["id"] for entry in pending))
            return replace(result, status=refused.status, reply=f"{refused.reply}\n{result.reply}".strip())
        return result


def _turns(service: Service, conversation: ConversationRecord) -> list[TurnRecord]:
    """The turns whose results the caller has not seen, oldest first. This blocks.

    They are the turns that resumed or retried the caller's latest turn, or that turn itself if none has. If
    the caller began no turn here, they are the conversation's latest turn and those that it resumes or
    retries.
    """
    chains: list[list[TurnRecord]] = []
    for number in range(conversation.turn, max(conversation.turn - LOOK_BACK, 0), -1):
        turn = service.app.storage.conversations.turn(conversation.id, number)
        if not (chains and _continues(chains[-1][0], turn)):
            chains.append([])
        if turn.door == service.door:
            return chains[-1] or [turn]
        chains[-1].insert(0, turn)
    return chains[0] if chains else []


def _continues(turn: TurnRecord, before: TurnRecord) -> bool:
    """Whether `turn` resumes or retries the turn `before`."""
    if before.status == "interrupted":
        return turn.request.answers is not None
    return before.status == "error" and turn.request == before.request


def _joined(results: list[TurnResult]) -> TurnResult:
    # A turn that failed and was retried has nothing to add to the retry.
    kept = [result for result in results[:-1] if result.status != "error"] + results[-1:]
    calls = {call["id"]: call for result in kept for call in result.tool_calls}
    return TurnResult(
        reply="\n".join(result.reply for result in kept if result.reply),
        tool_calls=list(calls.values()),
        skills=[name for result in kept for name in result.skills],
        frames=[frame for result in kept for frame in result.frames],
    )
