"""Which pause a component's event answers, and the record that the event was accepted (PROTOCOL.md §10)."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from mekik_django.engine.rules import turns
from mekik_django.engine.rules.draft import Change, Draft
from mekik_django.engine.rules.questions import Pause
from mekik_django.engine.rules.reading import HistoryStore, frames_before
from mekik_django.engine.rules.records import ConversationRecord
from mekik_django.protocol.frames import Frame
from mekik_django.protocol.parsing import GenuiEvent

#: The name of the event chunk that records an accepted event.
ACCEPTED = "mekik:accepted"


def pause_for(
    history: HistoryStore, conversation: ConversationRecord, pauses: Sequence[Pause], event: GenuiEvent
) -> Pause | None:
    """The open pause that the event answers, if any. This reads the transcript, so it blocks."""
    waiting = [pause for pause in pauses if pause.shown.get("event") == event.event_type]
    if own := [pause for pause in waiting if pause.id == event.stream_id]:
        return own[0]
    if not waiting or _is_stale(event, frames_before(history, conversation.id, conversation.cursor)):
        return None
    return next((pause for pause in waiting if pause.decision is None), waiting[0])


def _is_stale(event: GenuiEvent, newest_first: Iterable[Frame]) -> bool:
    """Whether the event comes from a component that belonged to an earlier question than the open one.

    A click on last week's rating card must not answer today's request for a rating. So an event is stale if
    it comes from the `ui` of a closed pause, or from a component that has a successor. A successor is any
    component shown after the run had finished, failed or been aborted, or a new component of the same name
    that was shown after a pause for this event.
    """
    closed: set[str] = set()
    # The components that were shown after the frame at hand. The transcript is read backwards.
    newer: list[_Shown] = []
    is_of_an_earlier_request = False
    successors: set[_Shown] = set()
    was_found = False
    for frame in newest_first:
        match frame:
            case {"type": "run", "data": {"status": "finished" | "aborted" | "error"}}:
                if was_found:
                    break
                is_of_an_earlier_request = bool(newer)
            case {"type": "interrupt_resolved", "id": id}:
                closed.add(id)
            case {"type": "interrupt", "id": event.stream_id}:
                return event.stream_id in closed
            case {"type": "interrupt", "id": id, "data": {"event": event.event_type}} if id in closed:
                if not was_found:
                    successors = set(newer)
        if not (found := _component_in(frame)):
            continue
        source, shown = found
        if source != event.stream_id:
            newer.append(shown)
            continue
        was_found = True
        # A node that resumes shows its components again, and those are no successors of themselves.
        successors.discard(shown)
        name = event.component or shown.name
        if is_of_an_earlier_request or all(each.name != name for each in successors):
            return is_of_an_earlier_request
    return was_found


class _Shown(NamedTuple):
    name: str
    #: What tells it apart from other components of that name: its own id if it has one, or else its props.
    identity: str


def _component_in(frame: Frame) -> tuple[str, _Shown] | None:
    """The `streamId` that events from this frame's component have, and the component."""
    match frame:
        case {"type": "genui", "streamId": source, "chunk": {"type": "ui", "id": id} as chunk}:
            name, identity = chunk.get("component"), id if isinstance(id, str) else chunk.get("props")
        case {"type": "interrupt", "id": source, "data": {"ui": {"component": name}}}:
            identity = source
        case {"type": name, "id": source, "from": "bot", "data": identity} if name != "text":
            pass
        case _:
            return None
    return source, _Shown(str(name), json.dumps(identity, sort_keys=True))


def record(draft: Draft, event: GenuiEvent) -> None:
    """Store that the event was accepted, if its client asked for that with something to `keep`."""
    if event.keep is not None:
        payload = {"eventType": event.event_type, "component": event.component, "keep": event.keep}
        chunk = {"type": "event", "name": ACCEPTED, "id": event.id, "payload": payload}
        turns.post(draft, [{"type": "genui", "streamId": event.stream_id, "done": False, "chunk": chunk}])


def recording(event: GenuiEvent) -> Callable[[Draft, Change], None]:
    """Wraps the change that an event causes, so that both are committed or neither."""

    def wrapper(draft: Draft, change: Change) -> None:
        change(draft)
        record(draft, event)

    return wrapper
