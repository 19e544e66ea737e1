import dataclasses
import enum
import json
from collections import namedtuple
from datetime import UTC, datetime
from decimal import Decimal
from types import MappingProxyType
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mekik_django.ilmek.codec import Unstorable, dumps, loads, simplify

texts = st.text() | st.sampled_from(["$ilmek", "decimal", "dict", "\x00", "\ud800", "a\udfff"])
keys = st.one_of(texts, st.integers(), st.none(), st.booleans(), st.uuids(), st.tuples(st.dates(), texts))
leaves = st.one_of(
    st.none(),
    st.booleans(),
    texts,
    st.integers(),
    st.floats(),
    st.decimals(),
    st.binary(),
    st.uuids(),
    st.dates(),
    st.times(timezones=st.none() | st.just(UTC)).map(lambda moment: moment.replace(fold=0)),
    st.timedeltas(),
    st.datetimes(timezones=st.sampled_from([None, UTC, ZoneInfo("Europe/Berlin")])),
)
values = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=12)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(values)
def test_a_value_comes_back_with_its_types(value):
    text = dumps(value)
    assert text.isascii() and text.isprintable()
    assert repr(loads(text)) == repr(value)
    # The stored form, sent to us as somebody's plain JSON, stays plain.
    forged = json.loads(text, parse_constant=pytest.fail)
    assert repr(loads(dumps(forged))) == repr(forged)


def test_plain_json_is_stored_as_compact_json():
    assert dumps({"a": [1, 2.5, None, True, "é"]}) == '{"a":[1,2.5,null,true,"\\u00e9"]}'


def test_huge_integers_survive():
    value = {10**5000: [-(10**5000), 2**64]}
    assert loads(dumps(value)) == value


def test_the_repeated_hour_keeps_its_offset():
    moment = datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    assert loads(dumps(moment)).isoformat() == "2025-10-26T02:30:00+01:00"


class Colour(enum.StrEnum):
    RED = "red"


class Size(enum.IntEnum):
    BIG = 9


class Safe(str):
    def __str__(self):
        return self


class Order(pydantic.BaseModel):
    total: Decimal


@dataclasses.dataclass(frozen=True)
class Box:
    item: object


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (Box(Order(total="1.50")), {"item": {"total": Decimal("1.50")}}),
        ({Colour.RED: Size.BIG}, {"red": 9}),
        (MappingProxyType({"a": (1, {"z", "y"})}), {"a": [1, ["y", "z"]]}),
        (namedtuple("Pair", "a b")(1, Safe("x")), [1, "x"]),
        (bytearray(b"x"), b"x"),
    ],
)
def test_richer_values_become_plain(value, plain):
    assert repr(loads(dumps(value))) == repr(plain)
    assert type(simplify(Safe("x"))) is str


def test_a_registered_type_is_stored():
    class Money:
        pass

    simplify.register(Money, lambda money: Decimal(5))
    assert loads(dumps([Money()])) == [Decimal(5)]


def cycle():
    items = []
    items += [items, items]
    return items


@pytest.mark.parametrize(
    ("value", "name"),
    [
        ([1j], "complex"),
        (Box, "type"),
        (len, "builtin_function"),
        (cycle(), "list"),
        ({Box(1): 1}, r"\S*Box"),
    ],
)
def test_anything_else_is_refused_by_type(value, name):
    with pytest.raises(Unstorable, match=f"of type {name}"):
        dumps(value)


def test_the_deepest_value_that_is_stored_can_be_loaded():
    value = "leaf"
    for _ in range(150):
        value = {1: value}
    assert loads(dumps(value)) == value
    with pytest.raises(Unstorable, match="nested more than 150"):
        dumps([value])
