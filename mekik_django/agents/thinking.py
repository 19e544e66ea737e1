"""Sending a model's thinking back only where it is still valid.

Anthropic binds a thinking block to its prefix: the system prompt, the tools and the messages before it. It
refuses a request in which that has changed. `run_agent` keeps the prefix the same, but a loop written by hand
may not, and a deploy may change what a replay tells the model. So each reply records a digest of its prefix.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from mekik_django.agent_core.blocks import as_blocks

#: In a reply's `response_metadata`: the digest of the request that it answered.
PREFIX = "mekik_prefix"


def with_valid_thinking(
    messages: Sequence[BaseMessage], tools: Sequence[Mapping[str, Any]]
) -> tuple[list[BaseMessage], str]:
    """The messages without the thinking whose prefix has changed, and the digest to record with the reply."""
    digest = hashlib.sha256(_encoded(tools))
    valid = []
    for message in messages:
        if message.response_metadata.get(PREFIX) not in (None, digest.hexdigest()):
            message = _without_thinking(message)
        valid.append(message)
        calls = message.tool_calls if isinstance(message, AIMessage) else getattr(message, "status", None)
        digest.update(_encoded([message.type, [_uncached(block) for block in blocks_of(message)], calls]))
    return valid, digest.hexdigest()


def blocks_of(message: BaseMessage) -> list[dict[str, Any]]:
    """The message's content as blocks, without the empty ones."""
    parts = [message.content] if isinstance(message.content, str) else message.content
    return as_blocks([part for part in parts if part])


def _without_thinking(reply: BaseMessage) -> BaseMessage:
    if isinstance(reply.content, str):
        return reply
    kinds = ["thinking", "redacted_thinking"]
    # LangChain may call a thinking block "reasoning". It calls OpenAI's the same, and those must stay with
    # their tool calls.
    if reply.response_metadata.get("model_provider") == "anthropic":
        kinds.append("reasoning")
    # LangChain wraps a block for which it has no word, such as redacted thinking, as a `value`.
    kept = [block for block in blocks_of(reply) if block.get("value", block).get("type") not in kinds]
    return reply.model_copy(update={"content": kept})


def _uncached(block: Mapping[str, Any]) -> dict[str, Any]:
    """The block without its cache marker, since moving one does not change the prefix."""
    return {key: value for key, value in block.items() if key != "cache_control"}


def _encoded(value: Any) -> bytes:
    return json.dumps(value, default=str).encode()
