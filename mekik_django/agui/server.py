"""One AG-UI run: a `RunAgentInput`, answered with events."""

from collections.abc import Iterable, Mapping
from contextlib import aclosing, suppress
from typing import Any

from mekik_django.agui.events import Events, outcome_of, snapshot_of
from mekik_django.conf import mekik_settings
from mekik_django.doors.door import Caller, Envelope, HttpError, Json, Stream
from mekik_django.engine.service import Snapshot
from mekik_django.front_ends.door import Message, Submission, ThreadDoor, id_in, objects_in
from mekik_django.front_ends.parts import Part, Parts, Question, Text
from mekik_django.front_ends.reading import MAX_MESSAGES, Reading
from mekik_django.protocol.errors import BadRequest, Interrupted, RateLimited, Refusal
from mekik_django.protocol.wire import decode

VERSION = "1.0"


class AguiServer(ThreadDoor):
    kind = "agui"
    takes = "a RunAgentInput"

    async def respond(self, document: Any, caller: Caller, envelope: Envelope) -> Stream:
        run = {"threadId": id_in(document, "threadId"), "runId": id_in(document, "runId")}
        messages, resume = (objects_in(document.get(name), name) for name in ("messages", "resume"))
        message = Message.newest_in(messages, _content_parts)
        if any(entry.get("status") not in ("resolved", "cancelled") for entry in resume):
            raise BadRequest('the status of a resume entry is "resolved" or "cancelled"')
        entries = {id_in(entry, "interruptId"): entry for entry in resume}
        held = [str(each.get("id")) for each in messages]
        is_speaking = message is not None and not message.has_reply
        try:
            if not (is_speaking or entries or await self.find(caller, run["threadId"])):
                return _at_once(run, {"type": "RUN_FINISHED", **run, "outcome": {"type": "success"}})
            found = await self.open(caller, run["threadId"], is_answering=bool(entries))
            answers = {**await self._tool_results(found, messages), **_answers(found, entries)}
            submission = Submission(
                message=message,
                answers=answers,
                cancelled=[id for id, entry in entries.items() if entry["status"] == "cancelled"],
                meta=props if isinstance(props := document.get("forwardedProps"), dict) else {},
                tools=[_declared(tool) for tool in objects_in(document.get("tools"), "tools")],
            )
            now = await self.submit(caller, found, submission)
        except (BadRequest, RateLimited):
            raise
        except Refusal as refusal:
            events = [self.describe_error(self.as_http_error(refusal), document, envelope)[1]]
            if isinstance(refusal, Interrupted):
                # The message was not stored. A snapshot takes it out of the client's history, or the client
                # would send it again with every run, and every run would be refused.
                now = await self.service.snapshot(found.conversation.id)
                events[:0] = snapshot_of(
                    (await Reading.of(self.service, now, messages=MAX_MESSAGES)).parts, held
                )
            return _at_once(run, *events)
        message_id = message.id if message else ""
        if now is not found:
            reading = await Reading.of(
                self.service, now, messages=2, back_to=[*answers, *submission.cancelled]
            )
            known = _known_in(reading, [*answers, *submission.cancelled], message_id)
            if _has_all(known, held):
                return _run(run, reading, [], known.by_id, message_id)
        reading = await Reading.of(self.service, now, messages=MAX_MESSAGES)
        if now is found and not is_speaking:
            # This request only opened the thread, so its run must not report an earlier turn's failure.
            reading.parts.status = ""
        return _run(run, reading, list(snapshot_of(reading.parts, held)), reading.parts.by_id, message_id)

    def describe_error(self, error: HttpError, document: Any, envelope: Envelope) -> tuple[int, Json]:
        return error.status, {"type": "RUN_ERROR", "message": error.message, "code": error.reason}

    async def _tool_results(self, found: Snapshot, messages: list[Json]) -> dict[str, Any]:
        """The answers that `tool` messages give to the pauses which wait for a front-end tool."""
        if not (waiting := [pause.id for pause in found.pauses if "tool" in pause.shown]):
            return {}
        calls = (await Reading.of(self.service, found, back_to=waiting)).parts.calls()
        results = {str(each.get("toolCallId")): each for each in messages if each.get("role") == "tool"}
        answered = [call for call in calls if call.client_pause in waiting and call.id in results]
        return {call.client_pause: _tool_answer(results[call.id]) for call in answered}


def _content_parts(message: Json) -> Any:
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _declared(tool: Json) -> Json:
    return {key: tool[key] for key in ("name", "description", "parameters") if key in tool}


def _answers(found: Snapshot, entries: Mapping[str, Json]) -> dict[str, Any]:
    answers = {}
    for pause in found.pauses:
        if (entry := entries.get(pause.id)) and entry["status"] == "resolved":
            question, payload = Question(pause.id, pause.shown), entry.get("payload")
            match payload:
                case {"approved": bool(yes), **rest} if question.is_yes_or_no and rest.keys() <= {"reason"}:
                    payload = question.answer(yes, str(rest.get("reason") or ""))
            answers[pause.id] = payload
    return answers


def _tool_answer(message: Json) -> Json:
    if error := message.get("error"):
        return {"ok": False, "error": str(error)}
    result = message.get("content")
    if isinstance(result, str):
        # AG-UI has only text for what a tool returned.
        with suppress(ValueError):
            result = decode(result, max_depth=mekik_settings().max_depth)
    return {"ok": True, "result": result}


def _known_in(reading: Reading, answered: list[str], message_id: str) -> Parts:
    """The parts that an up-to-date client holds: those from before this request, and its new message."""
    if answered and message_id in (known := reading.before_answers_to(answered)).by_id:
        return known
    stored = reading.message(message_id)
    return Parts(reading.frames[: reading.frames.index(stored) + 1] if stored else reading.frames)


def _has_all(known: Parts, held: list[str]) -> bool:
    """Whether the client has every text. It lacks those from staff, a timer or another tab since its run."""
    return all(part.id in held for part in known.by_id.values() if isinstance(part, Text))


def _started(run: Json) -> Json:
    return {"type": "RUN_STARTED", **run, "protocolVersion": VERSION}


async def _at_once(run: Json, *events: Json) -> Stream:
    for event in _started(run), *events:
        yield event


async def _run(
    run: Json, reading: Reading, snapshot: Iterable[Json], known: Mapping[str, Part], message_id: str
) -> Stream:
    events, parts = Events(known), reading.parts
    yield {**_started(run), "metadata": {"mekik": reading.about}}
    for event in [*snapshot, *(each for part in parts.by_id.values() for each in events.update(part))]:
        yield event
    async with aclosing(reading.changes(message_id)) as changes:
        async for part in changes:
            for each in events.update(part) if part else [None]:
                yield each
    for event in events.close():
        yield event
    if parts.status == "error":
        yield {"type": "RUN_ERROR", "message": parts.error, "code": "turn_failed"}
    else:
        outcome = outcome_of(reading.questions, parts)
        yield {"type": "RUN_FINISHED", **run, "outcome": outcome, "metadata": {"mekik": reading.about}}
