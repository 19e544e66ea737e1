"""The span of one run of a turn: under the request that caused it, linked to the run that it continues."""

from contextlib import suppress
from functools import partial

from mekik_django.engine import tracing
from mekik_django.engine.errors import StorageError
from mekik_django.engine.ports import Storage
from mekik_django.engine.rules.records import ConversationRecord, TurnRecord

#: The key of the turn's note that holds the place of its latest run's span.
NOTE = "span"


async def turn_span(conversation: ConversationRecord, turn: TurnRecord, storage: Storage) -> tracing.Span:
    earlier = await _earlier_run(conversation, turn, storage) if tracing.is_on() else None
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": conversation.app,
        "mekik.turn": turn.number,
        "mekik.door": turn.door,
        "mekik.attempt": conversation.attempts,
    }
    # No request causes the end of a sleep, so that stays in the trace of the turn that slept.
    parent, links = turn.request.cause or earlier, [earlier] if earlier else []
    return tracing.Span(f"invoke_agent {conversation.app}", attributes, parent=parent, links=links)


async def _earlier_run(
    conversation: ConversationRecord, turn: TurnRecord, storage: Storage
) -> tracing.Place | None:
    """The span of this turn's run in another process, or else of the turn that paused or failed."""
    notes = turn.notes
    continues = turn.request.answers is not None or conversation.begun
    if NOTE not in notes and continues and turn.number > 1:
        with suppress(StorageError):
            read = partial(storage.conversations.turn, turn.conversation_id, turn.number - 1)
            notes = (await storage.read(read)).notes
    return notes.get(NOTE)
