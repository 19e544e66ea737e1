from decimal import Decimal

import pytest

from mekik_django.catalogs.components import Component, component_catalog
from mekik_django.catalogs.declarations import MAX_BYTES, clean_skills, clean_tools, snapshot
from mekik_django.catalogs.skills import Skill, skill_catalog, skill_source
from mekik_django.protocol.errors import BadRequest

FILES = {"card.html": "<p>{{a}}</p>", "card.css": "\ufeffp{color:red}"}


def test_the_component_catalog_is_sorted_and_holds_the_files_text():
    components = [
        Component("z", template_name="card.html", css_name="card.css", props={"a": Decimal("1.50")}),
        {"name": "a", "template": "<hr>", "version": "2", "tag": "x-a"},
    ]
    assert component_catalog(components, FILES.__getitem__) == [
        {"name": "a", "template": "<hr>", "version": "2", "tag": "x-a"},
        {"name": "z", "template": "<p>{{a}}</p>", "css": "p{color:red}", "props": {"a": "1.50"}},
    ]


@pytest.mark.parametrize(
    ("components", "cause"),
    [
        ([{"name": "a", "template": "x"}] * 2, "two components"),
        ([{"name": "a"}], "exactly one"),
        ([{"name": "a", "template": "x", "template_name": "card.html"}], "exactly one"),
        ([{"name": "a", "template": "x", "css": "", "css_name": "card.css"}], "not both"),
        ([{"name": "a", "template": "x", "script": "y"}], "script"),
        ([{"name": "a", "template": "x", "version": 2}], "version"),
        ([{"name": "a", "template": "x", "props": [1]}], "props"),
        ([{"name": "", "template": "x"}], "name"),
        ([{"name": "a", "template_name": "gone.html"}], "cannot read 'gone.html'"),
        (["a"], "mekik.Component"),
    ],
)
def test_a_bad_component_definition_names_the_cause(components, cause):
    with pytest.raises(ValueError, match=cause):
        component_catalog(components, FILES.__getitem__)


def test_the_skill_catalog_holds_only_summaries():
    skills = [
        Skill("b", " B ", "private", tags=["y", "x"], tools=[object()]),
        {"name": "a", "description": "A"},
    ]
    assert skill_catalog(skill_source(skills)) == [
        {"name": "a", "description": "A", "source": "server"},
        {"name": "b", "description": "B", "tags": ["y", "x"], "source": "server"},
    ]
    assert skill_catalog(skill_source(None)) == []


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ([Skill("a", "A")] * 2, "two skills"),
        ([Skill("a", "A"), "folder"], "not both"),
        ([{"name": "a"}], "description"),
        ([{"name": "a\n", "description": "A"}], "name"),
        ([{"name": "a", "description": "A", "tags": "billing"}], "tags"),
        ([1], "expected a Skill"),
        ({"name": "a", "description": "A"}, "must be a folder"),
        (True, "must be a folder"),
    ],
)
def test_a_bad_skills_option_names_the_cause(option, cause):
    with pytest.raises(ValueError, match=cause):
        skill_source(option)


def test_declared_tools_lose_bad_entries_and_fields():
    whole = {
        "name": "b",
        "description": "B",
        "parameters": {"type": "object"},
        "tags": ["x"],
        "mode": "notify",
    }
    mistyped = {"name": "a", "description": 1, "parameters": [], "tags": "x", "mode": ["call"], "extra": 1}
    raw = [
        None,
        "a",
        {},
        {"name": " "},
        {"name": 1},
        {"name": "b"},
        mistyped,
        {**whole, "tags": ["x", 1, ""]},
    ]
    assert clean_tools(raw) == [whole, {"name": "a"}]


def test_a_declared_skill_needs_a_name_a_description_and_instructions():
    good = {"name": "a-1", "description": "A", "instructions": ""}
    faults = [{"name": "A"}, {"name": "a" * 65}, {"description": " "}, {"description": "x" * 1025}]
    raw = [{**good, "description": " A ", "source": "server", "tools": [1]}]
    raw += [{**good, **fault} for fault in [*faults, {"instructions": None}]]
    assert clean_skills(raw) == [good]


@pytest.mark.parametrize(("clean", "limit"), [(clean_tools, 128), (clean_skills, 64)])
def test_a_declaration_past_the_count_is_refused(clean, limit):
    raw = [{"name": f"n{n}", "description": "d", "instructions": ""} for n in range(limit + 1)]
    assert len(clean(raw[:limit])) == limit
    with pytest.raises(BadRequest, match=f"at most {limit} "):
        clean(raw)


def test_a_declaration_past_the_size_is_refused():
    room = MAX_BYTES - len('[{"name":"a","description":""}]')
    assert len(clean_tools([{"name": "a", "description": "x" * room}])) == 1
    with pytest.raises(BadRequest, match="bytes"):
        clean_tools([{"name": "a", "description": "x" * (room - 1) + "ş"}])
    with pytest.raises(BadRequest, match="bytes"):
        clean_skills([{"name": "a", "description": "d", "instructions": "\ud800" * MAX_BYTES}])


def test_a_snapshot_keeps_first_places_and_latest_entries():
    older, newer = [{"name": "a"}, {"name": "b"}], [{"name": "c"}, {"name": "a", "mode": "notify"}]
    assert snapshot([older, newer]) == [{"name": "a", "mode": "notify"}, {"name": "b"}, {"name": "c"}]
