"""A graph's messages have the customer's files while it runs, and only their labels in a checkpoint.

We have no hook between a node and its model. So the files go into whatever is loaded from the checkpointer,
and come out of whatever is written to it.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import fields, is_dataclass
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages
from langgraph.types import Send
from pydantic import BaseModel

from mekik_django.agent_core.attachments import Attached, labelled
from mekik_django.ilmek.codec import simplify
from mekik_django.protocol.attachments import Attachment

#: Most of a checkpoint is of these types, and one look-up is far quicker than the tests for the others.
_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})


def with_labels(input: Any, files: Sequence[Mapping[str, Any]]) -> Any:
    """A turn's input, whose last message names these files. An input without messages stays as it is."""
    if files and isinstance(input, Mapping) and "messages" in input:
        own = input["messages"]
        return {
            **input,
            "messages": with_labels(convert_to_messages(own if isinstance(own, list) else [own]), files),
        }
    if files and isinstance(input, list) and input and isinstance(last := input[-1], HumanMessage):
        return [*input[:-1], last.model_copy(update={"content": labelled(last.content, files)})]
    return input


class Files:
    """Puts the attached files into what one run loads, and takes them out of what it stores."""

    def __init__(self) -> None:
        self._attached = Attached()

    async def put_into(self, loaded: Any) -> Any:
        said: dict[int, HumanMessage] = {}

        def note(message: BaseMessage) -> BaseMessage:
            return said.setdefault(id(message), message) if isinstance(message, HumanMessage) else message

        _changed(loaded, note)
        contents = dict(
            zip(said, await self._attached.added_to([m.content for m in said.values()]), strict=True)
        )
        if not self._attached.blocks:
            return loaded
        return _changed(loaded, lambda message: _with(message, contents.get(id(message), message.content)))

    def taken_from(self, value: Any) -> Any:
        def without_files(message: BaseMessage) -> BaseMessage:
            return _with(message, self._attached.taken_from(message.content))

        blocks = self._attached.blocks
        return _changed(value, without_files if blocks else None, blocks)


def _with(message: BaseMessage, content: Any) -> BaseMessage:
    return message if content == message.content else message.model_copy(update={"content": content})


def _changed(
    value: Any, change: Callable[[BaseMessage], BaseMessage] | None, dropped: Sequence[Any] = ()
) -> Any:
    """`value` with each message changed, and `dropped` taken out of lists. It copies only what differs."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, BaseMessage):
        return change(value) if change else value
    if isinstance(value, Attachment):
        return simplify(value)  # It holds a function that opens the file, which cannot be stored.
    if isinstance(value, list | tuple | deque):
        if not change and all(issubclass(kind, BaseMessage) for kind in set(map(type, value))):
            return value  # A long history is passed over without a call for each message.
        items = [
            _changed(item, change, dropped) for item in value if type(item) is not dict or item not in dropped
        ]
        if len(items) == len(value) and all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    parts = _parts_of(value)
    differing = {
        name: new for name, old in parts.items() if (new := _changed(old, change, dropped)) is not old
    }
    if not differing:
        return value
    value = copy(value)
    for name, new in differing.items():
        (dict.__setitem__ if isinstance(value, dict) else object.__setattr__)(value, name, new)
    return value


def _parts_of(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, dict):
        # In the history of a `DeltaChannel`, the oldest messages are in the seed, which comes last.
        return {"seed": value["seed"], **value} if "seed" in value else value
    if isinstance(value, Send):
        return {"arg": value.arg}
    if isinstance(value, BaseModel):
        # Only what is stored. An excluded field may point back at its parent.
        excluded = {name for name, field in type(value).model_fields.items() if field.exclude}
        return {name: part for name, part in vars(value).items() if name not in excluded}
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    return {}
