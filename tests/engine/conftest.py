"""Every scenario runs on each storage and each runtime."""

import inspect
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import StateGraph

from mekik_django import MekikApp
from mekik_django.engine.worker.serving import stop_workers
from mekik_django.ilmek import START, Graph, channel
from mekik_django.langgraph import get_context
from mekik_django.stores import InMemoryStorage


def ilmek_graph(name, nodes):
    graph = Graph(name).channel("input", channel.last_write("")).channel("reply", channel.last_write(""))
    for node in nodes:
        graph = graph.node(node.__name__, node).edge(START, node.__name__)
    return graph.compile()


class State(TypedDict, total=False):
    input: str
    reply: Annotated[str, lambda old, new: new]


def langgraph_graph(name, nodes):
    graph = StateGraph(State)
    for node in nodes:
        graph.add_node(node.__name__, with_context(node)).add_edge("__start__", node.__name__)
    return graph.compile(name=name)


def with_context(node):
    async def awaited(state):
        return await node(state, get_context())

    return awaited if inspect.iscoroutinefunction(node) else lambda state: node(state, get_context())


RUNTIMES = {"ilmek": ilmek_graph, "langgraph": langgraph_graph}


@pytest.fixture(params=RUNTIMES)
def runtime(request):
    """Builds a graph with the channels `input` and `reply`, whose `(state, ctx)` nodes run side by side."""
    return RUNTIMES[request.param]


@pytest.fixture(params=["memory", pytest.param("orm", marks=pytest.mark.django_db(transaction=True))])
def storage(request):
    return InMemoryStorage() if request.param == "memory" else None


@pytest.fixture
async def make_app(runtime, storage):
    def make_app(*nodes, name="desk", **options):
        return MekikApp(runtime(name, nodes), storage=storage, **options)

    yield make_app
    await stop_workers(grace=0)
