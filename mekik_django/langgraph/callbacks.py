"""Follows a run through LangChain's callbacks: shows tokens and tools, and lets no tool start too late.

Callbacks, unlike LangGraph's stream, come before the work that they announce, on the thread that does it.
"""

import asyncio
from contextlib import suppress
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.outputs import LLMResult
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp, GraphDrained
from langgraph.types import Command

from mekik_django.engine.rules.records import digest
from mekik_django.ilmek.errors import Unstorable
from mekik_django.langgraph.context import Context, Stage
from mekik_django.langgraph.history import streamed_key
from mekik_django.langgraph.ledger import Ledger
from mekik_django.langgraph.threads import OwnCallbacks, close_stray_connections, on_loop, wait_on
from mekik_django.mekik.context import describe, drain
from mekik_django.protocol.wire import to_wire

#: How long a stopping run waits for a node to return, and so keep its tool's result, once the tool has.
GRACE_SECONDS = 1


class Nodes(BaseCallbackHandler):
    """Gives each node its context, and keeps a failing one from cutting off the tools beside it."""

    run_inline = True
    ignore_llm = ignore_chat_model = ignore_agent = True

    def __init__(self, stage: Stage, tools: "Tools") -> None:
        self._stage = stage
        self._tools = tools
        self._nodes: set[UUID] = set()
        #: Each failure, with its node. The innermost node comes first.
        self.failures: list[tuple[BaseException, str]] = []

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, run_id: UUID, parent_run_id: UUID | None = None, **details: Any
    ) -> None:
        metadata = details.get("metadata") or {}
        context = self._stage.contexts.get(parent_run_id)
        namespace = metadata.get("langgraph_checkpoint_ns")
        if namespace and (context is None or context._namespace != namespace):
            context = Context(self._stage, metadata.get("langgraph_node", ""), namespace)
            self._nodes.add(run_id)
        if context:
            self._stage.contexts[run_id] = context

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **details: Any) -> None:
        self._stage.contexts.pop(run_id, None)
        if run_id in self._nodes and not on_loop(self._stage.session.loop):
            close_stray_connections()
        self._nodes.discard(run_id)

    async def on_chain_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        context, is_node = self._stage.contexts.get(run_id), run_id in self._nodes
        self._stage.contexts.pop(run_id, None)
        self._nodes.discard(run_id)
        if context and is_node and isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
            self.failures.append((error, context.node))
            # LangGraph is about to cancel the other tasks, which would lose their tools' results.
            if on_loop(self._stage.session.loop):
                await self._tools.finish(beside=context._namespace)


class Models(BaseCallbackHandler):
    """Shows the text of each chat model call as a text chunk of its own."""

    run_inline = raise_error = True
    ignore_chain = ignore_agent = True

    def __init__(self, stage: Stage, ledger: Ledger) -> None:
        self._session = stage.session
        self._ledger = ledger
        self._shown: dict[UUID, list[str]] = {}

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **details: Any) -> None:
        self._go_on()
        metadata = details.get("metadata") or {}
        # The second is how middleware marks a call of its own, such as a summary of the history.
        if TAG_NOSTREAM not in (details.get("tags") or ()) and "lc_internal_call" not in metadata:
            self._shown[run_id] = []

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **details: Any) -> None:
        self._go_on()
        if chunk is not None and run_id in self._shown and (text := str(chunk.message.text)):
            self._shown[run_id].append(text)
            shown = {"type": "text", "content": text, "id": f"text-{run_id.hex[-12:]}"}
            self._session.emit({"$mekik": "genui", "chunk": shown})

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **details: Any) -> None:
        if texts := self._shown.pop(run_id, None):
            self._ledger.note(streamed_key("".join(texts)))

    def _go_on(self) -> None:
        # A cancellation reaches neither a thread nor a tool that is being left to finish.
        if self._session.stopping:
            raise GraphDrained("the turn has stopped")


class Tools(OwnCallbacks):
    """Traces each tool call, and starts it only once the lease is known to hold. It is called on a thread."""

    raise_error = True
    ignore_llm = ignore_chat_model = ignore_chain = ignore_retriever = ignore_custom_event = True

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._session = stage.session
        #: The namespace of each running call, and its trace unless it is hidden.
        self._running: dict[UUID, tuple[str, dict[str, str] | None]] = {}
        #: The LangGraph tasks that called a tool and have stored nothing since.
        self._unwritten: set[str] = set()
        self._changed = asyncio.Event()

    def on_tool_start(
        self,
        serialized: Any,
        input_str: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        **details: Any,
    ) -> None:
        session, name = self._session, serialized["name"]
        namespace = (details.get("metadata") or {}).get("langgraph_checkpoint_ns", "")
        caller = self._stage.contexts.get(parent_run_id) or Context(self._stage, "", namespace, run_id.hex)
        call = digest(caller.task_id, name, input_str, details.get("tool_call_id") or "")
        if not details.get("tool_call_id"):
            call += str(caller.count(call))
        context = Context(self._stage, caller.node, namespace, call)
        trace = None if TAG_NOSTREAM in (details.get("tags") or ()) else {"id": context.task_id, "name": name}
        self._unwritten.add(_task(namespace))
        self._running[run_id] = namespace, trace
        try:
            if not session.stopping:
                self._show(trace, "running", params=_shown(details.get("inputs") or {}))
                # A sync call from an async node blocks the loop, so nothing can be asked of the database.
                if not on_loop(session.loop):
                    wait_on(session.loop, session.store.before_step(session.thread_id), "")
            if session.stopping:
                raise GraphDrained("the turn has stopped")
        except BaseException:
            self._end(run_id)
            raise
        self._stage.contexts[run_id] = context

    def on_tool_end(self, output: Any, *, run_id: UUID, **details: Any) -> None:
        if isinstance(output, Command):
            updated = output.update.get("messages") if isinstance(output.update, dict) else None
            answers = updated if isinstance(updated, list) else []
            output = next((each for each in reversed(answers) if isinstance(each, ToolMessage)), None)
        if not isinstance(output, ToolMessage):
            self._end(run_id, "completed", result=_shown(output))
        elif output.status == "error":
            self._end(run_id, "error", error=describe(RuntimeError(output.text)))
        else:
            self._end(run_id, "completed", result=_shown(output.content))

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        if isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
            self._end(run_id, "error", error=describe(error))
        else:
            self._end(run_id)

    def written(self, task_id: str) -> None:
        self._unwritten.discard(task_id)
        self._changed.set()

    async def finish(self, beside: str = "") -> None:
        """Wait until no tool runs and their results are stored, for all tasks but the one `beside`."""
        own = {part.rpartition(":")[2] for part in beside.split("|")}
        if self._busy() & (own - {_task(beside)}):
            return  # The task is part of a tool, which would wait for itself.
        while self._busy():
            await self._change()
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                while self._unwritten - own:
                    await self._change()

    def _busy(self) -> set[str]:
        """The tasks with a running tool. One that gave up on its tool and has ended is not among them."""
        return {_task(namespace) for namespace, _ in [*self._running.values()]} & self._unwritten

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _end(self, run_id: UUID, status: str = "", **fields: Any) -> None:
        if status and run_id in self._running:
            self._show(self._running[run_id][1], status, **fields)
        self._running.pop(run_id, None)
        self._stage.contexts.pop(run_id, None)
        with suppress(RuntimeError):  # The loop has closed.
            self._session.loop.call_soon_threadsafe(self._changed.set)
        if not on_loop(self._session.loop):
            close_stray_connections()

    def _show(self, trace: dict[str, str] | None, status: str, **fields: Any) -> None:
        if trace:
            given = {key: value for key, value in fields.items() if value is not None}
            event = {"$mekik": "tool", "call": {**trace, "status": status, **given}}
            if on_loop(self._session.loop) or self._session.stopping:
                self._session.emit(event)
            else:
                wait_on(self._session.loop, self._emit_when_stored(event), "")

    async def _emit_when_stored(self, event: dict[str, Any]) -> None:
        await drain()
        self._session.emit(event)


def _task(namespace: str) -> str:
    return namespace.rpartition(":")[2]


def _shown(value: Any) -> Any:
    """A value that has no wire form is left out of the trace, and is no reason to fail the tool."""
    try:
        return to_wire(value)
    except (Unstorable, ValueError):
        return None
