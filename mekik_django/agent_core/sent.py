"""A customer's message as a text and files, for a framework that has its own classes for files."""

from dataclasses import dataclass
from typing import Any, Self

from mekik_django.agent_core.blocks import (
    Block,
    Content,
    as_blocks,
    as_content,
    bare_file,
    file_block,
    in_words,
    link_block,
    readable,
)
from mekik_django.agent_core.files import File, name_of
from mekik_django.engine.scope import current_turn


@dataclass(frozen=True)
class Sent:
    text: str
    #: Each file with its name.
    files: list[tuple[str, File]]

    @classmethod
    def of(cls, content: Content) -> Self:
        blocks = as_blocks(content)
        files = [(name_of(block) or "file", file) for block in blocks if (file := bare_file(block))]
        return cls(in_words([block for block in blocks if not bare_file(block)]), files)


async def what_was_sent(input: Any) -> Content:
    """A turn's input, with the files of its A2A task. A file that no model can read becomes a few words."""
    content = [*readable([*as_blocks(as_content(input)), *await _files_of_the_task()])]
    return [*content] if any(map(bare_file, content)) else in_words([*content])


async def _files_of_the_task() -> list[Block]:
    """The files of the message that started the turn's A2A task, if it has one."""
    scope = current_turn.get()
    task = scope and await scope.task()
    parts = task.data["messages"][0]["message"]["parts"] if task else ()
    return [
        file_block(file["bytes"], file.get("mimeType"), file.get("name", ""))
        if "bytes" in file
        else link_block(file["uri"], file.get("name"), file.get("mimeType"))
        for file in (part["file"] for part in parts if part["kind"] == "file")
    ]
