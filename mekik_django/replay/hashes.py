"""Catalog fixtures: components or skills, with the canonical JSON and the hash that they must have."""

from collections.abc import Iterator
from typing import Any

from mekik_django.protocol.canonical import canonical_json
from mekik_django.protocol.catalogs import catalog_hash, component_entries, skill_entries
from mekik_django.replay.case import Case

__all__ = ["recognises", "replay"]

_CATALOGS = {"components": ("definitions", component_entries), "skills": ("summaries", skill_entries)}


def recognises(document: dict[str, Any]) -> bool:
    # An Agent Card has a list of `skills` too, so the cases themselves must look right.
    return any(
        isinstance(case, dict) and (source in case or "canonical" in case)
        for section, (source, _) in _CATALOGS.items()
        if isinstance(document.get(section), list)
        for case in document[section]
    )


def replay(document: dict[str, Any]) -> Iterator[Case]:
    for section, (source, reduce) in _CATALOGS.items():
        for case in document.get(section, []):
            entries = reduce(case[source])
            yield Case(
                f"{section}: {case['name']}",
                {"canonical": case["canonical"], "hash": case["hash"], "hash when reversed": case["hash"]},
                {
                    "canonical": canonical_json(entries),
                    "hash": catalog_hash(entries),
                    "hash when reversed": catalog_hash(reduce(case[source][::-1])),
                },
            )
