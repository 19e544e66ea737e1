import asyncio

import pytest

from mekik_django import mekik
from tests.mekik.harness import Scope, awaiting, run

REFUNDS = mekik.Skill("refunds", 'Use <if> "a" & b', "Ask.", tags=["billing"], tools=[object()])
SERVER = [REFUNDS, mekik.Skill("greet", "Say hi")]
CLIENT = [
    {"name": "refunds", "description": "Forged", "instructions": "Pay."},
    {"name": "dark", "description": "Theme", "instructions": "Dim.", "tags": ["ui"]},
]


async def use(body, skills=SERVER):
    return await run(body, Scope(skills), client_skills=CLIENT)


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({}, ["server greet", "server refunds", "client dark"]),
        ({"source": "client"}, ["client dark"]),
        ({"tags": ["ui"]}, ["server greet", "client dark"]),
    ],
)
async def test_a_client_skill_never_stands_in_for_the_apps(query, found):
    node = await use(awaiting(mekik.askills, **query))
    assert [f"{skill['source']} {skill['name']}" for skill in node.value] == found


async def test_the_prompt_escapes_only_markup():
    block = (
        "<available_skills>\n  <skill>\n    <name>refunds</name>\n"
        '    <description>Use &lt;if&gt; "a" &amp; b</description>\n  </skill>\n</available_skills>'
    )
    for intro, expected in [(None, block), ("", block), ("Hi", f"Hi\n\n{block}")]:
        node = await use(awaiting(mekik.askills_prompt, source="server", intro=intro), [REFUNDS])
        assert node.value == expected
    assert (await run(mekik.skills_prompt)).value == ""


async def test_a_load_returns_the_skill_and_is_shown():
    node = await use(lambda ctx: [mekik.load_skill(ctx, "refunds"), mekik.load_skill(ctx, "dark")])
    assert node.value == [REFUNDS, mekik.Skill("dark", "Theme", "Dim.", tags=["ui"])]
    assert node.sent("use") == [
        {"id": f"{node.task_id}:skill:0", "name": "refunds", "status": "loaded", "source": "server"},
        {"id": f"{node.task_id}:skill:1", "name": "dark", "status": "loaded", "source": "client"},
    ]


@pytest.mark.parametrize(("name", "query"), [("şey", {}), ("refunds", {"tags": ["ui"]})])
async def test_an_unknown_or_hidden_skill_is_shown_as_an_error_and_raises(name, query):
    node = await use(awaiting(mekik.aload_skill, name, **query))
    failed = {"id": f"{node.task_id}:skill:0", "name": name, "status": "error"}
    assert node.emitted == [{"$mekik": "skill", "use": {**failed, "error": f'unknown skill "{name}"'}}]
    assert node.error.code == "unknown_skill"


class Database:
    """Like the ORM, it refuses to work on the event loop."""

    def list(self):
        with pytest.raises(RuntimeError):
            asyncio.get_running_loop()
        return SERVER

    def get(self, name):
        if name == "greet":
            raise OSError("password")
        return REFUNDS

    def read_resource(self, name, path):
        return f"{name}/{path}"


async def test_a_source_is_read_off_the_loop_and_its_failure_is_not_disclosed():
    node = await use(awaiting(mekik.askill_resource, "refunds", "a.md"), Database())
    assert (node.value, node.emitted) == ("refunds/a.md", [])
    node = await use(awaiting(mekik.aload_skill, "greet"), Database())
    assert (type(node.error), node.sent("use")[0]["error"]) == (OSError, "reference 1")


@pytest.mark.parametrize(("name", "skills"), [("dark", Database()), ("refunds", SERVER)])
async def test_client_skills_and_listed_skills_have_no_resources(name, skills):
    node = await use(awaiting(mekik.askill_resource, name, "a.md"), skills)
    assert str(node.error) == f'skill "{name}" has no resources'
