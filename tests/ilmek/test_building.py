import operator
import re
import subprocess
import sys
from pathlib import Path
from typing import Annotated, NotRequired, TypedDict

import pytest

from mekik_django.ilmek import END, START, Graph, InvalidGraph, channel, from_document, to_document
from tests.ilmek.support import writes

ROOT = Path(__file__).parents[2]
REGISTRY = {"hit": lambda config: writes(hit=True)}


def base():
    return Graph("g").node("a", writes()).edge(START, "a")


def document(when=None, **changes):
    return {
        "name": "g",
        "channels": {"x": {"reducer": "last_write"}, "hit": {"reducer": "last_write"}},
        "nodes": [{"id": "a", "type": "hit"}],
        "edges": [{"from": START, "to": "a", **({"when": when} if when else {})}],
        **changes,
    }


@pytest.mark.parametrize(
    ("graph", "text"),
    [
        (Graph("g").node("a", writes()), "no entry"),
        (base().edge("a", "b"), "'b'"),
        (base().edge("a", START), "neither a node nor END"),
        (base().router(END, writes()), "neither a node nor START"),
        (base().node("a", writes()), "twice"),
        (base().channel("x").channel("x"), "twice"),
        (base().node(END, writes()), "reserved"),
        (base().node("a#0", writes()), "'#'"),
        (base().node("b", None), "must be a function"),
        (base().node("b", writes(), retry=3), "Retry"),
        (base().channel("x", channel.append), "channel.last_write"),
        (base().channel("x", channel.last_write(object())), "default of the channel 'x'"),
    ],
)
def test_compile_names_the_mistake(graph, text):
    with pytest.raises(InvalidGraph, match=text):
        graph.compile()


async def test_a_typed_dict_declares_channels():
    class State(TypedDict):
        plain: str
        total: Annotated[int, operator.add]
        items: NotRequired[Annotated[list[str], "a note", operator.add]]
        log: Annotated[list[str], channel.append]
        facts: Annotated[dict[str, int], channel.merge()]

    graph = (
        Graph("g", State).node("a", writes(total=2, items=["b"], log="b", facts={"b": 2})).edge(START, "a")
    )
    result = await graph.compile().run({"total": 1, "items": ["a"], "log": ("a",), "facts": {"a": 1}})
    both = ["a", "b"]
    assert result.state == {"plain": None, "total": 3, "items": both, "log": both, "facts": {"a": 1, "b": 2}}


@pytest.mark.parametrize(
    ("test", "passing", "failing"),
    [
        ({"eq": True}, True, 1),
        ({"neq": "a"}, "b", "a"),
        ({"in": [1, 2]}, 2, 3),
        ({"gt": 1}, 2, None),
        ({"lt": 1}, 0, 1),
        ({"truthy": True}, "x", ""),
        ({"truthy": False}, "", "x"),
    ],
)
async def test_conditions(test, passing, failing):
    given = document({"channel": "x", **test})
    graph = from_document(given, REGISTRY).compile()
    assert [(await graph.run({"x": x})).state["hit"] for x in (passing, failing)] == [True, None]
    assert to_document(graph) == given


@pytest.mark.parametrize(
    ("given", "text"),
    [
        ([], "must be an object"),
        (document(nodes=None), "'nodes'"),
        (document(extra=1), "unknown field 'extra'"),
        (document(nodes=[{"id": "a", "type": "os.system"}]), "no node type 'os.system'"),
        (document(channels={"x": {"reducer": "sum"}}), "no reducer 'sum'"),
        (document("x > 1"), "a condition is"),
        (document({"channel": "x", "gt": 1, "lt": 2}), "a condition is"),
        (document({"channel": "x", "in": "abc"}), "'in' as a list"),
        (document({"channel": "y", "eq": 1}), "no channel 'y'"),
    ],
)
def test_a_bad_document_is_refused(given, text):
    with pytest.raises(InvalidGraph, match=text):
        from_document(given, REGISTRY)


@pytest.mark.parametrize(
    ("add", "text"),
    [
        (lambda graph: graph.router("a", writes()), "router"),
        (lambda graph: graph.edge("a", END, when=writes()), "coded guard"),
        (lambda graph: graph.channel("y", channel.reduce(max)), "custom reducer"),
        (lambda graph: graph.node("b", writes()), "no type"),
    ],
)
def test_code_cannot_become_a_document(add, text):
    with pytest.raises(InvalidGraph, match=text):
        to_document(add(from_document(document(), REGISTRY)))


def test_the_manuals_first_example_runs_on_the_standard_library_alone():
    manual = (ROOT / "docs/ilmek.md").read_text(encoding="utf-8")
    code, printed = re.search(r"```python\n(.*?)```.*?```text\n(.*?)```", manual, re.DOTALL).groups()
    done = subprocess.run([sys.executable, "-S", "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", printed)
