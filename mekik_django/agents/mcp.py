"""The tools of a remote MCP server, through the official client."""

import asyncio
import json
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

try:
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client
    from mcp.types import (
        CallToolResult,
        ContentBlock,
        EmbeddedResource,
        ResourceLink,
        TextContent,
        TextResourceContents,
    )
except ImportError as error:
    raise ImportError("McpServer needs the MCP client: pip install 'mekik-django[mcp-client]'") from error

from mekik_django import mekik
from mekik_django.agent_core.blocks import Block, file_block, link_block, remote_result, text_block
from mekik_django.agent_core.text import as_text, tool_name
from mekik_django.agents.remote import call_once
from mekik_django.agents.tools import NAME, Tool
from mekik_django.approvals.policy import Policy
from mekik_django.ilmek import Context

__all__ = ["McpServer"]


@dataclass(frozen=True)
class McpServer:
    """An entry for `tools=`. The model sees each of the server's tools as `<name>__<tool>`.

    `policies` and `only` go by those names, and `policy` is for the rest. `timeout` is in seconds.
    """

    name: str
    url: str
    _: KW_ONLY
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    timeout: float = 30
    only: Collection[str] | None = None
    policy: Policy | None = None
    policies: Mapping[str, Policy] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not NAME.fullmatch(self.name):
            raise ValueError(f"a server's name is 1 to 64 of A-Z, a-z, 0-9, _ and -, not {self.name!r}")
        if isinstance(self.only, str):
            raise TypeError(f"only takes a list of names: [{self.only!r}]")

    async def _list_tools(self, ctx: Context, key: str) -> list[Tool] | None:
        listed = await ctx.step(key, partial(self._list, ctx), cancellable=True)
        if listed is None:
            return None
        names = [tool_name(f"{self.name}__{tool['name']}") for tool in listed]
        # A misspelt or renamed tool would otherwise run without its approval.
        if unknown := sorted({*self.policies, *(self.only or ())}.difference(names)):
            raise ValueError(f"{self.name} has no tool {', '.join(unknown)}; it has {', '.join(names)}")
        return [
            Tool(
                partial(self._call, ctx, tool["name"]),
                self.policies.get(name, self.policy),
                name=name,
                description=tool["description"] or name,
                parameters=tool["parameters"],
            )
            for name, tool in zip(names, listed, strict=True)
            if self.only is None or name in self.only
        ]

    async def _list(self, ctx: Context) -> list[dict[str, Any]] | None:
        try:
            async with asyncio.timeout(self.timeout), self._connect() as client:
                pages = [await client.list_tools()]
                while cursor := pages[-1].next_cursor:
                    pages.append(await client.list_tools(cursor=cursor))
        except Exception:
            ctx.log.exception("The MCP server %s did not list its tools", self.name)
            return None
        return [
            {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
            for page in pages
            for tool in page.tools
        ]

    async def _call(self, ctx: Context, tool: str, /, **arguments: Any) -> Any:
        async def request() -> dict[str, Any]:
            async with self._connect() as client:
                result = await client.call_tool(tool, arguments)
            answer = remote_result(_blocks(result))
            return {"failed": result.is_error, "data": result.structured_content, **answer}

        result = await call_once(ctx, self.name, self.timeout, request)
        answer = result["text"] or ("" if result["data"] is None else result["data"])
        if result["failed"]:
            raise mekik.UserError(as_text(answer) if answer else f"{self.name} reported an error")
        return result.get("blocks") or answer

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[Client]:
        async with (
            httpx2.AsyncClient(headers=dict(self.headers), timeout=None) as http,
            Client(streamable_http_client(self.url, http_client=http)) as client,
        ):
            yield client


def _blocks(result: CallToolResult) -> list[Block]:
    blocks = [_block(part) for part in result.content]
    if blocks and result.structured_content is not None and not _repeats_its_data(result):
        blocks.append(text_block(as_text(result.structured_content)))
    return blocks


def _block(part: ContentBlock) -> Block:
    if isinstance(part, TextContent):
        return text_block(part.text)
    if isinstance(part, ResourceLink):
        return link_block(part.uri, part.title or part.name, part.mime_type, part.description)
    if not isinstance(part, EmbeddedResource):
        return file_block(part.data, part.mime_type)
    resource = part.resource
    if isinstance(resource, TextResourceContents):
        return text_block(f"[{resource.uri}]\n{resource.text}")
    return file_block(resource.blob, resource.mime_type, resource.uri.rpartition("/")[2])


def _repeats_its_data(result: CallToolResult) -> bool:
    """Whether the result's text already says all that its structured content does.

    A server should give that content as text too, but many give only a summary.
    """
    texts = [part.text for part in result.content if isinstance(part, TextContent)]
    values = [_parsed(text) for text in texts]
    data = result.structured_content
    if data in values:
        return True
    # The official server wraps a value that is no object as {"result": value}.
    if isinstance(data, dict) and data.keys() == {"result"}:
        data = data["result"]
    is_one_part = data in texts or data in values
    is_a_part_for_each_item = data in (texts, values)
    return is_one_part or is_a_part_for_each_item


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
