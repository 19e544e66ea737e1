"""How a model's reply ended, read from what LangChain's clients record of the provider's stop reason.

The clients return a reply that is not whole without an error, and even complete the arguments of a call that
was cut off.
"""

import re
from typing import Any

from langchain_core import exceptions
from langchain_core.messages import AIMessage

from mekik_django.agent_core.endings import ENDINGS, REFUSED_TEXT, TOKEN_LIMITS, Ending

#: A key that we set in a reply's `response_metadata` if its model has `require_finish_signal=False`. That is
#: LangChain's setting for a server that never says why a reply ended.
NEEDS_NO_REASON = "mekik_needs_no_reason"
#: What newer versions of LangChain raise when a stream from the provider's own address just ends.
STREAM_ENDED: Any = getattr(exceptions, "IncompleteStreamError", ())
_FIELDS = ("stop_reason", "finish_reason", "status", "normalized_finish_reason")


def ending_of(reply: AIMessage) -> Ending:
    """`reply` is a whole message, or all of its chunks added up. A model that reports nothing ends whole."""
    reasons = reasons_of(reply)
    endings = {ENDINGS.get(reason) for reason in reasons}
    # OpenAI's models refuse with an ordinary stop reason.
    if Ending.REFUSED in endings or _refusals(reply):
        return Ending.REFUSED
    for ending in (Ending.CUT_OFF, Ending.PAUSED, Ending.WHOLE):
        if ending in endings:
            return ending
    if not reasons and reply.response_metadata.get(NEEDS_NO_REASON):
        return Ending.WHOLE
    # Anthropic and OpenAI always give a reason, and `ENDINGS` lists each of their normal ones. So a reply of
    # theirs without a known reason did not end normally.
    is_known = reply.response_metadata.get("model_provider") in ("anthropic", "openai")
    return Ending.CUT_OFF if is_known else Ending.WHOLE


def hit_token_limit(reply: AIMessage) -> bool:
    """Whether it was cut off only for its length, so that a shorter one could be whole."""
    is_too_long = not reasons_of(reply).isdisjoint(TOKEN_LIMITS)
    return is_too_long and ending_of(reply) is Ending.CUT_OFF


def reasons_of(reply: AIMessage) -> set[str]:
    """Every word that the reply has for why it ended. A stream that just ended has none."""
    metadata = reply.response_metadata
    given = [*map(metadata.get, _FIELDS), (metadata.get("incomplete_details") or {}).get("reason")]
    # Some servers repeat the reason in two chunks, which LangChain joins into a word such as "stopstop".
    return {re.sub(r"^(.+)\1$", r"\1", str(reason).lower()) for reason in given if reason}


def refusal_text(reply: AIMessage) -> str:
    """What to tell the customer of a refused reply: the provider's words, or else ours."""
    details = reply.response_metadata.get("stop_details") or {}
    return " ".join(_refusals(reply)).strip() or details.get("explanation") or REFUSED_TEXT


def _refusals(reply: AIMessage) -> list[str]:
    if text := reply.additional_kwargs.get("refusal"):
        return [text]
    blocks = [block for block in reply.content if isinstance(block, dict)]
    return [block.get("refusal") or "" for block in blocks if block.get("type") == "refusal"]
