"""RPC fixtures: JSON-RPC requests to an A2A or MCP server, with the responses that they must get."""

import asyncio
from collections.abc import Iterator
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from mekik_django.a2a.card import Card, Security
from mekik_django.a2a.server import A2aServer
from mekik_django.app import MekikApp
from mekik_django.doors.door import Caller, Door, Envelope, HttpError, Json
from mekik_django.ilmek import START, Graph
from mekik_django.mcp.server import McpServer
from mekik_django.replay.case import Case
from mekik_django.stores.memory import InMemoryStorage

__all__ = ["recognises", "replay"]


def recognises(document: dict[str, Any]) -> bool:
    cases = document.get("cases")
    return isinstance(cases, list) and any(isinstance(case, dict) and "request" in case for case in cases)


def replay(document: dict[str, Any]) -> Iterator[Case]:
    """A file with an `agentCard` is A2A's, in version 0.3 unless its options name `versions`."""
    options = document["options"]
    versions, streaming = options.get("versions", ["0.3"]), options.get("streaming", False)
    if "agentCard" in document:
        card = Card(
            options["name"], options.get("description"), options.get("version", "0"), versions, streaming
        )
        rendered = card.render(options["url"], options.get("skills", []), Security())
        yield Case("the Agent Card", document["agentCard"], rendered)
    for case in document["cases"]:
        graph = Graph("replay").node("idle", lambda state, ctx: None).edge(START, "idle").compile()
        app = MekikApp(graph, storage=InMemoryStorage())
        try:
            door = (
                A2aServer(app, versions=versions, streaming=streaming)
                if "agentCard" in document
                else McpServer(
                    app,
                    name=options["name"],
                    description=options.get("description"),
                    server_info=options.get("serverInfo"),
                )
            )
        except ImproperlyConfigured as error:
            raise ValueError(str(error)) from error
        yield Case(case["name"], case["response"], asyncio.run(_exchange(door, case["request"])))


async def _exchange(door: Door, request: Any) -> Json | None:
    try:
        response = await door.respond(request, Caller(door.anonymous), Envelope())
    except HttpError as error:
        _, response = door.describe_error(error, request, Envelope())
    if not isinstance(response, dict | None):
        raise ValueError("a case cannot hold a stream")
    return response
