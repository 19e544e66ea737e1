import json

import pytest
from hypothesis import given, settings

from mekik_django.protocol.canonical import canonical_json
from mekik_django.protocol.catalogs import component_entries, skill_entries
from tests.protocol.strategies import QUICK, floats, json_values


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (100.0, "100"),
        (1e16, "10000000000000000"),
        (123456789012345680000.0, "123456789012345680000"),
        (10**21, "1e+21"),
        (-1.25e-7, "-1.25e-7"),
        (0.00001, "0.00001"),
        (5e-324, "5e-324"),
        (10**400, "null"),
        (float("nan"), "null"),
        ([True, 1, None], "[true,1,null]"),
        ("\ud83d" + "\ude00", '"😀"'),
        ("\ude00\ud83d", '"\\ude00\\ud83d"'),
        ({"1\n": 0, "٢": 0, 10: 0, "9": 0}, '{"9":0,"10":0,"1\\n":0,"٢":0}'),
    ],
    ids=ascii,
)
def test_values_are_spelled_as_javascript_spells_them(value, text):
    assert canonical_json(value) == text


@settings(QUICK)
@given(floats)
def test_a_float_keeps_its_value(number):
    assert float(canonical_json(number)) == number


@settings(QUICK)
@given(json_values)
def test_canonical_json_is_utf8_and_reads_back_as_the_value(value):
    assert json.loads(canonical_json(value).encode(), parse_int=float) == value


@settings(QUICK)
@given(json_values)
def test_the_order_of_keys_makes_no_difference(value):
    backwards = json.loads(json.dumps(value), object_pairs_hook=lambda pairs: dict(reversed(pairs)))
    assert canonical_json(backwards) == canonical_json(value)


@pytest.mark.parametrize(
    ("reduce", "items", "message"),
    [
        (component_entries, [{"name": "a", "template": ""}] * 2, "two components are named 'a'"),
        (skill_entries, [{"name": "a", "description": "d"}] * 2, "two skills are named 'a'"),
        (component_entries, [{"template": ""}], "needs a non-empty string as its name"),
        (skill_entries, [{"name": "a"}], "'a' needs a string as its description"),
    ],
)
def test_a_bad_catalog_names_its_fault(reduce, items, message):
    with pytest.raises(ValueError, match=message):
        reduce(items)


def test_unset_fields_are_left_out_of_a_catalog():
    assert component_entries([{"name": "a", "template": "", "css": None}]) == [{"name": "a", "template": ""}]
