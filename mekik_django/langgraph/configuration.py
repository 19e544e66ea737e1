"""What a graph is told about its run, as LangGraph's own server would tell it."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from mekik_django.engine.runtime import Run
from mekik_django.langgraph.outline import Graph
from mekik_django.stores.owner_ids import owner_id

#: The keys of `configurable` that say which run this is. So do those that begin with two underscores.
_RESERVED = ("thread_id", "run_id", "checkpoint_id", "checkpoint_ns", "checkpoint_map")


@dataclasses.dataclass(frozen=True)
class ServerUser:
    """The owner as `runtime.server_info.user`, which LangGraph describes as `BaseUser`."""

    identity: str
    display_name: str
    is_authenticated: bool
    permissions: tuple[str, ...] = ()

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))


def configurable_for(graph: Graph, run: Run) -> dict[str, Any]:
    """The app's context overrides what `with_config` gave the graph, and that overrides our defaults."""
    user = ServerUser(owner_id(run.owner), run.owner.id, run.owner.kind != "asserted")
    ours = {
        "user_id": user.identity,
        "langgraph_auth_user": user,
        "langgraph_auth_user_id": user.identity,
        "assistant_id": run.app_name,
        "graph_id": run.app_name,
    }
    bound = (graph.config or {}).get("configurable", {})
    unbound = {key: value for key, value in ours.items() if key not in bound}
    return {**unbound, **context_values(run), "thread_id": run.thread_id}


def context_values(run: Run) -> dict[str, Any]:
    """As much of the app's context as goes into `configurable`."""
    context = run.meta.get("mekik")
    given = context.items() if isinstance(context, Mapping) else ()
    return {key: value for key, value in given if key not in _RESERVED and not str(key).startswith("__")}


def context_for(graph: Graph, run: Run) -> Any:
    """`runtime.context`: the app's context, over the owner's id as `user_id`, over the schema's defaults."""
    schema, given = graph.context_schema, run.meta.get("mekik")
    if schema is None:
        return None
    if not isinstance(given, Mapping | None):
        return given
    fields = {name: kind for each in schema.__mro__[::-1] for name, kind in _annotations(each).items()}
    # An annotation may be a string, or a union such as `str | None`.
    values = {"user_id": owner_id(run.owner)} if "str" in str(fields.get("user_id", "")) else {}
    if given is None:
        try:
            return schema(**values) if getattr(schema, "__required_keys__", set()) <= {*values} else None
        except (TypeError, ValueError):
            return None  # The schema needs values that only the app's `context` can give.
    if dataclasses.is_dataclass(schema):
        # The rest may be meant for `configurable` or for `ctx.meta`.
        given = {name: value for name, value in given.items() if name in fields}
    return {**values, **given}


def _annotations(schema: type) -> dict[str, Any]:
    return dict(getattr(schema, "__annotations__", {}))
