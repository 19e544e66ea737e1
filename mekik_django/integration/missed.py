"""What an agent missed, as LangChain's messages. It is for the agent loop and for LangGraph."""

from collections.abc import Iterable, Mapping

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

_ID_PREFIX = "mekik-missed:"


def as_messages(missed: Iterable[Mapping[str, str]]) -> list[BaseMessage]:
    """Staff speak in the assistant's role, because a customer can type anything in the user's."""
    messages: list[BaseMessage] = []
    for said in missed:
        text = (
            f"[{said['author']}, a member of staff, wrote:] {said['text']}"
            if said["author"]
            else said["text"]
        )
        # Some providers refuse a message without text.
        if text.strip():
            kind = HumanMessage if said["role"] == "user" else AIMessage
            messages.append(kind(text, id=_ID_PREFIX + said["id"]))
    return messages


def opened_by_the_user(messages: list[BaseMessage]) -> list[BaseMessage]:
    """Some providers refuse a conversation in which the assistant speaks first, as it does after a post."""
    if messages and isinstance(messages[0], AIMessage):
        return [HumanMessage("(The conversation begins.)"), *messages]
    return messages


def was_missed(message: BaseMessage) -> bool:
    return (message.id or "").startswith(_ID_PREFIX)
