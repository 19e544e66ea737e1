"""A turn's input and the files that came with it, for a framework that has its own classes for files."""

from dataclasses import dataclass
from typing import Any

from mekik_django.agent_core.blocks import (
    Block,
    as_content,
    bare_file,
    file_block,
    in_words,
    link_block,
    readable,
    text_block,
)
from mekik_django.agent_core.files import File, name_of
from mekik_django.engine.scope import current_turn


@dataclass(frozen=True)
class Sent:
    text: str
    #: Each with its name.
    files: list[tuple[str, File]]
    #: The text, and a few words for each file. Later turns remember this.
    words: str


async def what_was_sent(input: Any) -> Sent:
    content = as_content(input)
    own = [text_block(each) if isinstance(each, str) else each for each in _listed(content)]
    blocks = list(readable([*own, *await _files_of_the_task()]))
    files = [(name_of(block) or "file", file) for block in blocks if (file := bare_file(block))]
    return Sent(in_words([block for block in blocks if not bare_file(block)]), files, in_words([*blocks]))


def _listed(content: str | list[str | Block]) -> list[str | Block]:
    return [content] if isinstance(content, str) else content


async def _files_of_the_task() -> list[Block]:
    """Those of the message that started the turn's A2A task."""
    scope = current_turn.get()
    task = scope and await scope.task()
    parts = task.data["messages"][0]["message"]["parts"] if task else ()
    return [
        file_block(file["bytes"], file.get("mimeType"), file.get("name", ""))
        if "bytes" in file
        else link_block(file["uri"], file.get("name"), file.get("mimeType"))
        for file in (part["file"] for part in parts if part["kind"] == "file")
    ]
