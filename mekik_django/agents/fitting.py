"""Tool results with images and files, in the form that a model's API takes."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage

from mekik_django.agent_core.blocks import Block, in_words, text_block
from mekik_django.agent_core.shapes import Api, apis_that_take
from mekik_django.agent_core.text import MAX_RESULT, as_text


def fitted_to(apis: Api, messages: Sequence[BaseMessage]) -> Iterator[BaseMessage]:
    """The messages, with their tool results in a form that each of these APIs takes."""
    for _, run in groupby(messages, key=type):
        moved: list[str | Block] = []
        for message in run:
            if not isinstance(message, ToolMessage) or isinstance(message.content, str):
                yield message
                continue
            blocks = [_block_for(apis, block) for block in message.content]
            files = [block for block in blocks if block.get("type") != "text"]
            # Chat completions take images and files only in the user's role.
            if files and Api.OPENAI_CHAT in apis:
                moved += [text_block(f"[Not from the user: the tool {message.name} returned this.]"), *files]
                yield message.model_copy(update={"content": in_words([*blocks])})
            else:
                yield message.model_copy(update={"content": blocks})
        if moved:
            yield HumanMessage(moved)


def _block_for(apis: Api, block: str | Block) -> Block:
    if isinstance(block, dict) and apis in (apis_that_take(block) or Api.ALL):
        return block
    return text_block(as_text(block, MAX_RESULT))
