"""Skills as a node sees them (PROTOCOL.md §12): the app's, then those that clients declared.

A client's skill is ignored if the app has one of that name, even where a filter hides the app's. As in
Django, each function has an `a…` twin, for a source that queries or blocks.
"""

import json
from html import escape
from typing import Any, Literal

from mekik_django.catalogs.components import next_id
from mekik_django.catalogs.skill_files import SkillError
from mekik_django.catalogs.skills import Skill, SkillSource, as_skill, skill_catalog
from mekik_django.engine.scope import current_turn
from mekik_django.mekik.context import Context, Tags, describe, matching, off_loop

Origin = Literal["server", "client"] | None

INTRO = (
    "Each skill below holds instructions for one kind of task. "
    "When a description fits the request, load that skill by name and follow it before you act."
)


def skills(ctx: Context, *, tags: Tags = None, source: Origin = None) -> list[dict[str, Any]]:
    """The summaries `{name, description, tags?, source}` of the turn's skills, the app's first."""
    if source not in (None, "server", "client"):
        raise ValueError(f"source must be 'server' or 'client', not {source!r}")
    summaries = skill_catalog(_app_skills())
    taken = {summary["name"] for summary in summaries}
    for skill in ctx.meta.get("client_skills", ()):
        if skill["name"] not in taken:
            tagged = {"tags": list(skill["tags"])} if skill.get("tags") else {}
            summaries.append(
                {"name": skill["name"], "description": skill["description"], **tagged, "source": "client"}
            )
    return [summary for summary in matching(summaries, tags) if source in (None, summary["source"])]


def skills_prompt(
    ctx: Context, *, tags: Tags = None, source: Origin = None, intro: str | None = INTRO
) -> str:
    """The block of a system prompt that lists the skills, or `""` if there are none."""
    summaries = skills(ctx, tags=tags, source=source)
    if not summaries:
        return ""
    lines = [intro, ""] if intro else []
    lines.append("<available_skills>")
    for summary in summaries:
        fields = [
            f"    <{key}>{escape(summary[key], quote=False)}</{key}>" for key in ("name", "description")
        ]
        lines += ["  <skill>", *fields, "  </skill>"]
    return "\n".join([*lines, "</available_skills>"])


def load_skill(ctx: Context, name: str, *, tags: Tags = None, source: Origin = None) -> Skill:
    """Return the whole skill, and show that it was loaded.

    Raises `SkillError` if there is no such skill, or if `tags` or `source` rule it out.
    """
    use = {"id": next_id(ctx, "skill"), "name": str(name)}
    try:
        skill, origin = _find(ctx, name, tags, source)
    except Exception as error:
        is_unknown = isinstance(error, SkillError) and error.code == "unknown_skill"
        text = str(error) if is_unknown else describe(error)
        ctx.emit({"$mekik": "skill", "use": {**use, "status": "error", "error": text}})
        raise
    ctx.emit({"$mekik": "skill", "use": {**use, "status": "loaded", "source": origin}})
    return skill


def skill_resource(ctx: Context, name: str, path: str, *, tags: Tags = None, source: Origin = None) -> str:
    """The text of one of a skill's files. Raises `SkillError` if there is no such skill or file."""
    _, origin = _find(ctx, name, tags, source)
    read = getattr(_app_skills(), "read_resource", None)
    if origin == "client" or read is None:
        raise SkillError(f"skill {_quoted(name)} has no resources", "unknown_resource")
    text: str = read(name, path)
    return text


async def askills(ctx: Context, *, tags: Tags = None, source: Origin = None) -> list[dict[str, Any]]:
    """`skills`, off the event loop."""
    return await off_loop(lambda: skills(ctx, tags=tags, source=source))


async def askills_prompt(
    ctx: Context, *, tags: Tags = None, source: Origin = None, intro: str | None = INTRO
) -> str:
    """`skills_prompt`, off the event loop."""
    return await off_loop(lambda: skills_prompt(ctx, tags=tags, source=source, intro=intro))


async def aload_skill(ctx: Context, name: str, *, tags: Tags = None, source: Origin = None) -> Skill:
    """`load_skill`, off the event loop."""
    return await off_loop(lambda: load_skill(ctx, name, tags=tags, source=source))


async def askill_resource(
    ctx: Context, name: str, path: str, *, tags: Tags = None, source: Origin = None
) -> str:
    """`skill_resource`, off the event loop."""
    return await off_loop(lambda: skill_resource(ctx, name, path, tags=tags, source=source))


def _app_skills() -> SkillSource | None:
    scope = current_turn.get()
    return None if scope is None else scope.skills


def _find(ctx: Context, name: str, tags: Tags, source: Origin) -> tuple[Skill, str]:
    origin = next((s["source"] for s in skills(ctx, tags=tags, source=source) if s["name"] == name), None)
    found = None
    if origin == "client":
        declared = next(skill for skill in ctx.meta["client_skills"] if skill["name"] == name)
        found = Skill(name, declared["description"], declared["instructions"], tags=declared.get("tags", ()))
    elif origin == "server" and (app_skills := _app_skills()) is not None:
        found = app_skills.get(name)
    if found is None:
        raise SkillError(f"unknown skill {_quoted(name)}", "unknown_skill")
    return as_skill(found), str(origin)


def _quoted(name: str) -> str:
    return json.dumps(str(name), ensure_ascii=False)
