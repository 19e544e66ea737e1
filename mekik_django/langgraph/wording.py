"""The words that a customer reads for a message or for a graph's output."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from mekik_django.agent_core.endings import CUT_OFF_TEXT, Ending
from mekik_django.agent_core.text import json_block
from mekik_django.ilmek.errors import Unstorable
from mekik_django.integration.stop_reasons import ending_of, refusal_text

#: It ends a text that its model did not finish.
CUT_OFF_MARK = " … (cut off)"
#: LangGraph's own chat front ends hide a message whose id begins so.
_HIDDEN_ID = "do-not-render-"
#: langgraph-supervisor sets this on the "Transferring back to supervisor" that it adds for its model.
_HANDS_BACK = "__is_handoff_back"


def is_hidden(message: BaseMessage) -> bool:
    return (message.id or "").startswith(_HIDDEN_ID) or _HANDS_BACK in message.response_metadata


def with_ending(reply: AIMessage) -> str:
    """A model's text, followed by the reason if it is no whole answer."""
    text, ending = str(reply.text), ending_of(reply)
    if ending is Ending.REFUSED:
        reason = _sentence(refusal_text(reply))
        return f"{text}{CUT_OFF_MARK}\n\n{reason}" if text else reason
    if ending is not Ending.WHOLE:
        return text + CUT_OFF_MARK if text else _sentence(CUT_OFF_TEXT)
    if reply.invalid_tool_calls and not (text or reply.tool_calls):
        # Most graphs would end such a turn without a word.
        return "The model's reply could not be understood; please try again."
    return text


def as_text(output: Any) -> str:
    """Text as it is, and anything else as JSON. It is empty for a value that has no JSON form."""
    if output is None or isinstance(output, str):
        return output or ""
    if isinstance(output, BaseMessage):
        return str(output.text)
    try:
        return json_block(output)
    except (Unstorable, ValueError):
        return ""


def _sentence(text: str) -> str:
    text = text[:1].upper() + text[1:]
    return f"{text}." if text[-1:].isalnum() else text
