"""Between Python values and JSON text (PROTOCOL.md §2).

What `encode` writes is one line of ASCII that every JSON parser reads and every database stores, whatever
NULs or half surrogate pairs the strings hold. What `decode` returns, `encode` can always write.
"""

import json
import math
import re
from base64 import b64encode
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, NoReturn
from uuid import UUID

from mekik_django.ilmek.codec import simplify

MAX_DEPTH = 64
MAX_ID_LENGTH = 200
# Python's own default limit for converting between integers and text, which takes quadratic time.
_MAX_DIGITS = 4300
_TOO_MANY_DIGITS = 10**_MAX_DIGITS

_ID = re.compile(rf"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{{1,{MAX_ID_LENGTH}}}")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_MAY_HOLD_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]|[\ud800-\udfff]")
_dumps = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class OverLimit(ValueError):
    """Well-formed JSON that is too deep, or holds a number too large, to be handled safely."""


def to_wire(value: Any) -> Any:
    """A deep copy of `value` as plain JSON data.

    Decimals, UUIDs, integers of more than 4,300 digits, bytes (base64), and dates, times and durations
    (ISO 8601) become strings; NaN and the infinities become `None`. Other types go through
    `ilmek.codec.simplify`, which raises `Unstorable` for one that it does not know. A value that contains
    itself raises `ValueError`.
    """
    try:
        return _plain(value)
    except RecursionError:
        raise ValueError(f"this {type(value).__name__} contains itself or is nested too deeply") from None


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return value
    # The base types' own methods turn a subclass, such as an enum member, into its plain value.
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value) if abs(value) < _TOO_MANY_DIGITS else str(Decimal(value))
    if isinstance(value, float):
        return float.__float__(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {_key(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Decimal):
        return str(value) if value.is_finite() else None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
    # Whatever the journal can record must have a wire form, or a tool would fail after it took effect.
    if isinstance(value, timedelta):
        return _duration(value)
    if isinstance(value, bytes):
        return b64encode(value).decode()
    return _plain(simplify(value))


def _duration(value: timedelta) -> str:
    size = abs(value)
    seconds = f"{size.seconds}.{size.microseconds:06}".rstrip("0").rstrip(".")
    return f"{'-' if value.days < 0 else ''}P{size.days}DT{seconds}S"


def _key(key: Any) -> str:
    plain = _plain(key)
    return plain if isinstance(plain, str) else _dumps(plain)


def encode(frame: Any) -> str:
    """`frame` as compact ASCII JSON. Raises what `to_wire` raises."""
    try:
        return _dumps(frame)
    except (TypeError, ValueError, RecursionError):
        return _dumps(to_wire(frame))


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def _read_int(digits: str) -> int:
    if len(digits.lstrip("-")) > _MAX_DIGITS:
        raise OverLimit(f"an integer has more than {_MAX_DIGITS} digits")
    return int(digits)


def _read_float(digits: str) -> float:
    number = float(digits)
    if math.isinf(number):
        raise OverLimit("a number is too large for a 64-bit float")
    return number


_loads = json.JSONDecoder(
    parse_constant=_refuse_constant, parse_int=_read_int, parse_float=_read_float
).decode


def decode(text: str, *, max_depth: int = MAX_DEPTH) -> Any:
    """Parse untrusted JSON, in which arrays and objects may nest `max_depth` deep.

    Raises `ValueError` with the cause, and nothing else; the subclass `OverLimit` if it was depth or size.
    Half a surrogate pair becomes U+FFFD: it has no UTF-8, so a query or a model call would fail on it.
    """
    try:
        value = _loads(text)
    except RecursionError:
        too_deep = True
    else:
        too_deep = _deeper_than(max_depth, value)
    if too_deep:
        raise OverLimit(f"the nesting is deeper than {max_depth} levels")
    if _MAY_HOLD_SURROGATE.search(text):
        return _loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
    return value


def _deeper_than(max_depth: int, value: Any) -> bool:
    level = [value]
    for _ in range(max_depth + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
    return True


def clean_id(value: object) -> str | None:
    """`value` if it can serve as an id (§1), else `None`. Nothing is trimmed or folded."""
    return value if isinstance(value, str) and _ID.fullmatch(value) else None
