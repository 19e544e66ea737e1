"""The requests of `useChat`'s default transport, answered with its UI message stream."""

from collections.abc import Mapping
from contextlib import aclosing
from typing import Any

from mekik_django.ai_sdk.messages import Chunks, messages_of, reply_id
from mekik_django.doors.door import Caller, Envelope, HttpError, Json, Stream
from mekik_django.engine.service import Snapshot
from mekik_django.front_ends.door import Message, Submission, ThreadDoor, id_in, objects_in
from mekik_django.front_ends.parts import Parts, Question
from mekik_django.front_ends.reading import MAX_MESSAGES, Reading
from mekik_django.protocol.errors import BadRequest, NotInterrupted

#: A request's other fields come from the page's own `body` option, and are offered to the app as client meta.
_OWN_FIELDS = ("id", "messages", "trigger", "messageId", "answers")


class AiSdkServer(ThreadDoor):
    kind = "ai_sdk"
    takes = "a chat request"
    stream_headers = {"X-Vercel-AI-UI-Message-Stream": "v1"}
    stream_end = "[DONE]"

    async def respond(self, document: Any, caller: Caller, envelope: Envelope) -> Stream:
        thread_id, messages = id_in(document, "id"), objects_in(document.get("messages"), "messages")
        if document.get("trigger", "submit-message") != "submit-message":
            raise BadRequest("a reply cannot be regenerated, because its tools have run: send a new message")
        # The client adds our stream to the message that `messageId` names, or else to its last message. If
        # that last one is the user's, it is new, and the stream builds a new reply.
        named = [each for each in messages if each.get("id") == document.get("messageId")]
        last = (named or messages)[-1:]
        is_new = not named and any(each.get("role") == "user" for each in last)
        verdicts, given = _verdicts_in(messages if is_new else last), document.get("answers") or {}
        if not isinstance(given, dict):
            raise BadRequest("answers must be an object, with the ids of questions as its keys")
        answered = [*verdicts, *given]
        continues = answered and not is_new
        message = None if continues else Message.newest_in(messages, lambda each: each.get("parts"))
        if not (message or answered):
            raise BadRequest("the request has neither a user message nor an answer")
        found = await self.open(caller, thread_id, is_answering=message is None or message.has_reply)
        meta = {key: value for key, value in document.items() if key not in _OWN_FIELDS}
        submission = Submission(message=message, answers={**_answers(found, verdicts), **given}, meta=meta)
        found = await self.submit(caller, found, submission)
        reading = await Reading.of(self.service, found, back_to=[message.id] if message else answered)
        if message:
            return _reply_to(reading, message.id)
        before = reading.before_answers_to(answered)
        asked = [f["id"] for f in reading.frames if f["type"] == "interrupt" and f["id"] in answered]
        if not asked:
            raise NotInterrupted("no such question was asked here")
        own = before.follows.get(asked[0])
        known = {id: part for id, part in before.by_id.items() if before.follows[id] == own}
        return _stream(reading, {}, Chunks(known, before.by_id.keys() - known.keys()))

    async def resume(self, document: Any, caller: Caller, envelope: Envelope) -> Stream | None:
        """Stream the running turn's reply from its beginning, or return `None` if no turn runs."""
        found = await self.find(caller, id_in(envelope.route, "thread_id"))
        if found is None or not caller.lasting or not Reading(self.service, found, []).is_busy:
            return None
        reading = await Reading.of(self.service, found)
        return _reply_to(reading, reading.messages[-1]["id"] if reading.messages else "")

    async def history(self, document: Any, caller: Caller, envelope: Envelope) -> list[Json]:
        if (found := await self.find(caller, id_in(envelope.route, "thread_id"))) is None:
            return []
        reading = await Reading.of(self.service, found, messages=MAX_MESSAGES)
        messages = messages_of(reading.parts, reading.kept_answers)
        return [*messages[:-1], *({**last, "metadata": reading.about} for last in messages[-1:])]

    def describe_error(self, error: HttpError, document: Any, envelope: Envelope) -> tuple[int, Json]:
        return error.status, {"type": "error", "errorText": error.message, "code": error.reason}


def _verdicts_in(messages: list[Json]) -> dict[str, tuple[bool, str]]:
    """Whether the customer approved, and why, by the id of the question."""
    verdicts = {}
    for message in messages:
        for part in objects_in(message.get("parts"), "parts"):
            match part:
                case {"state": "approval-responded", "approval": {"id": str(id), "approved": bool(yes)}}:
                    verdicts[id] = yes, str(part["approval"].get("reason") or "")
                case {"state": "approval-responded"}:
                    raise BadRequest("an approval response needs an id, and true or false as approved")
    return verdicts


def _answers(found: Snapshot, verdicts: Mapping[str, tuple[bool, str]]) -> dict[str, Any]:
    questions = [Question(pause.id, pause.shown) for pause in found.pauses if pause.id in verdicts]
    return {question.id: question.answer(*verdicts[question.id]) for question in questions}


def _reply_to(reading: Reading, message_id: str) -> Stream:
    stored = reading.message(message_id)
    if stored is None and message_id:
        # The message is older than the history that we read. So is its reply, and there is nothing to send.
        return _stream(reading, {}, Chunks({}, set(reading.parts.by_id)))
    follows = stored["seq"] if stored else 0
    earlier = {id for id, seq in reading.parts.follows.items() if seq < follows}
    return _stream(reading, {"messageId": reply_id(follows)}, Chunks({}, earlier), message_id)


async def _stream(reading: Reading, start: Json, chunks: Chunks, message_id: str = "") -> Stream:
    parts = reading.parts
    yield {"type": "start", **start, "messageMetadata": reading.about}
    for stored in list(parts.by_id.values()):
        for chunk in chunks.update(stored):
            yield chunk
    async with aclosing(reading.changes(message_id)) as changes:
        async for part in changes:
            for each in chunks.update(part) if part else [None]:
                yield each
    for chunk in chunks.close(reading.kept_answers):
        yield chunk
    # The metadata goes before the ending, because a client reads nothing after an error or an abort.
    yield {"type": "message-metadata", "messageMetadata": reading.about}
    yield _ending(parts)


def _ending(parts: Parts) -> Json:
    if parts.status == "error":
        return {"type": "error", "errorText": parts.error}
    if parts.status == "aborted":
        return {"type": "abort"}
    return {"type": "finish", "finishReason": "tool-calls" if parts.status == "interrupted" else "stop"}
