"""The tools and skills that a client declares (PROTOCOL.md §11, §12), reduced to their valid fields.

A bad entry or field is dropped. A declaration past a limit is refused whole, because it is kept for as long
as its socket lives and stored with every turn.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from itertools import count
from typing import Any

from mekik_django.catalogs.skill_text import is_description, is_name
from mekik_django.protocol.errors import BadRequest

MAX_TOOLS = 128
MAX_SKILLS = 64
#: The largest size of one cleaned declaration, as compact JSON in UTF-8.
MAX_BYTES = 256 * 1024

Entry = dict[str, Any]

_order = count()


class Declarations:
    """What one socket has declared, by kind: `client_tools` or `client_skills`."""

    __slots__ = ("latest",)

    def __init__(self) -> None:
        #: The latest declaration of each kind, with a number that orders it among those of all sockets.
        self.latest: dict[str, tuple[int, list[Entry]]] = {}

    def replace(self, kind: str, entries: list[Entry]) -> None:
        self.latest[kind] = next(_order), entries


def clean_tools(raw: list[Any]) -> list[Entry]:
    """The usable tools of one declaration. Raises `BadRequest` past a limit."""
    return _clean(raw, _tool, "tools", MAX_TOOLS)


def clean_skills(raw: list[Any]) -> list[Entry]:
    """The usable skills of one declaration. Raises `BadRequest` past a limit."""
    return _clean(raw, _skill, "skills", MAX_SKILLS)


def snapshot(declarations: Iterable[list[Entry]]) -> list[Entry]:
    """Join declarations, oldest first: a name keeps its first place and takes its latest entry."""
    return list({entry["name"]: entry for entries in declarations for entry in entries}.values())


def _clean(
    raw: list[Any], clean: Callable[[Mapping[str, Any]], Entry | None], what: str, limit: int
) -> list[Entry]:
    if len(raw) > limit:
        raise BadRequest(f"a client may declare at most {limit} {what}, not {len(raw)}")
    entries = snapshot([[entry for item in raw if isinstance(item, Mapping) and (entry := clean(item))]])
    try:
        text = json.dumps(entries, ensure_ascii=False, separators=(",", ":"))
    except RecursionError:
        raise BadRequest(f"the declared {what} are nested too deeply") from None
    size = len(text.encode(errors="surrogatepass"))
    if size > MAX_BYTES:
        raise BadRequest(f"the declared {what} may take at most {MAX_BYTES} bytes, not {size}")
    return entries


def _tool(item: Mapping[str, Any]) -> Entry | None:
    name = item.get("name")
    if not isinstance(name, str) or not name.strip():
        return None
    tool: Entry = {"name": name}
    if isinstance(item.get("description"), str):
        tool["description"] = item["description"]
    if isinstance(item.get("parameters"), dict):
        tool["parameters"] = item["parameters"]
    tool |= _tags(item)
    if item.get("mode") in ("call", "notify"):
        tool["mode"] = item["mode"]
    return tool


def _skill(item: Mapping[str, Any]) -> Entry | None:
    name, description, instructions = item.get("name"), item.get("description"), item.get("instructions")
    if not (is_name(name) and is_description(description) and isinstance(instructions, str)):
        return None
    return {"name": name, "description": description.strip(), "instructions": instructions, **_tags(item)}


def _tags(item: Mapping[str, Any]) -> Entry:
    given = item.get("tags")
    tags = [tag for tag in given if isinstance(tag, str) and tag] if isinstance(given, list) else []
    return {"tags": tags} if tags else {}
