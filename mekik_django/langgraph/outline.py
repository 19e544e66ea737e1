"""What can be read off a compiled graph: the input that it takes, its tools, and where its answer is."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, get_origin

from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import Checkpoint
from langgraph.constants import END, START, TAG_NOSTREAM
from langgraph.pregel import Pregel
from pydantic import BaseModel, ValidationError

from mekik_django.langgraph.history import messages_in

Graph = Pregel[Any, Any, Any, Any]

#: The channel of the `Send`s that are due.
SENDS = "__pregel_tasks"
#: The channels that LangChain and its examples put an answer in.
_ANSWERS = ("structured_response", "answer", "output", "response")


class Outline:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        #: Only a `StateGraph` has one.
        self._builder = getattr(graph, "builder", None)
        self._is_entrypoint = graph.output_channels == END

    def input_for(self, text: str) -> Any:
        if self._is_entrypoint:
            # The annotation of its parameter, which may be a string.
            wanted = self._graph.channels[START].UpdateType  # type: ignore[union-attr]
            name = getattr(get_origin(wanted) or wanted, "__name__", str(wanted)).partition("[")[0].lower()
            if name == "str":
                return text
            if name in ("list", "sequence"):
                return [HumanMessage(text)]
            return {"input": text, "messages": [HumanMessage(text)]}
        fields = self._builder.schemas[self._builder.input_schema] if self._builder else self._graph.channels
        if "messages" in fields:
            return {"messages": [HumanMessage(text)]}
        own = self._fields_of("input_schema")
        return {own[0] if len(own) == 1 else "input": text}

    @cached_property
    def outputs(self) -> Sequence[str]:
        """The channels whose value is for the caller, by their name or by the graph's `output_schema`."""
        declared = self._fields_of("output_schema")
        if declared and "messages" not in declared:
            return declared
        # An agent's `output_schema` has all that its middleware keeps, such as files and to-do lists.
        return [name for name in _ANSWERS if name in declared or not declared]

    def output_in(self, state: Any, written: Sequence[str]) -> Any:
        """The answer in a finished run's state, of whose `outputs` the run has `written` these."""
        if not self._is_entrypoint:
            values = {name: state.get(name) for name in written}
        elif isinstance(state, Mapping):
            values = {name: value for name, value in state.items() if name not in ("input", "messages")}
        else:
            return None if messages_in(state) else state
        if named := [values[name] for name in _ANSWERS if values.get(name) is not None]:
            return named[0]
        return next(iter(values.values())) if len(values) == 1 else values or None

    def may_start_a_node(self, checkpoint: Checkpoint) -> bool:
        """Whether a node other than `START` may run from this checkpoint of the graph."""
        updated = checkpoint.get("updated_channels")
        if not updated or SENDS in updated:
            return True
        return any(node != START for name in updated for node in self._graph.trigger_to_nodes.get(name, ()))

    def nested_subgraphs(self, path: Sequence[str]) -> int:
        """How many nodes from the start of this path are subgraphs that share their parent's `messages`."""
        graph = self._graph
        for depth, name in enumerate(path):
            inner = getattr(graph.nodes.get(name), "bound", None)
            if not (isinstance(inner, Pregel) and "messages" in graph.channels):
                return depth
            graph = inner
        return len(path)

    @cached_property
    def validates_state(self) -> bool:
        schema = self._builder and self._builder.state_schema
        return isinstance(schema, type) and issubclass(schema, BaseModel)

    def refused_fields(self, state: Any) -> set[str]:
        """Those that a Pydantic state refuses. LangGraph finds that out only when the next node starts."""
        if self._builder and self.validates_state:
            try:
                self._builder.state_schema(**state)
            except ValidationError as error:
                return {str(each["loc"][0]) for each in error.errors() if each["loc"]} & set(state)
        return set()

    def returns_direct(self, tool: str | None) -> bool:
        return tool in self._tools and bool(self._tools[tool].return_direct)

    def is_traced(self, tool: str | None) -> bool:
        return tool in self._tools and TAG_NOSTREAM not in (self._tools[tool].tags or ())

    @cached_property
    def _tools(self) -> dict[str, Any]:
        return tools_of(self._graph)

    def _fields_of(self, option: str) -> list[str]:
        """The fields of the graph's `input_schema` or `output_schema`, if it was given one of its own."""
        builder = self._builder
        if builder is None or (schema := getattr(builder, option)) is builder.state_schema:
            return []
        return [*builder.schemas[schema]]


def tools_of(graph: Graph) -> dict[str, Any]:
    """The tools of the graph's `ToolNode`s and of its subgraphs', by name."""
    graphs = [graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))]
    nodes = [node.bound for each in graphs for node in getattr(each, "nodes", {}).values()]
    return {name: tool for node in nodes for name, tool in getattr(node, "tools_by_name", {}).items()}
