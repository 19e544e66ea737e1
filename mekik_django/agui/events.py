"""Turns parts into AG-UI's messages, or into the events that build them, and pauses into its interrupts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mekik_django.doors.door import Json
from mekik_django.front_ends.deltas import Deltas
from mekik_django.front_ends.parts import Call, Data, Part, Parts, Question, Text
from mekik_django.protocol.frames import ASK_EVENT
from mekik_django.protocol.wire import encode

NOT_APPROVED = "The call was not approved."

_YES_OR_NO = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


def snapshot_of(parts: Parts, held: Sequence[str]) -> Iterator[Json]:
    """The whole history. AG-UI's messages hold no custom events, so the components follow it."""
    messages = [message for part in parts.by_id.values() for message in _messages(part)]
    # `held` has the ids of the client's messages. On a snapshot, a client keeps those in their order and adds
    # the others below them. If that would put the history out of order, an empty snapshot clears them first.
    ids = [message["id"] for message in messages]
    kept = [id for id in held if id in ids]
    if kept != ids[: len(kept)]:
        yield {"type": "MESSAGES_SNAPSHOT", "messages": []}
    yield {"type": "MESSAGES_SNAPSHOT", "messages": messages}
    yield from (_custom(p) for p in parts.by_id.values() if isinstance(p, Data) and p.kind != "event")


class Events:
    """Turns each change of a part into events. `known` has the parts that the client holds already."""

    def __init__(self, known: Mapping[str, Part]) -> None:
        self._known = dict(known)
        self._texts = Deltas(
            lambda text: {"type": "TEXT_MESSAGE_START", "messageId": text.id, **_speaker(text)},
            lambda id, delta: {"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": delta},
            lambda id: {"type": "TEXT_MESSAGE_END", "messageId": id},
        )

    def update(self, part: Part) -> Iterator[Json]:
        before = self._known.get(part.id)
        self._known[part.id] = part
        if part == before:
            return
        if isinstance(part, Text):
            yield from self._texts.update(before, part)
        elif isinstance(part, Call) and part.name:
            yield from _call(before if isinstance(before, Call) else None, part)
        elif isinstance(part, Data):
            yield _custom(part)

    def close(self) -> Iterator[Json]:
        yield from self._texts.close()


def outcome_of(questions: list[Question], parts: Parts) -> Json:
    """The `outcome` of a `RUN_FINISHED` event, given the questions that are still open."""
    calls = {call.client_pause or call.id: call for call in parts.calls() if call.name}
    if asked := [question for question in questions if "tool" not in question.shown]:
        return {"type": "interrupt", "interrupts": [_interrupt(each, each.id in calls) for each in asked]}
    if pending := [calls[question.id].id for question in questions if question.id in calls]:
        return {"type": "success", "pendingToolCallIds": pending}
    return {"type": "cancelled" if parts.status == "aborted" else "success"}


def _interrupt(question: Question, is_a_call: bool) -> Json:
    interrupt: Json = {"id": question.id, "metadata": {"mekik": question.shown}}
    if question.title:
        interrupt["message"] = question.title
    if question.waits_for != "customer":
        return {**interrupt, "reason": f"mekik:waiting_for_{question.waits_for}"}
    if question.is_yes_or_no:
        kind = {"reason": "tool_call", "toolCallId": question.id} if is_a_call else {"reason": "confirmation"}
        return {**interrupt, **kind, "responseSchema": _YES_OR_NO}
    if question.shown.get("event") == ASK_EVENT:
        interrupt["responseSchema"] = {"type": "string"}
    elif question.choices and "ui" not in question.shown:
        interrupt["responseSchema"] = {"enum": question.choices}
    return {**interrupt, "reason": "input_required"}


def _call(before: Call | None, call: Call) -> Iterator[Json]:
    about = {"toolCallId": call.id}
    if before is None:
        named = {"toolCallName": call.name, "parentMessageId": f"{call.id}:call"}
        yield {"type": "TOOL_CALL_START", **about, **named}
        yield {"type": "TOOL_CALL_ARGS", **about, "delta": encode(call.input)}
        yield {"type": "TOOL_CALL_END", **about}
    # No result is sent for a front-end tool, because the client ran it and has the result already.
    if call.state not in ("asking", "running") and not (before and before.client_pause):
        result = {"messageId": f"{call.id}:result", "role": "tool", "content": _content(call)}
        yield {"type": "TOOL_CALL_RESULT", **about, **result}


def _messages(part: Part) -> Iterator[Json]:
    if isinstance(part, Text):
        yield {"id": part.id, "content": part.text, **_speaker(part)}
    elif isinstance(part, Call) and part.name:
        function = {"name": part.name, "arguments": encode(part.input)}
        calls = [{"id": part.id, "type": "function", "function": function}]
        yield {"id": f"{part.id}:call", "role": "assistant", "toolCalls": calls}
        if part.state not in ("asking", "running"):
            yield {
                "id": f"{part.id}:result",
                "role": "tool",
                "toolCallId": part.id,
                "content": _content(part),
            }


def _content(call: Call) -> str:
    output: Any = call.output
    if call.state != "completed":
        output = {"error": NOT_APPROVED if call.state == "denied" else output}
    return output if isinstance(output, str) else encode(output)


def _speaker(text: Text) -> Json:
    return {"role": text.role, **({"name": text.author} if text.author else {})}


def _custom(part: Data) -> Json:
    return {"type": "CUSTOM", "name": f"mekik.{part.kind}", "value": {"id": part.id, **part.data}}
