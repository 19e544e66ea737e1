"""Files that a value holds as base64, in whatever form and at whatever depth."""

import re
from base64 import b64decode
from dataclasses import dataclass
from typing import Any

#: The key for a file's type in LangChain, Anthropic's API, MCP and A2A.
_MIME_KEYS = ("mime_type", "media_type", "mimeType", "mediaType")
_DATA_URL = re.compile(r"data:([^;,]*)[^,]*;base64,([\w+/=\r\n-]*)")
#: A run of base64's characters that is too long to be a word or a number.
_SURELY_BASE64 = re.compile(r"[\w+/\r\n-]{40,}[=\r\n]*", re.ASCII)


@dataclass
class File:
    base64: str
    mime_type: str

    def __post_init__(self) -> None:
        self.base64 = self.base64.replace("\n", "").replace("\r", "")
        self.mime_type = self.mime_type.partition(";")[0].strip().lower() or "application/octet-stream"

    @property
    def is_text(self) -> bool:
        return self.mime_type.startswith("text/") or self.mime_type.endswith(("json", "/xml", "+xml", "yaml"))

    def decoded(self) -> bytes | None:
        try:
            return b64decode(self.base64, validate=True)
        except ValueError:
            return None

    def text(self) -> str | None:
        """`None` unless it is a text file, both by its type and by its bytes."""
        data = self.decoded() if self.is_text else None
        return None if data is None or b"\0" in data else data.decode(errors="replace")

    def label(self, name: str = "") -> str:
        size = len(self.base64.rstrip("=")) * 3 // 4
        return ", ".join(filter(None, [name, self.mime_type, f"{size} bytes"]))


def split_files(value: Any) -> tuple[Any, list[File]]:
    """The same JSON data with a few words in place of each file's base64, and those files."""
    files: list[File] = []

    def take(file: File) -> str:
        files.append(file)
        return f"[{file.label()}]"

    def walk(item: Any) -> Any:
        if isinstance(item, str) and (url := _DATA_URL.fullmatch(item)):
            return take(File(url[2], url[1]))
        if isinstance(item, list):
            return [walk(each) for each in item]
        if not isinstance(item, dict):
            return item
        data_key, mime_type = _base64_key(item), _mime_type(item)
        if data_key is None or mime_type is None:
            return {key: walk(each) for key, each in item.items()}
        words = take(File(item[data_key], mime_type))
        return {**{key: walk(each) for key, each in item.items() if key != data_key}, "attached": words}

    return walk(value), files


def name_of(item: Any) -> str:
    """The name of the file in a block, or `""`."""
    match item:
        case {"filename": str(name)} | {"file": {"filename": str(name)}}:
            return name
        case {"extras": {"filename": str(name)}} | {"metadata": {"filename": str(name)}}:
            return name
    return ""


def _base64_key(item: dict[str, Any]) -> str | None:
    match item:
        case {"base64": str()}:
            return "base64"
        case {"data": str(), "type": "base64"} | {"data": str(), "source_type": "base64"}:
            return "data"
    # These keys may also hold plain text, so their value must look like base64.
    keys = (key for key in ("data", "blob", "raw") if isinstance(item.get(key), str))
    return next((key for key in keys if _SURELY_BASE64.fullmatch(item[key])), None)


def _mime_type(item: dict[str, Any]) -> str | None:
    """The file's type, `""` if it is not given, or `None` if nothing says that the dict is a file."""
    if given := [item[key] for key in _MIME_KEYS if isinstance(item.get(key), str)]:
        return str(given[0])
    match item:
        case {"format": "wav" | "mp3" as kind}:  # OpenAI's audio.
            return f"audio/{kind}"
        case {"type": "image" | "file" | "audio" | "video", "base64": _}:
            return ""
    return None
