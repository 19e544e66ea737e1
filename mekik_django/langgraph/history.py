"""Reading the `messages` of a graph's state, and of what its nodes are given and return."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages
from langgraph.types import Command, Overwrite

from mekik_django.engine.rules.records import digest
from mekik_django.langgraph.missed import was_missed


def messages_in(value: Any) -> list[BaseMessage]:
    """The messages of a state or of an update, in any of the forms that a node may return."""
    match value:
        case BaseMessage():
            return [value]
        case Command():
            return messages_in(value.update)
        case ("messages", stored) | {"messages": stored}:
            return converted(stored)
        case list() | tuple():
            return [message for each in value for message in messages_in(each)]
    return converted(getattr(value, "messages", None))


def converted(stored: Any) -> list[BaseMessage]:
    """What `add_messages` would make of a value. It is empty if the value holds something else."""
    stored = stored.value if isinstance(stored, Overwrite) else stored
    if not stored:
        return []
    is_many = isinstance(stored, list) or (isinstance(stored, tuple) and not isinstance(stored[0], str))
    try:
        return convert_to_messages(stored if is_many else [stored])
    except (NotImplementedError, ValueError, TypeError, KeyError):
        return []


def since(kind: type[BaseMessage], messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    """The messages after the last one of that kind."""
    found = (index for index in reversed(range(len(messages))) if isinstance(messages[index], kind))
    return messages[next(found, -1) + 1 :]


def added(given: Sequence[BaseMessage], returned: Sequence[BaseMessage]) -> list[BaseMessage]:
    """What a node has added to this turn or reworded in it, though it may hand the whole history back."""
    if not returned or [*returned[: len(given)]] == [*given]:
        return [*returned[len(given) :]]
    recent = since(HumanMessage, given)
    earlier = given[: len(given) - len(recent)]
    # A history that was trimmed or summed up has nothing new before the customer's message.
    start = max((index + 1 for index, each in enumerate(returned) if each in earlier[-1:]), default=0)
    old_ids = {each.id for each in earlier} - {None}
    # A message without an id counts as known only if the node handed the history back. Otherwise it may be
    # new, and only have the same words.
    known = {(each.id, each.text) for each in recent if each.id or start}
    return [each for each in returned[start:] if each.id not in old_ids and (each.id, each.text) not in known]


def last_said(messages: Sequence[BaseMessage]) -> tuple[str, AIMessage | None]:
    """A key that tells the last AI message from any other, and that message."""
    for index, message in reversed([*enumerate(messages)]):
        if isinstance(message, AIMessage) and not was_missed(message):
            return digest(message.id or str(index), message.text), message
    return "", None
