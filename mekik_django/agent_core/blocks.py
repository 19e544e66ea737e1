"""Content blocks: text, images and files, in LangChain's form or in a provider's own.

The model gets them as blocks. Whatever is shown or remembered gets a few words in place of a file's data.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from mekik_django.agent_core.files import File, name_of, split_files
from mekik_django.agent_core.shapes import apis_that_take, has_a_blocks_type, has_only_a_files_keys
from mekik_django.agent_core.text import MAX_RESULT, as_text
from mekik_django.approvals.policy import redacted
from mekik_django.protocol.wire import to_wire

Block = dict[str, Any]
#: What a LangChain message holds.
Content = str | list[str | Block]
#: What an agent is asked: a text, or a list of blocks.
Input = str | Sequence[str | Mapping[str, Any]]

#: The limit on all files of one tool result, in characters of base64. Anthropic takes no larger image.
MAX_FILES = 5_000_000
#: What both Anthropic and OpenAI take. Any other file would fail the request, after its tool has run.
READABLE = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


def as_content(value: Any) -> Content:
    """An input for the model: blocks as they are, and anything else as text."""
    items = _items(value)
    if isinstance(value, str) or not any(has_a_blocks_type(item) or _files_in(item) for item in items):
        return as_text(value)
    return _sendable((block for item in items for block in _input_blocks(item)), None)


def result_content(value: Any) -> Content:
    """A tool's result for the model: blocks if it has any, and otherwise text, both within the limits."""
    items = _items(value)
    if not _is_a_list_of_texts(value) and not any(map(_is_more_than_text, items)):
        return as_text(value, MAX_RESULT)
    return _sendable(readable(block for item in items for block in _result_blocks(item)), MAX_RESULT)


def as_shown(result: Any, redact: Collection[str]) -> Any:
    """A tool's result for a trace or a note: redacted, and with words in place of each file's data."""

    def shown(item: Any) -> Any:
        rest = redacted(split_files(item)[0], redact)
        file = bare_file(item)
        return text_block(f"[{file.label(name_of(rest))}]") if file else rest

    result = to_wire(result)
    if isinstance(result, list):
        return [shown(item) for item in result]
    return [shown(result)] if bare_file(result) else shown(result)


def as_blocks(content: Content) -> list[Block]:
    listed = [content] if isinstance(content, str) else content
    return [text_block(each) if isinstance(each, str) else each for each in listed]


def in_words(content: Content) -> str:
    return content if isinstance(content, str) else "\n".join(map(_words, content))


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def file_block(base64: str, mime_type: str | None, name: str = "") -> Block:
    """A file in LangChain's form, which each client translates. A text file becomes its text."""
    file = File(base64, mime_type or "")
    if (text := file.text()) is not None:
        return text_block(f"[{name or file.mime_type}]\n{text}")
    kind = file.mime_type.partition("/")[0]
    block = {"base64": file.base64, "mime_type": file.mime_type}
    if kind in ("image", "audio", "video"):
        return {"type": kind, **block}
    return {"type": "file", **block, "filename": name or "file"}


def link_block(url: str, *details: str | None) -> Block:
    """A file that a remote peer gave only as a URL. It becomes text, so that no provider fetches it."""
    return text_block(f"[Link: {', '.join(filter(None, [url, *details]))}]")


def remote_result(blocks: Iterable[Block]) -> dict[str, Any]:
    """For the journal: a peer's answer as `text`, and as `blocks` too if it has a file for the model."""
    kept = list(readable(blocks))
    has_files = any(map(bare_file, kept))
    return {"text": in_words([*kept]), "blocks": kept if has_files else None}


def _items(value: Any) -> list[Any]:
    value = to_wire(value)
    return value if isinstance(value, list) else [value]


def _files_in(item: Any) -> list[File]:
    return split_files(item)[1]


def bare_file(item: Any) -> File | None:
    """The file, if `item` is a block that holds one and says nothing else."""
    files = _files_in(item) if has_only_a_files_keys(item) else []
    return files[0] if len(files) == 1 else None


def _is_a_list_of_texts(value: Any) -> bool:
    """Whether the value is a list of blocks, perhaps with strings among them.

    If any item is a record, such as a row from a database, the others are taken for records too.
    """
    dicts = [item for item in value if not isinstance(item, str)] if isinstance(value, list | tuple) else []
    return bool(dicts) and all(map(apis_that_take, dicts))


def _is_more_than_text(item: Any) -> bool:
    return item["type"] != "text" if apis_that_take(item) else bool(_files_in(item))


def _input_blocks(item: Any) -> list[Block]:
    if has_a_blocks_type(item) and not _files_in(item):
        return [item]
    file = bare_file(item)
    # LangChain's provider clients fail on a text file in base64, and on `data` without a `source_type`. Such
    # blocks are rebuilt.
    return [item] if file and not file.is_text and "data" not in item else _text_and_files(item)


def _result_blocks(item: Any) -> list[Block]:
    if not apis_that_take(item):
        return _text_and_files(item)
    return [text_block(item["text"]) if item["type"] in ("text-plain", "input_text") else item]


def _text_and_files(item: Any) -> list[Block]:
    """What `item` says beside its files, as JSON, and then each of those as a block."""
    rest, files = split_files(item)
    blocks = [file_block(file.base64, file.mime_type, name_of(item)) for file in files]
    if not bare_file(item):
        return [text_block(as_text(rest)), *blocks]
    options = {key: item[key] for key in ("cache_control", "citations", "extras") if key in item}
    return blocks if files[0].is_text else [{**blocks[0], **options}]


def _sendable(blocks: Iterable[Block], limit: int | None) -> Content:
    """The blocks without blank or invalid text, and with at most `limit` characters of text in all."""
    content: list[str | Block] = []
    for block in blocks:
        if not isinstance(block.get("text"), str):
            content.append(block)
        elif block["text"].strip() and (limit is None or limit >= 0):
            content.append({**block, "text": as_text(block["text"], limit)})
            limit = None if limit is None else limit - len(block["text"])
    return content or as_text("")


def readable(blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks, with a few words in place of each file that a model cannot read or that is too large."""
    room = MAX_FILES
    for block in blocks:
        if (file := bare_file(block)) is None:
            yield block
        elif file.mime_type not in READABLE or not file.decoded():
            yield text_block(f"[{file.label(name_of(block))}: left out, because a model cannot read it]")
        elif len(file.base64) > room:
            yield text_block(f"[{file.label(name_of(block))}: left out, because it is too large]")
        else:
            room -= len(file.base64)
            yield block


def _words(block: str | Block) -> str:
    if file := bare_file(block):
        return f"[{file.label(name_of(block))}]"
    match block:
        case str(text) | {"text": str(text)}:
            return text
    return as_text(split_files(block)[0])
