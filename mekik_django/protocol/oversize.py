"""Making a frame small enough to send (PROTOCOL.md §2).

daphne refuses to send a message above 1 MiB, and many clients refuse to read one. Such a frame would stop
every replay of its conversation at the same place, so the copy that is sent is cut. The stored one is whole.
"""

import json
from itertools import islice
from typing import Any


def fit(text: str, max_bytes: int) -> str:
    """The encoded frame in at most `max_bytes` of UTF-8, unchanged in meaning if that can be done."""
    frame = json.loads(text)
    keep = max_bytes
    # A lone surrogate has no UTF-8, and its backslash escape happens to be JSON's.
    while len(data := _dumps(frame).encode(errors="backslashreplace")) > max_bytes and keep:
        keep //= 2
        frame = {
            key: _cut(value, keep) if key in ("data", "chunk") else value for key, value in frame.items()
        }
    return data.decode()


def _dumps(frame: Any) -> str:
    return json.dumps(frame, ensure_ascii=False, separators=(",", ":"))


def _cut(value: Any, keep: int) -> Any:
    if isinstance(value, str):
        return value if len(value) <= keep else value[:keep] + "…"
    if isinstance(value, list):
        return [_cut(item, keep) for item in value[:keep]]
    if isinstance(value, dict):
        return {key: _cut(item, keep) for key, item in islice(value.items(), keep)}
    return value
