"""The turn's skills as a model uses them: two tools to read them, and the tools that they unlock."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage

from mekik_django import mekik
from mekik_django.agents.calls import answer, refusal
from mekik_django.agents.tools import Tool, as_tool, function_schema
from mekik_django.catalogs.skills import as_skill
from mekik_django.engine.scope import current_turn
from mekik_django.ilmek import Context
from mekik_django.mekik.context import Tags, describe

LOAD, READ = "load_skill", "read_skill_resource"


class OfferedSkills:
    """The skills that a model may load in one node. There are none until `read` is called."""

    def __init__(self, ctx: Context, tags: Tags) -> None:
        self.prompt = ""
        self.schemas: dict[str, dict[str, Any]] = {}
        #: The tools that each skill unlocks, by the skill's name.
        self.tools: dict[str, list[Tool]] = {}
        self.loaded: set[str] = set()
        self._ctx = ctx
        self._tags = tags

    def read(self) -> None:
        """Read the app's source, which may block."""
        scope = current_turn.get()
        source = None if scope is None else scope.skills
        self.prompt = mekik.skills_prompt(self._ctx, tags=self._tags)
        if not self.prompt:
            return
        self.schemas[LOAD] = _schema(LOAD, "Read a skill's instructions, and unlock its tools.", "name")
        if source is None:
            return
        if hasattr(source, "read_resource"):
            self.schemas[READ] = _schema(READ, "Read one of a skill's files.", "name", "path")
        for summary in mekik.skills(self._ctx, tags=self._tags, source="server"):
            if skill := source.get(summary["name"]):
                self.tools[summary["name"]] = [as_tool(tool) for tool in as_skill(skill).tools]

    async def run(self, request: ToolCall) -> ToolMessage:
        needed = self.schemas[request["name"]]["function"]["parameters"]["required"]
        if not all(isinstance(request["args"].get(name), str) for name in needed):
            return refusal(request, f"The call did not run. It needs {' and '.join(needed)} as text.")
        try:
            return answer(request, await self._text(request["name"], request["args"]))
        except Exception as error:
            is_unknown = isinstance(error, mekik.SkillError) and error.code.startswith("unknown_")
            return refusal(request, f"The call failed: {error if is_unknown else describe(error)}")

    async def _text(self, tool: str, arguments: Mapping[str, str]) -> str:
        if tool == READ:
            return await mekik.askill_resource(
                self._ctx, arguments["name"], arguments["path"], tags=self._tags
            )
        skill = await mekik.aload_skill(self._ctx, arguments["name"], tags=self._tags)
        self.loaded.add(skill.name)
        parts = [skill.instructions]
        if skill.resources:
            parts.append(f"Files for {READ}: {', '.join(skill.resources)}")
        if tools := self.tools.get(skill.name):
            parts.append(f"Tools for the rest of this turn: {', '.join(tool.name for tool in tools)}")
        return "\n\n".join(parts)


def _schema(name: str, description: str, *needed: str) -> dict[str, Any]:
    properties = {parameter: {"type": "string"} for parameter in needed}
    return function_schema(name, description, {"properties": properties, "required": list(needed)})
