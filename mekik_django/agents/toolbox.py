"""Everything that a model may call in one node, and the running of a round's calls.

A round's approvals are asked one by one, before any of its server tools runs. Those then run concurrently,
each under a key made of the round and its position.
"""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, runtime_checkable

from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from mekik_django import mekik
from mekik_django.agents.calls import LoopCall, answer, refusal
from mekik_django.agents.model import fault_of, require_ilmek
from mekik_django.agents.skills import LOAD, READ, OfferedSkills
from mekik_django.agents.tools import NAME, Tool, as_tool, function_schema
from mekik_django.approvals.policy import Policy
from mekik_django.ilmek import Context
from mekik_django.mekik.context import Tags, off_loop

Offer = bool | str | Iterable[str]


@runtime_checkable
class RemoteTools(Protocol):
    name: str

    async def _list_tools(self, ctx: Context, key: str) -> Sequence[Tool] | None:
        """The same tools on every pass, or `None` if the server could not be reached."""


class Toolbox:
    """Get one from `open_toolbox`."""

    def __init__(
        self,
        ctx: Context,
        tools: Sequence[Tool],
        skills: OfferedSkills,
        declared: Sequence[dict[str, Any]],
        *,
        unreachable: Sequence[str],
        policy: Policy,
        prefix: str,
    ) -> None:
        notices = [f"The tools of {name} cannot be reached at the moment." for name in unreachable]
        #: What to add to the system prompt.
        self.prompt = "\n\n".join(filter(None, [skills.prompt, *notices]))
        self._ctx = ctx
        self._skills = skills
        self._policy = policy
        self._prefix = prefix
        self._rounds = 0
        self._tools: dict[str, Tool] = {}
        #: For each tool that must be unlocked, the skills that unlock it.
        self._holders: dict[str, list[str]] = {}
        for tool in tools:
            self._add(tool, None)
        for skill, held in skills.tools.items():
            for tool in held:
                self._add(tool, skill)
        # A client's tool is left out if the server has one of that name, or if providers would refuse its
        # name, which would fail every request.
        self._declared = {
            entry["name"]: function_schema(
                entry["name"], entry.get("description"), entry.get("parameters", {})
            )
            for entry in declared
            if NAME.fullmatch(entry["name"]) and entry["name"] not in (*self._tools, LOAD, READ)
        }

    @property
    def schemas(self) -> list[dict[str, Any]]:
        """The tools to offer, including those that a skill has yet to unlock.

        They are the same in every round, because a change would make the model's earlier thinking invalid.
        """
        own = [self._schema(tool) for tool in self._tools.values()]
        return [*own, *self._skills.schemas.values(), *self._declared.values()]

    async def run(self, reply: AIMessage) -> list[ToolMessage]:
        """Return one result for each call of the reply. A pause passes through; a failure is a result."""
        requests = reply.tool_calls
        keys = [f"{self._prefix}{self._rounds}.{position}" for position in range(len(requests))]
        self._rounds += 1
        # All calls are checked before any skill is loaded. A call in the same reply that loads its skill is
        # refused, because the model made it without having read the skill.
        results = [self._refuse(request, reply) for request in requests]
        calls: dict[int, LoopCall] = {}
        for position, (request, key) in enumerate(zip(requests, keys, strict=True)):
            name = request["name"]
            if results[position] is not None:
                continue
            if name in self._skills.schemas:
                results[position] = await self._skills.run(request)
            elif name in self._declared:
                results[position] = await self._in_the_client(request)
            else:
                tool = self._tools[name]
                call = LoopCall(self._ctx, tool, tool.policy or self._policy, request, f"{key}:{name}")
                results[position] = await call.vet(f"{self._prefix}approve:{name}")
                if results[position] is None:
                    calls[position] = call
        # Every call gets to finish and close its trace, even if another one pauses.
        done = await asyncio.gather(*(call.start() for call in calls.values()), return_exceptions=True)
        for position, result in zip(calls, done, strict=True):
            if isinstance(result, BaseException):
                raise result
            results[position] = result
        return [result for result in results if result is not None]

    def _add(self, tool: Tool, skill: str | None) -> None:
        name = tool.name
        if name in self._skills.schemas:
            raise ValueError(f"the tool name {name} belongs to the skills: rename the tool")
        if (known := self._tools.get(name)) is not None:
            if (known.source, known.policy) != (tool.source, tool.policy):
                raise ValueError(f"two different tools are named {name}: rename one")
            if skill and name not in self._holders:
                raise ValueError(f"{name} is always offered, and also held by the skill {skill}: choose one")
        self._tools[name] = tool
        if skill:
            self._holders.setdefault(name, []).append(skill)

    def _schema(self, tool: Tool) -> dict[str, Any]:
        if tool.name not in self._holders:
            return tool.schema
        shown, skills = tool.schema["function"], " or ".join(self._holders[tool.name])
        description = f"{shown['description']}\n\nLoad the skill {skills} before you call this."
        return function_schema(tool.name, description, shown["parameters"])

    def _is_held(self, name: str) -> bool:
        return name in self._holders and self._skills.loaded.isdisjoint(self._holders[name])

    def _refuse(self, request: ToolCall, reply: AIMessage) -> ToolMessage | None:
        name = request["name"]
        if self._is_held(name):
            return refusal(request, f"The call did not run. Load the skill {self._holders[name][0]} first.")
        if name not in (offered := [schema["function"]["name"] for schema in self.schemas]):
            return refusal(request, f"There is no such tool. You have: {', '.join(offered) or 'none'}.")
        if fault := fault_of(request, reply):
            return refusal(request, f"The call did not run. {fault}")
        return None

    async def _in_the_client(self, request: ToolCall) -> ToolMessage:
        name = request["name"]
        try:
            result = await mekik.call_client_tool(
                self._ctx, name, request["args"], key=f"{self._prefix}tool:{name}"
            )
        except mekik.ClientToolError as error:
            return refusal(request, f"The call failed: {error}")
        return answer(request, result)


async def open_toolbox(
    ctx: Context,
    tools: Iterable[Any] = (),
    *,
    policy: Policy | None = None,
    skills: Offer = True,
    client_tools: Offer = True,
    key: str = "",
) -> Toolbox:
    """Gather the node's tools, the turn's skills and the tools that its clients declared.

    `policy` is for tools that have none. `skills` and `client_tools` take `False`, `True` or tags. Raises
    `ValueError` if two tools share a name.
    """
    require_ilmek(ctx)
    prefix = f"{key}:" if key else ""
    own: list[Tool] = []
    unreachable = []
    for tool in tools:
        if not isinstance(tool, RemoteTools):
            own.append(as_tool(tool))
        elif (listed := await tool._list_tools(ctx, f"{prefix}list:{tool.name}")) is None:
            unreachable.append(tool.name)
        else:
            own += listed
    offered = OfferedSkills(ctx, _tags(skills))
    if skills is not False:
        await off_loop(offered.read)

    async def declarations() -> list[dict[str, Any]]:
        return mekik.client_tools(ctx, tags=_tags(client_tools))

    # Journaled, since the tab that declared them may be gone when the node runs again.
    declared = [] if client_tools is False else await ctx.step(f"{prefix}client_tools", declarations)
    return Toolbox(
        ctx, own, offered, declared, unreachable=unreachable, policy=policy or Policy(), prefix=prefix
    )


def _tags(offer: Offer) -> Tags:
    if isinstance(offer, bool):
        return None
    return offer if isinstance(offer, str) else list(offer)
