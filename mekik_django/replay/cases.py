"""The kinds of conformance file, and how each is replayed."""

import asyncio
import difflib
import json
from collections import Counter
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from itertools import count
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from mekik_django.a2a.card import Card, Security
from mekik_django.a2a.server import A2aServer
from mekik_django.app import MekikApp
from mekik_django.doors.door import Body, Caller, Door, Envelope, HttpError
from mekik_django.ilmek import START, Graph
from mekik_django.mcp.server import McpServer
from mekik_django.protocol.canonical import canonical_json
from mekik_django.protocol.catalogs import catalog_hash, component_entries, skill_entries
from mekik_django.protocol.frames import is_persistent
from mekik_django.protocol.mapper import Mapper
from mekik_django.stores.memory import InMemoryStorage

CLOCK = 1_750_000_000_000
_CATALOGS = {"components": ("definitions", component_entries), "skills": ("summaries", skill_entries)}


@dataclass(frozen=True)
class Case:
    name: str
    expected: Any
    actual: Any

    @property
    def passed(self) -> bool:
        # The values are compared as JSON, because `==` takes True for 1.
        return canonical_json(self.expected) == canonical_json(self.actual)

    def diff(self) -> list[str]:
        """The lines of a unified diff from the expected value to the actual one."""
        expected, actual = _lines(self.expected), _lines(self.actual)
        return list(difflib.unified_diff(expected, actual, "expected", "actual", lineterm=""))


def cases_in(document: dict[str, Any]) -> list[Case] | None:
    """Replay the document's cases. Returns `None` if it is of no known kind."""
    if _has_events(document):
        return list(_replay_events(document))
    if _has_catalogs(document):
        return list(_replay_catalogs(document))
    return list(_replay_requests(document)) if _has_requests(document) else None


def _lines(value: Any) -> list[str]:
    # The lines are ASCII, so that a diff shows characters that are invisible or look alike.
    return json.dumps(json.loads(canonical_json(value)), indent=2).split("\n")


def _has_events(document: dict[str, Any]) -> bool:
    # Either key will do, so that a fixture that lost the other fails instead of being skipped.
    return "expectedFrames" in document or {"events", "startSeq"} <= document.keys()


def _replay_events(document: dict[str, Any]) -> Iterator[Case]:
    """A run's events, and the frames that they must become."""
    start, events = document["startSeq"], document["events"]
    if type(start) is not int:
        raise ValueError(f"startSeq must be an integer, not {start!r}")
    if not (isinstance(events, list) and all(isinstance(event, dict) for event in events)):
        raise ValueError("events must be a list of objects")
    minted: Counter[str] = Counter()

    def mint(prefix: str) -> str:
        minted[prefix] += 1
        return f"{prefix}-{minted[prefix]}"

    mapper = Mapper(mint=mint, now=lambda: CLOCK)
    seqs = count(start + 1)
    frames = []
    for event in events:
        reply = (event.get("state") or {}).get(document.get("replyChannel"))
        for frame in mapper.map(event, reply=reply):
            frames.append({**frame, "seq": next(seqs)} if is_persistent(frame) else frame)
    yield Case(document["name"], document["expectedFrames"], frames)


def _has_catalogs(document: dict[str, Any]) -> bool:
    # An Agent Card has a list of `skills` too, so the cases themselves must look right.
    return any(
        isinstance(case, dict) and (source in case or "canonical" in case)
        for section, (source, _) in _CATALOGS.items()
        if isinstance(document.get(section), list)
        for case in document[section]
    )


def _replay_catalogs(document: dict[str, Any]) -> Iterator[Case]:
    """Components or skills, with the canonical JSON and the hash that they must have."""
    for section, (source, reduce) in _CATALOGS.items():
        for case in document.get(section, []):
            entries = reduce(case[source])
            yield Case(
                f"{section}: {case['name']}",
                {"canonical": case["canonical"], "hash": case["hash"], "hash when reversed": case["hash"]},
                {
                    "canonical": canonical_json(entries),
                    "hash": catalog_hash(entries),
                    "hash when reversed": catalog_hash(reduce(case[source][::-1])),
                },
            )


def _has_requests(document: dict[str, Any]) -> bool:
    cases = document.get("cases")
    return isinstance(cases, list) and any(isinstance(case, dict) and "request" in case for case in cases)


def _replay_requests(document: dict[str, Any]) -> Iterator[Case]:
    """JSON-RPC requests and their responses. They are A2A's if the file has an `agentCard`, or else MCP's."""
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


async def _exchange(door: Door, request: Any) -> Body | None:
    try:
        response = await door.respond(request, Caller(door.anonymous), Envelope())
        if not isinstance(response, AsyncGenerator):
            return response
        # A stream that fails before its first event counts as that error.
        async with aclosing(response):
            await anext(event async for event in response if event)
    except HttpError as error:
        return door.describe_error(error, request, Envelope())[1]
    raise ValueError("a case cannot hold a stream")
