"""Canonical JSON (PROTOCOL.md §9): the one spelling of a value that every implementation agrees on.

It is what JavaScript prints for an object whose keys were sorted, so `json.dumps(sort_keys=True)` will not
do: that orders keys and spells numbers differently.
"""

import json
import re
from decimal import Decimal
from typing import Any

from mekik_django.protocol.wire import to_wire

_ARRAY_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def canonical_json(value: Any) -> str:
    """The canonical JSON of `to_wire(value)`. It can always be encoded as UTF-8."""
    return _write(to_wire(value))


def utf16(text: str) -> bytes:
    """`text` as UTF-16 code units: the sort key that orders strings as JavaScript does."""
    return text.encode("utf-16-be", "surrogatepass")


def _write(value: Any) -> str:
    if isinstance(value, dict):
        members = (f"{_string(key)}:{_write(value[key])}" for key in sorted(value, key=_key_order))
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_write, value)) + "]"
    if isinstance(value, str):
        return _string(value)
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return _number(value)


def _key_order(key: str) -> tuple[int, int | bytes]:
    if _ARRAY_INDEX.fullmatch(key) and int(key) < 2**32 - 1:
        return 0, int(key)
    return 1, utf16(key)


def _string(text: str) -> str:
    # The round trip joins two halves that stand side by side, so the surrogates left are lone ones.
    quoted = json.dumps(utf16(text).decode("utf-16-be", "surrogatepass"), ensure_ascii=False)
    return _SURROGATE.sub(lambda match: f"\\u{ord(match[0]):04x}", quoted)


def _number(value: float) -> str:
    try:
        number = float(value)
    except OverflowError:
        return "null"  # JavaScript reads such an integer as Infinity.
    if number == 0:
        return "0"
    # Both languages choose the shortest digits that read back the same; only the layout differs.
    shortest = Decimal(repr(number))
    if 1e-6 <= abs(number) < 1e21:
        return f"{shortest:f}".removesuffix(".0")
    return f"{shortest:e}"
