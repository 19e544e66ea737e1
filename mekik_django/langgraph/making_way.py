"""Readying a thread for new input, whatever its last run left unfinished."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import END
from langgraph.types import StateSnapshot

from mekik_django.engine.errors import StorageError
from mekik_django.langgraph.history import messages_in
from mekik_django.langgraph.mending import missing_results
from mekik_django.langgraph.outline import Graph, Outline
from mekik_django.langgraph.turn_saver import STAMP, TurnSaver

#: LangGraph applies the writes under this task id to the state when it next loads the checkpoint.
_NO_TASK = "00000000-0000-0000-0000-000000000000"


async def make_way(
    graph: Graph, outline: Outline, saver: TurnSaver, latest: CheckpointTuple, input: Any
) -> list[BaseMessage]:
    """Keep what the finished tasks of a stopped run wrote, if the graph can go on from that.

    Returns the thread's messages.
    """
    thread: RunnableConfig = {"configurable": {"thread_id": latest.config["configurable"]["thread_id"]}}
    replaced = input.keys() if isinstance(input, Mapping) else set()

    async def sound_state(config: RunnableConfig) -> StateSnapshot | None:
        try:
            state = await graph.aget_state(config)
        except StorageError:
            raise
        except Exception:
            return None  # A reducer or the state's schema refuses a value.
        return None if outline.refused_fields(state.values) - replaced else state

    if (state := await sound_state(thread)) is None:
        # Go back to the last sound checkpoint. Reading one by its id leaves out the writes that followed it.
        # Only the last run's work is given up: an older state may be refused merely because of a deploy.
        saved: CheckpointTuple | None = latest
        while saved and saved.metadata.get(STAMP) == latest.metadata.get(STAMP):
            if await sound_state(saved.config):
                await graph.aupdate_state(saved.config, None, as_node="__copy__")
                break
            saved = await saver.aget_tuple(saved.parent_config) if saved.parent_config else None
        state = await graph.aget_state(thread)
    messages = messages_in(state.values)
    # The `Mender` works on a checkpoint's values, and those of a `DeltaChannel` are not among them.
    if isinstance(graph.channels.get("messages"), DeltaChannel) and (results := missing_results(messages)):
        await saver.aput_writes(state.config, [("messages", results)], _NO_TASK)
    if state.tasks:
        await graph.aupdate_state(thread, None, as_node=END)
    return messages
