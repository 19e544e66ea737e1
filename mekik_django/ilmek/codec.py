"""Values to text and back, for checkpoints and journals.

The text is ASCII JSON, so any database column holds it. A type that JSON lacks is written as
`{"$ilmek": [kind, data]}`. A user's dict with that key is written as a list of pairs, so no data can pass for
a tag. Loading builds only the types listed here and imports nothing.
"""

import dataclasses
import json
import math
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Set, ValuesView
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import singledispatch
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from .errors import Unstorable

__all__ = ["Unstorable", "copy", "dumps", "loads", "simplify"]

_TAG = "$ilmek"
_MAX_DEPTH = 150  # Well inside the interpreter's stack, so that whatever was stored can be loaded.
_HUGE = 1 << 2000  # Python's limit on decimal digits can be set as low as 640. Hexadecimal has none.
_LEAVES = frozenset({str, bool, type(None)})


def dumps(value: Any) -> str:
    """Return `value` as compact ASCII JSON, or raise `Unstorable` naming the type that has no stored form."""
    return _to_text(_encode(value, 0))


def loads(text: str) -> Any:
    """Return a new copy of the value that `dumps` wrote."""
    return _from_tagged_text(text) if _TAG in text else json.loads(text)


def copy(value: Any) -> Any:
    """The value as it will be read back, so that this pass sees what a later one does."""
    return loads(dumps(value))


@singledispatch
def simplify(value: Any) -> Any:
    """Turn `value` into a plainer type, one level deep, or raise `Unstorable`.

    Teach it a type of your own with `@simplify.register`. What is loaded later is the plainer value.
    """
    if not isinstance(value, type):
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if callable(getattr(type(value), "model_dump", None)):
            return value.model_dump()
    raise Unstorable(f"a value of type {_type_name(value)} cannot be stored")


@simplify.register(Enum)
@simplify.register(str)
@simplify.register(int)
@simplify.register(float)
def _simplify_scalar(value: Any) -> Any:
    # One function, because an enum that is also a str is dispatched as a str.
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    return int(value) if isinstance(value, int) else float(value)


@simplify.register(Mapping)
def _simplify_mapping(value: Mapping[Any, Any]) -> dict[Any, Any]:
    return dict(value.items())


@simplify.register(list)
@simplify.register(tuple)
@simplify.register(deque)
@simplify.register(ValuesView)
def _simplify_sequence(value: Iterable[Any]) -> list[Any]:
    return list(value)


@simplify.register(Set)
def _simplify_set(value: Set[Any]) -> list[Any]:
    # Sorted, because a set's own order differs from one process to the next.
    try:
        return sorted(value)
    except TypeError:
        return sorted(value, key=repr)


@simplify.register(bytearray)
@simplify.register(memoryview)
def _simplify_buffer(value: bytearray | memoryview) -> bytes:
    return bytes(value)


def _type_name(value: object) -> str:
    kind = type(value)
    return kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"


def _encode(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind in _LEAVES:
        return value
    if kind is int:
        return value if -_HUGE < value < _HUGE else {_TAG: ["int", hex(value)]}
    if kind is float:
        return value if math.isfinite(value) else {_TAG: ["float", repr(value)]}
    if depth >= _MAX_DEPTH:
        raise Unstorable(
            f"a value of type {_type_name(value)} cannot be stored: "
            f"it contains itself, or is nested more than {_MAX_DEPTH} deep"
        )
    depth += 1
    if kind is list:
        return [item if type(item) in _LEAVES else _encode(item, depth) for item in value]
    if kind is dict:
        return _encode_dict(value, depth)
    if tagged := _tag(value):
        return {_TAG: tagged}
    try:
        plainer = simplify(value)
    except Unstorable:
        raise
    except Exception as error:
        raise Unstorable(f"a value of type {_type_name(value)} cannot be stored: {error}") from error
    return _encode(plainer, depth)


def _encode_dict(value: dict[Any, Any], depth: int) -> dict[str, Any]:
    if _TAG not in value:
        for key in value:
            if type(key) is not str:
                break
        else:
            return {k: item if type(item) in _LEAVES else _encode(item, depth) for k, item in value.items()}
    return {_TAG: ["dict", [[_encode_key(key, depth), _encode(item, depth)] for key, item in value.items()]]}


def _encode_key(key: Any, depth: int) -> Any:
    encoded = _encode(key, depth)
    if type(encoded) in (dict, list):
        try:
            hash(_freeze(loads(_to_text(encoded))))
        except TypeError:
            raise Unstorable(f"a dict key of type {_type_name(key)} cannot be stored") from None
    return encoded


def _tag(value: Any) -> list[Any] | None:
    if isinstance(value, Enum):
        return None
    if isinstance(value, Decimal):
        return ["decimal", str(value)]
    if isinstance(value, datetime):
        zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
        return ["datetime", [value.isoformat(), zone, value.fold]]
    if isinstance(value, date):
        return ["date", value.isoformat()]
    if isinstance(value, time):
        return ["time", value.isoformat()]
    if isinstance(value, timedelta):
        return ["timedelta", [value.days, value.seconds, value.microseconds]]
    if isinstance(value, UUID):
        return ["uuid", str(value)]
    if isinstance(value, bytes):
        return ["bytes", b64encode(value).decode()]
    return None


def _freeze(key: Any) -> Any:
    return tuple(map(_freeze, key)) if type(key) is list else key


def _load_datetime(data: list[Any]) -> datetime:
    text, zone, fold = data
    moment = datetime.fromisoformat(text).replace(fold=fold)
    return moment.replace(tzinfo=ZoneInfo(zone)) if zone else moment


_LOADERS: dict[str, Callable[[Any], Any]] = {
    "bytes": b64decode,
    "date": date.fromisoformat,
    "datetime": _load_datetime,
    "decimal": Decimal,
    "dict": lambda pairs: {_freeze(key): item for key, item in pairs},
    "float": float,
    "int": lambda text: int(text, 16),
    "time": time.fromisoformat,
    "timedelta": lambda parts: timedelta(*parts),
    "uuid": UUID,
}


def _untag(value: dict[str, Any]) -> Any:
    if _TAG not in value:
        return value
    kind, data = value[_TAG]
    return _LOADERS[kind](data)


_to_text = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_from_tagged_text = json.JSONDecoder(object_hook=_untag).decode
