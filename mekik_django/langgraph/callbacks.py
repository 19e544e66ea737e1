"""Follows a run through LangChain's callbacks: reports nodes, shows tools, and lets no tool start too late.

Callbacks, unlike LangGraph's stream, come before the work that they announce, on the thread that does it.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp, GraphDrained, GraphInterrupt, ParentCommand
from langgraph.types import Command

from mekik_django.engine.rules.records import digest
from mekik_django.ilmek.errors import Unstorable
from mekik_django.langgraph.context import Context, Stage, task_of
from mekik_django.langgraph.history import messages_in
from mekik_django.langgraph.ledger import Ledger
from mekik_django.langgraph.speech import Speech
from mekik_django.langgraph.threads import call_on, close_stray_connections, on_loop, wait_on
from mekik_django.langgraph.verdicts import require_not_refused
from mekik_django.mekik.context import describe, drain
from mekik_django.protocol.traces import NOT_RUN
from mekik_django.protocol.wire import to_wire

#: Once a tool has returned, a stopping run waits so long for its node to return too, which keeps the result.
GRACE_SECONDS = 1


class Nodes(BaseCallbackHandler):
    """Gives each node its context, reports its end, and keeps a failing one from cutting off other tools."""

    run_inline = True
    ignore_llm = ignore_chat_model = ignore_agent = True

    def __init__(self, stage: Stage, tools: "Tools", speech: Speech) -> None:
        self._stage = stage
        self._tools = tools
        self._speech = speech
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
            is_task = metadata.get("langgraph_path", [None])[-1] is True
            context = Context(
                self._stage,
                metadata.get("langgraph_node", ""),
                namespace,
                context,
                given=messages_in(inputs),
                is_task=is_task,
            )
            self._nodes.add(run_id)
        if context:
            self._stage.contexts[run_id] = context

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **details: Any) -> None:
        if node := self._leave(run_id):
            self._speech.node_returned(node, outputs)
            if not on_loop(self._stage.session.loop):
                close_stray_connections()

    # A retriever may run chains and models too.
    on_retriever_start, on_retriever_end = on_chain_start, on_chain_end  # type: ignore[assignment]

    async def on_chain_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        if (node := self._leave(run_id)) is None:
            return
        if isinstance(error, ParentCommand):
            self._speech.node_returned(node, error.args[0])
        elif isinstance(error, GraphInterrupt):
            self._speech.node_paused(node)
        elif isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
            self.failures.append((error, node.node))
            # LangGraph is about to cancel the other tasks, which would lose their tools' results.
            if on_loop(self._stage.session.loop):
                await self._tools.finish(beside=node._namespace)

    def _leave(self, run_id: UUID) -> Context | None:
        """Forget a LangChain run that has ended, and return its context if it was a node."""
        context, is_node = self._stage.contexts.pop(run_id, None), run_id in self._nodes
        self._nodes.discard(run_id)
        return context if is_node else None


class _ForTools(BaseCallbackHandler):
    # For a handler that is not inline, LangChain starts a task at every event, even a token that it ignores.
    run_inline = raise_error = True
    ignore_llm = ignore_chat_model = ignore_chain = ignore_retriever = ignore_custom_event = True


class Tools(_ForTools):
    """Traces each tool call, and starts it only once the lease is known to hold.

    In a sync call it waits on the caller's thread. On the turn's loop it cannot wait, so in an async call the
    two handlers that `handlers` puts around it do.
    """

    def __init__(self, stage: Stage, ledger: Ledger) -> None:
        self._stage = stage
        self._ledger = ledger
        self._session = stage.session
        #: The namespace of each running call, and its trace unless it is hidden.
        self._running: dict[UUID, tuple[str, dict[str, str] | None]] = {}
        #: The LangGraph tasks that called a tool and have stored nothing since.
        self._unwritten: set[str] = set()
        self._changed = asyncio.Event()

    def handlers(self) -> list[BaseCallbackHandler]:
        loop = self._session.loop
        return [_BeforeTrace(loop), self, _BeforeAsyncTool(loop, self)]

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
        params = _shown(details.get("inputs") or {})
        require_not_refused(self._ledger, name, params)
        namespace = (details.get("metadata") or {}).get("langgraph_checkpoint_ns", "")
        caller = self._stage.contexts.get(parent_run_id) or Context(
            self._stage, "", namespace, None, call=run_id.hex
        )
        call = digest(caller.task_id, name, input_str, details.get("tool_call_id") or "")
        if not details.get("tool_call_id"):
            call += str(caller.count(call))
        context = Context(self._stage, caller.node, namespace, caller, call=call)
        trace = None if TAG_NOSTREAM in (details.get("tags") or ()) else {"id": context.task_id, "name": name}
        self._unwritten.add(task_of(namespace))
        self._running[run_id] = namespace, trace
        self._stage.contexts[run_id] = context
        with self._starting(run_id):
            if not session.stopping:
                self._show(trace, "running", params=params)
                if not on_loop(session.loop):
                    wait_on(session.loop, session.store.before_step(session.thread_id), "")

    async def check_lease(self, run_id: UUID) -> None:
        with self._starting(run_id):
            await self._session.store.before_step(self._session.thread_id)

    @contextmanager
    def _starting(self, run_id: UUID) -> Iterator[None]:
        """Refuse the call if the turn has stopped. LangChain reports no end for a call that is refused."""
        try:
            yield
            if self._session.stopping:
                self._end(run_id, "error", **NOT_RUN)
                raise GraphDrained("the turn has stopped")
        except BaseException:
            self._end(run_id)
            raise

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
        """Wait until no tool runs and their results are stored. `beside` is a failed task's namespace."""
        own = {task_of(part) for part in beside.split("|")}
        if self._busy() & (own - {task_of(beside)}):
            return  # The task is part of a tool, which would wait for itself.
        while self._busy():
            await self._change()
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                while self._unwritten - own:
                    await self._change()

    def _busy(self) -> set[str]:
        """The tasks with a running tool. One that gave up on its tool and has ended is not among them."""
        return {task_of(namespace) for namespace, _ in [*self._running.values()]} & self._unwritten

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _end(self, run_id: UUID, status: str = "", **fields: Any) -> None:
        if status and run_id in self._running:
            self._show(self._running[run_id][1], status, **fields)
        self._running.pop(run_id, None)
        self._stage.contexts.pop(run_id, None)
        call_on(self._session.loop, self._changed.set)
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


class _ForAsyncTools(_ForTools):
    """A sync call from an async node comes here too, but on another thread and while it blocks the turn's
    loop. Nothing can be awaited then, so each method looks again where it runs.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    @property
    def ignore_agent(self) -> bool:
        """LangChain skips the callbacks about tools if this is true."""
        return not on_loop(self._loop)


class _BeforeTrace(_ForAsyncTools):
    """Holds a call's next trace back while much is unwritten."""

    async def on_tool_start(self, *args: Any, **details: Any) -> None:
        if on_loop(self._loop):
            await drain()

    on_tool_end = on_tool_error = on_tool_start


class _BeforeAsyncTool(_ForAsyncTools):
    def __init__(self, loop: asyncio.AbstractEventLoop, tools: Tools) -> None:
        super().__init__(loop)
        self._tools = tools

    async def on_tool_start(self, *args: Any, run_id: UUID, **details: Any) -> None:
        if on_loop(self._loop):
            await self._tools.check_lease(run_id)


def _shown(value: Any) -> Any:
    """A value that has no wire form is left out of the trace, and is no reason to fail the tool."""
    try:
        return to_wire(value)
    except (Unstorable, ValueError):
        return None
