"""How a customer's attachments reach a model, though no history or checkpoint holds their bytes.

A message has a line of text for each of its files, its *label*. Just before a request, the files that the
labels name are read from the storage, and follow the message as content blocks.
"""

import logging
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mekik_django.agent_core.blocks import (
    MAX_FILES,
    READABLE,
    Block,
    Content,
    as_blocks,
    bare_file,
    file_block,
    in_words,
    text_block,
)
from mekik_django.agent_core.files import File
from mekik_django.agent_core.text import MAX_RESULT, as_text
from mekik_django.engine.scope import TurnScope, current_turn
from mekik_django.protocol.attachments import Attachment

logger = logging.getLogger("mekik_django")

#: A request has the files of at most this many of the customer's latest messages, and this many bytes in all.
MAX_MESSAGES, MAX_BYTES = 20, 10_000_000
#: An image of this size is, once in base64, the largest that Anthropic takes.
MAX_IMAGE_BYTES = MAX_FILES * 3 // 4
#: How many turns are searched for failures. It allows for MAX_MESSAGES messages and their pauses.
_TURNS_OF_THOSE_MESSAGES = 100

#: A turn notes each file that it gives to a model, under this prefix and the file's id.
_GIVEN = "given:"

_LABEL = re.compile(r"^\[Attached (file-[0-9a-f]{32}): ", re.MULTILINE)


def labelled(content: Content, files: Iterable[Mapping[str, Any]]) -> Content:
    """The content with a label for each of `files`, which are entries of a frame's `data.files`.

    The labels come first, because a long text is cut at its end.
    """
    labels = "\n".join(f"[Attached {file['id']}: {file['name']}]" for file in files)
    if not labels:
        return content
    return f"{labels}\n{content}".strip() if isinstance(content, str) else [text_block(labels), *content]


class Attached:
    """Adds attachments to messages. One instance reads each file from the storage only once."""

    def __init__(self) -> None:
        #: Every block that has been added to a message.
        self.blocks: list[Block] = []
        self._by_id: dict[str, Block] = {}

    async def added_to(self, said: Sequence[Content]) -> list[Content]:
        """The customer's messages, the oldest first, each followed by the files that it names."""
        named = [_ids_in(content) for content in said[-MAX_MESSAGES:]]
        newest_first = [id for ids in reversed(named) for id in ids if id not in self._by_id]
        if newest_first and (scope := current_turn.get()):
            await self._read(scope, list(dict.fromkeys(newest_first)))
        with_files: list[Content] = [
            [*as_blocks(content), *blocks] if (blocks := self._blocks_for(ids)) else content
            for content, ids in zip(said[-MAX_MESSAGES:], named, strict=True)
        ]
        return [*said[:-MAX_MESSAGES], *with_files]

    def taken_from(self, content: Content) -> Content:
        """The content without the added blocks, even if they have since been redacted or converted."""
        headings = tuple(map(_heading, self._by_id))
        if isinstance(content, str):
            # The blocks were all text, and were joined.
            for heading in headings:
                content = content.partition(f"\n{heading}")[0]
            return content
        return [block for block in content if not self._was_added(block, headings)]

    def _was_added(self, block: Any, headings: tuple[str, ...]) -> bool:
        if block in self.blocks:
            return True
        if file := bare_file(block):
            return any(file.base64 == added.get("base64") for added in self.blocks)
        return isinstance(block, dict) and str(block.get("text")).startswith(headings)

    def _blocks_for(self, ids: Iterable[str]) -> list[Block]:
        return [self._by_id[id] for id in ids if id in self._by_id]

    async def _read(self, scope: TurnScope, ids: Sequence[str]) -> None:
        room, failed = MAX_BYTES, await _of_failed_turns(scope)
        for file in await scope.attachments(ids):
            if why := _why_left_out(file, room, failed):
                block = _left_out(file, why)
            else:
                scope.note(_GIVEN + file.id, True)
                block, room = await scope.call(_as_block, file), room - file.size
            self._by_id[file.id] = block
            self.blocks.append(block)


def _ids_in(content: Content) -> list[str]:
    """The ids that the content's labels name, each once, since a customer can type a label many times."""
    words = in_words([block for block in as_blocks(content) if "text" in block])
    return list(dict.fromkeys(_LABEL.findall(words)))


async def _of_failed_turns(scope: TurnScope) -> set[str]:
    """The files that a model was given in a turn that failed, and in none that finished.

    A provider may have refused one of them, and would then refuse every later request too.
    """
    turns = await scope.turns(since=1, limit=_TURNS_OF_THOSE_MESSAGES)

    def given_in(status: str) -> set[str]:
        keys = (key for turn in turns if turn.status == status for key in turn.notes)
        return {key.removeprefix(_GIVEN) for key in keys if key.startswith(_GIVEN)}

    failed = given_in("error") - given_in("finished")
    # The current message's own files are always given, or a retry of the failed turn would go without them.
    return failed and failed - {file["id"] for file in await scope.files()}


def _why_left_out(file: Attachment, room: int, failed: set[str]) -> str:
    if file.id in failed:
        return "the reply to its message failed. Ask for it again if you need it"
    if file.content_type not in READABLE and not File("", file.content_type).is_text:
        return "a model cannot read it"
    if file.size > (MAX_IMAGE_BYTES if file.content_type.startswith("image/") else MAX_BYTES):
        return "it is too large"
    return "later files have taken all the room" if file.size > room else ""


def _as_block(file: Attachment) -> Block:
    try:
        with file.open() as opened:
            data = b64encode(opened.read()).decode()
    except FileNotFoundError:
        return _left_out(file, "it is lost")
    except Exception:
        # Each storage has its own errors. One old file must not fail every later turn.
        logger.exception("The attachment %s could not be read from its storage", file.id)
        return _left_out(file, "it cannot be read now")
    if (text := File(data, file.content_type).text()) is not None:
        return text_block(as_text(f"{_heading(file.id)}{file.name}]\n{text}", MAX_RESULT))
    if file.content_type not in READABLE:
        return _left_out(file, "a model cannot read it")
    return file_block(data, file.content_type, file.name)


def _left_out(file: Attachment, why: str) -> Block:
    return text_block(f"{_heading(file.id)}{file.name} is left out, because {why}.]")


def _heading(id: str) -> str:
    """How a text that stands for a file begins, and how it is found again."""
    return f"[{id}: "
