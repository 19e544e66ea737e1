"""Finding out whether an app's code could resume a paused conversation, without touching it."""

import asyncio

from mekik_django.engine.app import App, about_the_turn
from mekik_django.engine.rules.questions import Pause
from mekik_django.engine.rules.records import ConversationRecord, TurnRecord
from mekik_django.engine.runtime import PausedRun
from mekik_django.engine.scope import current_turn
from mekik_django.engine.worker.turn_reader import TurnReader
from mekik_django.ilmek.rehearsal import Rehearsal
from mekik_django.protocol.wire import encode

#: A node only reads its journal here, so one that takes longer is waiting for something outside a step.
PATIENCE_SECONDS = 30


async def rehearse(app: App, conversation_id: str) -> Rehearsal | None:
    """`None` if the conversation is not paused, or moved on meanwhile."""
    store = app.storage.conversations

    def look() -> tuple[ConversationRecord, TurnRecord, list[Pause]] | None:
        found = store.get(conversation_id)
        if found is None or found.state != "paused":
            return None
        return found, store.turn(found.id, found.turn), store.pauses(found.id)

    if (before := await app.storage.read(look)) is None:
        return None
    found = await _rehearse(app, *before)
    after = await app.storage.read(look)
    return found if after and after[1].number == before[1].number else None


async def _rehearse(
    app: App, conversation: ConversationRecord, turn: TurnRecord, pauses: list[Pause]
) -> Rehearsal:
    assert app.runtime
    meta = turn.request.meta
    if app.options.context and not app.runtime.stores_context:
        meta = {
            **meta,
            "mekik": await app.env.call(app.options.context, *about_the_turn(conversation, turn.request)),
        }
    token = current_turn.set(TurnReader(app, conversation, turn))
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            found = await app.runtime.rehearse(PausedRun(conversation.id, meta, app.storage, app.env))
    except TimeoutError:
        return Rehearsal([f"its node did not come to its question within {PATIENCE_SECONDS} seconds"])
    finally:
        current_turn.reset(token)
    for pause in pauses:
        try:
            if pause.rules.form:
                await app.env.call(app.env.prepare, pause)
            if pause.source_id in found.questions:
                now = Pause.from_runtime(conversation.id, pause.source_id, found.questions[pause.source_id])
                if not pause.asked(now):
                    found.faults.append(f"the question {pause.id!r} has changed: {_difference(pause, now)}")
        except Exception as error:
            found.faults.append(f"the question {pause.id!r} cannot be asked: {error}")
    return found


def _difference(was: Pause, now: Pause) -> str:
    payloads = [encode(pause.data.get("payload")) for pause in (was, now)]
    if payloads[0] == payloads[1]:
        return "its text is the same, but not what is shown with it or who may decide"
    return "it was {:.200}, and is {:.200}".format(*payloads)
