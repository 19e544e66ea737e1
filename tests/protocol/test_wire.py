import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import IntEnum, StrEnum
from types import MappingProxyType
from uuid import UUID

import pytest
from hypothesis import given, settings

from mekik_django.ilmek.codec import Unstorable
from mekik_django.protocol.wire import clean_id, decode, encode, to_wire
from tests.protocol.strategies import QUICK, json_values

Colour = StrEnum("Colour", ["red"])
Size = IntEnum("Size", ["small"])


@dataclass
class Line:
    price: Decimal


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (Decimal("249.90"), "249.90"),
        (date(2026, 1, 2), "2026-01-02"),
        (time(3, 4), "03:04:00"),
        (datetime(2026, 1, 2, 3, 4, tzinfo=UTC), "2026-01-02T03:04:00+00:00"),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        ((float("nan"), float("-inf"), Decimal("NaN")), [None, None, None]),
        (timedelta(days=2), "P2DT0S"),
        (timedelta(seconds=-90.5), "-P0DT90.5S"),
        (bytearray(b"\xff\x00"), "/wA="),
        (2**70, 2**70),
        pytest.param(-(10**5000), "-1" + "0" * 5000, id="huge"),
        (Colour.red, "red"),
        (Size.small, 1),
        (MappingProxyType({1: 0, None: 0, date(2026, 1, 2): 0}), {"1": 0, "null": 0, "2026-01-02": 0}),
        (Line(Decimal("1.50")), {"price": "1.50"}),
    ],
)
def test_python_values_become_plain_json(value, plain):
    assert (to_wire(value), type(to_wire(value))) == (plain, type(plain))
    assert decode(encode({"result": value})) == {"result": plain}


def test_a_wire_copy_does_not_follow_later_changes():
    value = {"items": [1]}
    copy = to_wire(value)
    value["items"].append(2)
    assert copy == {"items": [1]}


def test_an_unknown_type_is_named():
    with pytest.raises(Unstorable, match="object"):
        encode({"result": object()})


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="contains itself"):
        encode(loop)


def test_encoding_is_compact_and_escapes_what_databases_refuse():
    assert encode({"a": [1, "ç\n\x00\ud83d"]}) == r'{"a":[1,"\u00e7\n\u0000\ud83d"]}'


@settings(QUICK)
@given(json_values)
def test_json_data_survives_the_round_trip(value):
    text = encode(value)
    assert text.isascii() and text.isprintable()
    assert json.loads(text) == to_wire(value) == value
    assert decode(text) == json.loads(json.dumps(value, ensure_ascii=False).replace("\ud83d", "\ufffd"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "line 1 column 2"),
        ("[-Infinity]", "-Infinity is not a JSON value"),
        ("1e999", "too large"),
        pytest.param("9" * 4301, "more than 4300 digits", id="long"),
        pytest.param("[" * 100_000, "deeper than 64", id="deep"),
    ],
)
def test_decoding_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        decode(text)


def test_depth_counts_containers_and_not_brackets_in_strings():
    assert decode('{"a":["[[[["],"b":[]}', max_depth=2) == {"a": ["[[[["], "b": []}
    with pytest.raises(ValueError, match="deeper than 2"):
        decode('{"a":[1,{}]}', max_depth=2)


@pytest.mark.parametrize("value", ["a", "A ", "ş😀", "x" * 200])
def test_an_id_is_kept_as_it_is(value):
    assert clean_id(value) == value


@pytest.mark.parametrize(
    "value", ["", "x" * 201, "a\x00", "a\n", "\x7f", "\x85", "\ud83d", 7, None], ids=ascii
)
def test_an_unusable_id_counts_as_absent(value):
    assert clean_id(value) is None
