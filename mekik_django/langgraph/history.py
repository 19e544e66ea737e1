"""Reading and mending the `messages` of a graph's state."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages

from mekik_django.engine.rules.records import digest
from mekik_django.integration.missed import as_messages, opened_by_the_user, was_missed

CUT_OFF = "The run stopped before this call reported back. It may or may not have taken effect."


def last_said(state: Any) -> tuple[str, str]:
    """A key that tells the last AI message from any other, and its text. Both are empty if there is none."""
    for index, message in reversed([*enumerate(_messages(state))]):
        if isinstance(message, AIMessage) and not was_missed(message):
            return digest(message.id or str(index), message.text), str(message.text)
    return "", ""


def with_missed(input: Any, missed: Sequence[Mapping[str, str]], *, is_first: bool) -> Any:
    """A turn's input, with what the model missed ahead of its `messages`, if it has any."""
    if not (missed and isinstance(input, Mapping) and "messages" in input):
        return input
    own, earlier = input["messages"], as_messages(missed)
    earlier = opened_by_the_user(earlier) if is_first else earlier
    return {**input, "messages": [*earlier, *(own if isinstance(own, list) else [own])]}


def streamed_key(text: str) -> str:
    return f"streamed:{digest(text)}"


def missing_results(state: Any) -> list[ToolMessage]:
    """A result for each tool call at the end of the history that has none. Providers refuse such a call."""
    answered = set()
    for message in reversed(_messages(state)):
        if isinstance(message, AIMessage):
            return [
                ToolMessage(CUT_OFF, name=call["name"], tool_call_id=call["id"], status="error")
                for call in message.tool_calls
                if call["id"] and call["id"] not in answered
            ]
        if not isinstance(message, ToolMessage):
            break
        answered.add(message.tool_call_id)
    return []


def _messages(state: Any) -> list[BaseMessage]:
    stored = state.get("messages") if isinstance(state, Mapping) else None
    try:
        return convert_to_messages(stored) if isinstance(stored, list) else []
    except (NotImplementedError, ValueError):
        return []  # The channel has that name, and holds something else.
