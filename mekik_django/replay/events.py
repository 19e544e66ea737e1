"""Mapper fixtures: a run's events, and the frames that they must become."""

from collections import Counter
from collections.abc import Iterator
from itertools import count
from typing import Any

from mekik_django.protocol.frames import is_persistent
from mekik_django.protocol.mapper import Mapper
from mekik_django.replay.case import Case

__all__ = ["recognises", "replay"]

CLOCK = 1_750_000_000_000


def recognises(document: dict[str, Any]) -> bool:
    # Either key will do, so that a fixture that lost the other fails instead of being skipped.
    return "expectedFrames" in document or {"events", "startSeq"} <= document.keys()


def replay(document: dict[str, Any]) -> Iterator[Case]:
    start, events = document["startSeq"], document["events"]
    if type(start) is not int:
        raise ValueError(f"startSeq must be an integer, not {start!r}")
    if not (isinstance(events, list) and all(isinstance(event, dict) for event in events)):
        raise ValueError("events must be a list of objects")
    minted: Counter[str] = Counter()

    def mint(prefix: str) -> str:
        minted[prefix] += 1
        return f"{prefix}-{minted[prefix]}"

    mapper = Mapper(mint=mint, now=lambda: CLOCK)
    seqs = count(start + 1)
    frames = []
    for event in events:
        reply = (event.get("state") or {}).get(document.get("replyChannel"))
        for frame in mapper.map(event, reply=reply):
            frames.append({**frame, "seq": next(seqs)} if is_persistent(frame) else frame)
    yield Case(document["name"], document["expectedFrames"], frames)
