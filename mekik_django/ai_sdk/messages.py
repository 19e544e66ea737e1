"""Turns parts into the AI SDK's UI messages, or into the chunks of a stream that builds one."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from mekik_django.doors.door import Json
from mekik_django.engine.rules.answers import is_approved
from mekik_django.front_ends.deltas import Deltas
from mekik_django.front_ends.parts import Call, Data, Part, Parts, Question, Text

#: The tool's name for a yes-or-no question that names none.
APPROVAL = "approval"

_STATES = {
    "asking": "approval-requested",
    "running": "input-available",
    "completed": "output-available",
    "failed": "output-error",
    "denied": "output-denied",
}


def reply_id(follows: int) -> str:
    """All that follows one message of the customer's is one reply. `follows` is that message's `seq`."""
    return f"reply-{follows}"


def messages_of(parts: Parts, answers: Mapping[str, Any]) -> list[Json]:
    """The history. `answers` are those that are kept until the turn's other questions are answered too."""
    messages: list[Json] = []
    for follows, group in groupby(parts.by_id.values(), key=lambda part: parts.follows[part.id]):
        reply: list[Json] = []
        earlier: list[Part] = []
        for part in group:
            if isinstance(part, Text) and part.role == "user":
                messages.append(
                    {"id": part.id, "role": "user", "parts": [{"type": "text", "text": part.text}]}
                )
            elif not (isinstance(part, Data) and part.kind == "event"):
                reply += [{"type": "step-start"}] if _begins_a_step(earlier, part) else []
                reply.append(
                    _answered(_whole(part), answers[part.id]) if part.id in answers else _whole(part)
                )
                earlier.append(part)
        if reply:
            messages.append({"id": reply_id(follows), "role": "assistant", "parts": reply})
    return messages


class Chunks:
    """Turns each change of a part into chunks for the one message that the client is building.

    `known` has the parts which that message holds already. `elsewhere` has the ids of the parts in the
    client's other messages, which a stream cannot change.
    """

    def __init__(self, known: Mapping[str, Part], elsewhere: Collection[str]) -> None:
        self._known = dict(known)
        self._elsewhere = elsewhere
        self._texts = Deltas(
            lambda text: {"type": "text-start", "id": text.id, **_author_of(text)},
            lambda id, delta: {"type": "text-delta", "id": id, "delta": delta},
            lambda id: {"type": "text-end", "id": id},
        )

    def update(self, part: Part) -> Iterator[Json]:
        before = self._known.get(part.id)
        if part == before or part.id in self._elsewhere or (isinstance(part, Text) and part.role == "user"):
            return
        if before is None and _begins_a_step(self._known.values(), part):
            yield {"type": "start-step"}
        self._known[part.id] = part
        if isinstance(part, Text):
            yield from self._texts.update(before, part)
        elif isinstance(part, Call):
            yield from _call(before if isinstance(before, Call) else None, part)
        else:
            yield _whole(part)

    def close(self, answered: Collection[str]) -> Iterator[Json]:
        yield from self._texts.close()
        # The client's `sendAutomaticallyWhen` sends an answer again for as long as it is in the message's
        # last step. So once no question is left to answer, we start an empty step.
        if not any(_is_asking(part) for part in self._known.values() if part.id not in answered):
            yield {"type": "start-step"}


def _is_asking(part: Part) -> bool:
    return isinstance(part, Call) and part.state == "asking"


def _begins_a_step(earlier: Iterable[Part], part: Part) -> bool:
    """Questions start a step, as `sendAutomaticallyWhen` sends answers only when a whole step is settled."""
    return _is_asking(part) and not any(map(_is_asking, earlier))


def _call(before: Call | None, call: Call) -> Iterator[Json]:
    about = {"toolCallId": call.id}
    if before is None or (before.state, call.state) == ("asking", "running"):
        named = {"toolName": call.name or APPROVAL, "input": call.input}
        yield {"type": "tool-input-available", **about, **named, **_details(call)}
    if call.approval and before is None and call.state in ("asking", "denied"):
        approval = {"approvalId": call.approval.id, "approvalDescriptor": call.approval.shown}
        yield {"type": "tool-approval-request", **about, **approval}
    if call.state == "completed":
        yield {"type": "tool-output-available", **about, "output": call.output}
    elif call.state == "failed":
        yield {"type": "tool-output-error", **about, "errorText": call.output}
    elif call.state == "denied":
        yield {"type": "tool-output-denied", **about}


def _whole(part: Part) -> Json:
    if isinstance(part, Text):
        state = "streaming" if part.is_open else "done"
        return {"type": "text", "text": part.text, "state": state, **_author_of(part)}
    if isinstance(part, Question):
        data = {**part.shown, "waitsFor": part.waits_for, "status": part.outcome}
        return {"type": "data-question", "id": part.id, "data": data}
    if isinstance(part, Data):
        transient = {"transient": True} if part.kind == "event" else {}
        return {"type": f"data-{part.kind}", "id": part.id, "data": part.data, **transient}
    return _whole_call(part)


def _whole_call(call: Call) -> Json:
    part: Json = {"type": f"tool-{call.name or APPROVAL}", "toolCallId": call.id, "input": call.input}
    if call.state in ("completed", "failed"):
        part["output" if call.state == "completed" else "errorText"] = call.output
    if call.approval and call.state != "running":
        verdict = {} if call.state == "asking" else {"approved": call.state != "denied"}
        part["approval"] = {"id": call.approval.id, "descriptor": call.approval.shown, **verdict}
    return {**part, "state": _STATES[call.state], **_details(call)}


def _answered(part: Json, answer: Any) -> Json:
    if part["type"] == "data-question":
        return {**part, "data": {**part["data"], "status": "answered"}}
    if "approval" not in part:
        return part
    approval = {**part["approval"], "approved": is_approved(answer)}
    return {**part, "state": "approval-responded", "approval": approval}


def _details(call: Call) -> dict[str, Any]:
    # Without `providerExecuted`, the client would try to run the tool, or send its result back.
    title = call.approval and call.approval.title
    return {"providerExecuted": True, **({"title": title} if title else {})}


def _author_of(text: Text) -> Json:
    return {"providerMetadata": {"mekik": {"author": text.author}}} if text.author else {}
