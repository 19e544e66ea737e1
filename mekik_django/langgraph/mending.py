"""Mending a history that an earlier turn left in a state which providers refuse."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.base import CheckpointTuple

from mekik_django.engine.rules.records import digest
from mekik_django.langgraph.history import converted, since

CUT_OFF = "The run stopped before this call reported back. It may or may not have taken effect."
MALFORMED = "This call did not run, because its arguments were not valid JSON."
LEFT_OUT = "[Left out, because the model's provider refused it.]"
#: So much text stays of a refused message, since the refusal may have had another cause, such as billing.
KEPT_CHARACTERS = 1000

#: A failed run stores `refusal_in` as a write of this name, which LangGraph passes over.
REFUSAL = "mekik:refusal"
#: The `code`s with which OpenAI and Azure refuse a prompt for its words.
_FILTERED = ("content_filter", "content_policy_violation", "invalid_prompt")


def refusal_in(error: BaseException, prompt: Sequence[BaseMessage]) -> dict[str, int] | None:
    """If the provider refused this prompt: for each message that it had not seen before, how much to keep."""
    if not (isinstance(error, ContextOverflowError) or getattr(error, "status_code", 0) in (400, 413, 422)):
        return None
    kept = 0 if getattr(error, "code", None) in _FILTERED else KEPT_CHARACTERS
    return {
        _key(each): kept for each in since(AIMessage, prompt) if isinstance(each, HumanMessage | ToolMessage)
    }


class Mender:
    """Mends the checkpoints that a new input meets: the graph's, and those of subgraphs with a history."""

    def __init__(self, latest: CheckpointTuple | None = None) -> None:
        writes = (latest and latest.pending_writes) or ()
        self._refusal: Mapping[str, int] | None = next(
            (each[2] for each in writes if each[1] == REFUSAL), None
        )

    def mend(self, saved: CheckpointTuple) -> CheckpointTuple:
        values = dict(saved.checkpoint["channel_values"])
        for name, stored in values.items():
            if not (stored and isinstance(stored, list)):
                continue
            if name == "messages" or isinstance(stored[0], BaseMessage):
                # New input drops these writes, and among them are the results of tools that did finish.
                written = (value for _, channel, value in saved.pending_writes or () if channel == name)
                values[name] = self._mended(stored, [each for value in written for each in converted(value)])
        return saved._replace(checkpoint={**saved.checkpoint, "channel_values": values})

    def _mended(self, stored: list[Any], written: Sequence[BaseMessage]) -> list[Any]:
        if not (messages := converted(stored)):
            return stored
        mended = _with_results(messages, written, strictly=self._refusal is not None)
        if self._refusal and mended == messages:
            # The calls and their results were in order, so the provider refused a message itself.
            mended = [_shortened(each, self._refusal.get(_key(each))) for each in messages]
        # What needs no mending stays as the graph stored it, which may be as a dict.
        as_stored = dict(zip(map(id, messages), stored, strict=True))
        return [as_stored.get(id(message), message) for message in mended]


def missing_results(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """A result for each tool call of the last AI message that has none."""
    last = messages[max(0, len(messages) - len(since(AIMessage, messages)) - 1) :]
    return [each for each in _with_results(last, (), strictly=False) if each not in last]


def _with_results(
    messages: Sequence[BaseMessage], written: Sequence[BaseMessage], *, strictly: bool
) -> list[BaseMessage]:
    """Give each tool call a result. `strictly` also moves results to their calls, and drops the rest."""
    finished = {each.tool_call_id: each for each in written if isinstance(each, ToolMessage)}
    # A group is a message and the results that follow it.
    groups: list[list[BaseMessage]] = [[]]
    unanswered: list[tuple[ToolMessage, list[BaseMessage]]] = []
    for message in messages:
        if not isinstance(message, ToolMessage):
            groups.append([message])
            if isinstance(message, AIMessage):
                unanswered += [(each, groups[-1]) for each in _stand_ins(message, finished)]
            continue
        calls = [n for n, (each, _) in enumerate(unanswered) if each.tool_call_id == message.tool_call_id]
        own_group = unanswered.pop(calls[-1])[1] if calls else []
        (own_group if strictly else groups[-1]).append(message)
    for stand_in, group in unanswered:
        group.append(stand_in)
    return [message for group in groups for message in group]


def _stand_ins(message: AIMessage, finished: Mapping[str, ToolMessage]) -> list[ToolMessage]:
    calls: list[tuple[Mapping[str, Any], str]] = [
        *((call, CUT_OFF) for call in message.tool_calls),
        *((call, MALFORMED) for call in message.invalid_tool_calls),
    ]
    return [
        finished.get(call["id"])
        or ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")
        for call, text in calls
        if call["id"]
    ]


def _shortened(message: BaseMessage, kept: int | None) -> BaseMessage:
    if kept is None or message.content == message.text[:kept]:
        return message
    return message.model_copy(update={"content": f"{message.text[:kept]} {LEFT_OUT}".lstrip()})


def _key(message: BaseMessage) -> str:
    return digest(message.type, getattr(message, "tool_call_id", ""), message.text)
