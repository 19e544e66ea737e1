"""The model of `model.py` for Pydantic AI: Claude, or the same script in its place."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from django.conf import settings
from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage
from pydantic_ai.messages import ModelMessage, ToolReturnPart, UserPromptPart
from pydantic_ai.models import Model
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

from demo_project.examples.shared.model import SECONDS_PER_WORD, is_scripted


def pydantic_model(script: Callable[[list[BaseMessage]], Any]) -> Model:
    if not is_scripted():
        # Imported here, since Anthropic's client takes seconds to import.
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        provider = AnthropicProvider(api_key=settings.ANTHROPIC_API_KEY)
        return AnthropicModel(settings.ANTHROPIC_MODEL, provider=provider)

    async def stream(messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
        reply = script(list(_for_the_script(messages)))
        for index, part in enumerate(reply if isinstance(reply, list) else [reply]):
            if not isinstance(part, str):
                yield {index: DeltaToolCall(part["name"], json.dumps(part["args"]))}
                continue
            for word in re.findall(r"\S+\s*", part):
                await asyncio.sleep(SECONDS_PER_WORD)
                yield word

    return FunctionModel(stream_function=stream, model_name="scripted")


def _for_the_script(messages: list[ModelMessage]) -> Iterator[BaseMessage]:
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, UserPromptPart):
            yield HumanMessage(part.content if isinstance(part.content, str) else str(part.content[0]))
        elif isinstance(part, ToolReturnPart):
            is_failed = part.outcome == "failed"
            # After an approver's edit, a note that says so comes before the result.
            result: Any = part.content
            if part.tool_name == "refund_order" and isinstance(result, list):
                result = result[-1]
            yield ToolMessage(
                str(result) if is_failed else json.dumps(result, default=str),
                name=part.tool_name,
                tool_call_id=part.tool_call_id,
                status="error" if is_failed else "success",
            )
