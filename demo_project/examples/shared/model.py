"""Claude if `ANTHROPIC_API_KEY` is set, and otherwise a script that stands in for its decisions."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from django.conf import settings

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import BaseMessage

SECONDS_PER_WORD = 0.015


def is_scripted() -> bool:
    return not settings.ANTHROPIC_API_KEY


def model_notice() -> str:
    """For the page of an example that uses a model."""
    if is_scripted():
        return (
            "ANTHROPIC_API_KEY is not set, so a script stands in for the model. "
            "It knows the suggested messages; the graph and the tools are the real ones."
        )
    return f"The model is {settings.ANTHROPIC_MODEL}. Each message is billed to your API key."


def chat_model(script: "Callable[[list[BaseMessage]], Any]") -> "BaseChatModel":
    # Imported here, since Anthropic's client takes seconds to import.
    if is_scripted():
        from mekik_django.testing import ScriptedChatModel

        return ScriptedChatModel(script, delay=SECONDS_PER_WORD, record=False)
    from langchain_anthropic import ChatAnthropic
    from pydantic import SecretStr

    return ChatAnthropic(
        model_name=settings.ANTHROPIC_MODEL,
        api_key=SecretStr(settings.ANTHROPIC_API_KEY),
        max_tokens_to_sample=4096,
        timeout=60,
        stop=None,
    )
