"""The component and skill catalogs, as they are announced and hashed (PROTOCOL.md §10 and §12)."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mekik_django.protocol.canonical import canonical_json, utf16
from mekik_django.protocol.wire import to_wire


def component_entries(definitions: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The definitions, sorted by name and reduced to their wire fields.

    Raises `ValueError` for a duplicate name, or a definition without a name or a template.
    """
    return _entries("component", definitions, "template", ("css", "props", "version", "tag"))


def skill_entries(summaries: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The summaries, sorted by name and reduced to what is hashed: no `source`, and no empty `tags`.

    Raises `ValueError` for a duplicate name, or a summary without a name or a description.
    """
    tidied = ({**summary, "tags": summary.get("tags") or None} for summary in summaries)
    return _entries("skill", tidied, "description", ("tags",))


def catalog_hash(entries: Sequence[Mapping[str, Any]]) -> str:
    """The hash of what `component_entries` or `skill_entries` returned; `""` for an empty catalog."""
    return hashlib.sha256(canonical_json(entries).encode()).hexdigest() if entries else ""


def _entries(
    noun: str, items: Iterable[Mapping[str, Any]], required: str, optional: tuple[str, ...]
) -> list[dict[str, Any]]:
    by_name: dict[str, dict[str, Any]] = {}
    for item in items:
        entry = to_wire(
            {key: item[key] for key in ("name", required, *optional) if item.get(key) is not None}
        )
        name = entry.get("name")
        if not (name and isinstance(name, str)):
            raise ValueError(f"a {noun} needs a non-empty string as its name, not {name!r}")
        if not isinstance(entry.get(required), str):
            raise ValueError(f"the {noun} {name!r} needs a string as its {required}")
        if name in by_name:
            raise ValueError(f"two {noun}s are named {name!r}; rename one")
        by_name[name] = entry
    return [by_name[name] for name in sorted(by_name, key=utf16)]
