"""What an agent missed, as LangChain's messages."""

from collections.abc import Iterable, Mapping

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from mekik_django.agent_core.memory import OPENING, text_of, words_of

_ID_PREFIX = "mekik-missed:"


def as_messages(missed: Iterable[Mapping[str, str]]) -> list[BaseMessage]:
    messages: list[BaseMessage] = []
    for said in missed:
        text = words_of(said["author"], text_of(said))
        # Some providers refuse a message without text.
        if text.strip():
            kind = HumanMessage if said["role"] == "user" else AIMessage
            messages.append(kind(text, id=_ID_PREFIX + said["id"]))
    return messages


def opened_by_the_user(messages: list[BaseMessage]) -> list[BaseMessage]:
    if messages and isinstance(messages[0], AIMessage):
        return [HumanMessage(OPENING), *messages]
    return messages


def was_missed(message: BaseMessage) -> bool:
    return (message.id or "").startswith(_ID_PREFIX)
