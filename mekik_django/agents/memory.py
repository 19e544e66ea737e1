"""An agent's memory, as LangChain's messages. `agent_core/memory.py` says what is remembered."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage, convert_to_messages

from mekik_django.agent_core import memory
from mekik_django.agent_core.attachments import Attached
from mekik_django.agent_core.blocks import Input, in_words
from mekik_django.agent_core.memory import MAX_EXCHANGES, NO_RESULT, Exchange, History, Message
from mekik_django.agent_core.text import as_text
from mekik_django.ilmek import Context


@dataclass(frozen=True)
class Memory:
    """The conversation so far. Get one from `recall`."""

    _past: memory.Past

    @property
    def messages(self) -> list[BaseMessage]:
        """The earlier exchanges and then the input, for a model."""
        return [*convert_to_messages(self._past.messages), HumanMessage(self._past.input)]

    def history(
        self, replies: Iterable[BaseMessage], *, max_exchanges: int = MAX_EXCHANGES
    ) -> list[Exchange]:
        """The value for the state channel, once these messages have followed the input."""
        return self._past.followed_by(_stored(list(replies)), max_exchanges)


async def recall(
    ctx: Context, history: History | None, input: Input, *, key: str = "", files: bool = True
) -> Memory:
    """Join the stored history, the turns that were cut off since, what the agent missed, and the new input.

    With `history=None` no earlier turn is recalled. Agents that keep separate histories need separate `key`s.
    With `files`, the input names what the customer attached, and `ask_model` sends those files along.
    """
    return Memory(await memory.look_back(ctx, history, input, key, files=files))


async def with_files(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The messages, with the files that their labels name added to each of the customer's."""
    said = [message.content for message in messages if isinstance(message, HumanMessage)]
    contents = iter(await Attached().added_to(said))
    return [
        message.model_copy(update={"content": next(contents)})
        if isinstance(message, HumanMessage)
        else message
        for message in messages
    ]


def calls_as_text(messages: Iterable[BaseMessage]) -> Iterator[BaseMessage]:
    """The messages with their calls and results as text.

    Some providers refuse those if no tool is offered.
    """
    for message in messages:
        if isinstance(message, ToolMessage):
            yield AIMessage(f"[{message.name} returned: {message.text}]")
        elif isinstance(message, AIMessage) and message.tool_calls:
            calls = [f"[Called {call['name']} with {as_text(call['args'])}]" for call in message.tool_calls]
            yield AIMessage("\n".join([message.text, *calls]).strip())
        else:
            yield message


def _stored(messages: Sequence[BaseMessage]) -> Iterator[Message]:
    """The messages in the form that is remembered, with each call's result right after the call."""
    unclaimed = [message for message in messages if isinstance(message, ToolMessage)]
    for message in messages:
        if isinstance(message, HumanMessage):
            yield memory.from_user(in_words(message.content))
        elif isinstance(message, AIMessage):
            yield memory.from_assistant(message.text, message.tool_calls)
            for call in message.tool_calls:
                result = next((each for each in unclaimed if each.tool_call_id == call["id"]), None)
                unclaimed = [each for each in unclaimed if each is not result]
                if result is None:
                    yield memory.from_tool(call, NO_RESULT, "error")
                else:
                    yield memory.from_tool(call, in_words(result.content), result.status)
