"""Telling a content block from a record that happens to have a `type`, and which APIs take that block.

A tool's record, such as `{"type": "file", "url": ...}`, must reach the model as JSON. Sent as a block, it
would fail the request after the tool has run. So only a dict with one of these exact shapes is a block.
"""

import re
from enum import Flag, auto
from typing import Any


class Api(Flag):
    ANTHROPIC = auto()
    OPENAI_CHAT = auto()
    OPENAI_RESPONSES = auto()
    OTHER = auto()
    OPENAI = OPENAI_CHAT | OPENAI_RESPONSES
    ALL = ANTHROPIC | OPENAI | OTHER


_URL = re.compile(r"https?://")
_IMAGE_URL = re.compile(r"https?://|data:image/\w+;base64,[\w+/=]+$")
#: How the ids begin that LangChain's `create_image_block` and the like give. Any other id marks a record.
_LANGCHAINS_ID = re.compile(r"lc_")
_TEXT = {"type": "text", "text": str}
_DOCUMENT = {"type": "document", "title": str | None, "context": str | None}
_FILE_BY_LANGCHAIN = {"id": _LANGCHAINS_ID, "mime_type": str | None}

#: Each shape of block, and the APIs that take it. In a shape, a string must match exactly, a pattern must
#: match the start of a string, a type must fit the value, and a list gives the shape of every item.
_SHAPES: list[tuple[dict[str, Any], Api]] = [
    (_TEXT, Api.ALL),
    # LangChain's own.
    ({"type": "text-plain", "text": str, "mime_type": str | None}, Api.ANTHROPIC),
    ({"type": "image", "url": _URL, **_FILE_BY_LANGCHAIN}, Api.ALL),
    ({"type": "image", "file_id": str, **_FILE_BY_LANGCHAIN}, Api.ANTHROPIC),
    ({"type": "file", "url": _URL, **_FILE_BY_LANGCHAIN}, Api.ANTHROPIC | Api.OPENAI_RESPONSES),
    ({"type": "file", "file_id": str, **_FILE_BY_LANGCHAIN}, Api.ANTHROPIC | Api.OPENAI),
    # Anthropic's.
    ({"type": "image", "source": {"type": "url", "url": _URL}}, Api.ANTHROPIC | Api.OPENAI),
    ({"type": "image", "source": {"type": "file", "file_id": str}}, Api.ANTHROPIC),
    ({**_DOCUMENT, "source": {"type": "url", "url": _URL}}, Api.ANTHROPIC),
    ({**_DOCUMENT, "source": {"type": "file", "file_id": str}}, Api.ANTHROPIC),
    ({**_DOCUMENT, "source": {"type": "text", "media_type": "text/plain", "data": str}}, Api.ANTHROPIC),
    ({**_DOCUMENT, "source": {"type": "content", "content": [_TEXT]}}, Api.ANTHROPIC),
    ({"type": "search_result", "source": str, "title": str, "content": [_TEXT]}, Api.ANTHROPIC),
    # OpenAI's.
    ({"type": "image_url", "image_url": {"url": _IMAGE_URL, "detail": str | None}}, Api.ALL),
    ({"type": "file", "file": {"file_id": str}}, Api.OPENAI),
    ({"type": "input_text", "text": str}, Api.OPENAI_RESPONSES),
    ({"type": "input_image", "image_url": _URL, "detail": str | None}, Api.OPENAI_RESPONSES),
    ({"type": "input_image", "file_id": str, "detail": str | None}, Api.OPENAI_RESPONSES),
    ({"type": "input_file", "file_url": _URL}, Api.OPENAI_RESPONSES),
    ({"type": "input_file", "file_id": str}, Api.OPENAI_RESPONSES),
]
_TYPES = [*(shape["type"] for shape, _ in _SHAPES), "audio", "video", "input_audio"]
#: What any block may have beside its shape.
_OPTIONS = {"index", "extras", "annotations", "cache_control", "citations"}
#: The keys of a block that holds a file's base64, in all the forms together.
_FILE_KEYS = {
    *("type", "base64", "data", "mime_type", "source_type", "url", "filename", "metadata", "detail"),
    *("source", "file", "file_data", "image_url", "input_audio"),
}


def apis_that_take(item: Any) -> Api | None:
    """The APIs that take this block, or `None` if `item` does not have the shape of one."""
    return next((apis for shape, apis in _SHAPES if _fits(item, shape)), None)


def has_a_blocks_type(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") in _TYPES


def has_only_a_files_keys(item: Any) -> bool:
    return has_a_blocks_type(item) and _telling_keys(item) <= _FILE_KEYS


def _fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, dict):
        if not isinstance(value, dict) or not all(_fits(value.get(key), shape[key]) for key in shape):
            return False
        return _telling_keys(value) <= shape.keys()
    if isinstance(shape, list):
        return isinstance(value, list) and bool(value) and all(_fits(item, shape[0]) for item in value)
    if isinstance(shape, re.Pattern):
        return isinstance(value, str) and bool(shape.match(value))
    return value == shape if isinstance(shape, str) else isinstance(value, shape)


def _telling_keys(item: dict[str, Any]) -> set[str]:
    """The keys that may carry content: all but a block's options, and an id that LangChain made up."""
    has_own_id = item.get("id") is not None and not _fits(item["id"], _LANGCHAINS_ID)
    return item.keys() - _OPTIONS - (set() if has_own_id else {"id"})
