"""LangChain callbacks that give a run its spans, store its token usage, and hold it to the app's budget."""

from asyncio import CancelledError
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langgraph.errors import GraphBubbleUp

from mekik_django.engine import tracing
from mekik_django.ilmek.session import Session
from mekik_django.langgraph.threads import on_loop, wait_on
from mekik_django.mekik.model_calls import ModelCall, require_budget


class Accounts(BaseCallbackHandler):
    run_inline = True

    def __init__(self) -> None:
        self._turn = tracing.here()
        self._calls: dict[UUID, ModelCall] = {}
        #: The spans of the nodes and tools that are running.
        self._spans: dict[UUID, tracing.Span] = {}
        #: For each open LangChain run, the namespace of its node, and the nearest of those spans.
        self._within: dict[UUID | None, tuple[str, tracing.Span]] = {}

    @property
    def ignore_chain(self) -> bool:
        return self._turn is None

    #: LangChain skips the callbacks about tools if this is true.
    ignore_agent = ignore_chain

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, run_id: UUID, parent_run_id: UUID | None = None, **details: Any
    ) -> None:
        metadata, around = details.get("metadata") or {}, self._within.get(parent_run_id)
        namespace = metadata.get("langgraph_checkpoint_ns")
        if namespace and (around is None or around[0] != namespace):
            span = tracing.node_span(metadata.get("langgraph_node", ""), around[1] if around else self._turn)
            # The span stays the current one until the node's task ends. It cannot be reset in
            # `on_chain_end`, which LangChain calls with other context variables.
            span.take_over_context()
            self._spans[run_id], around = span, (namespace, span)
        if around:
            self._within[run_id] = around

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **details: Any) -> None:
        self._end(run_id, None)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        self._end(run_id, error)

    def on_tool_start(
        self,
        serialized: Any,
        input_str: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        **details: Any,
    ) -> None:
        if around := self._within.get(parent_run_id):
            self._spans[run_id] = span = tracing.tool_span(serialized["name"], around[1])
            self._within[run_id] = around[0], span

    def on_tool_end(self, output: Any, *, run_id: UUID, **details: Any) -> None:
        self._end(run_id, None)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        self._end(run_id, error)

    def on_chat_model_start(
        self,
        serialized: Any,
        messages: Any,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        **details: Any,
    ) -> None:
        around = self._within.get(parent_run_id)
        name = (details.get("metadata") or {}).get("ls_model_name") or (serialized or {}).get("name", "")
        prompt = (each.text for each in messages[0])
        self._calls[run_id] = ModelCall(name, around[1] if around else None, prompt=prompt)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **details: Any) -> None:
        if chunk is not None and (call := self._calls.get(run_id)):
            call.received(chunk.message.text)

    def close(self) -> None:
        """End the calls that are still open, since LangChain reports no end for some cancelled ones."""
        for run_id in list(self._calls):
            self._end_call(run_id, None, CancelledError())

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **details: Any) -> None:
        self._end_call(run_id, response, None)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        self._end_call(run_id, details.get("response"), error)

    def _end_call(self, run_id: UUID, response: LLMResult | None, error: BaseException | None) -> None:
        if call := self._calls.pop(run_id, None):
            generations = (one for each in (response.generations if response else ()) for one in each)
            message = getattr(next(generations, None), "message", None)
            about = getattr(message, "response_metadata", {})
            tokens = getattr(message, "usage_metadata", None)
            call.end(tokens, model=about.get("model_name"), provider=about.get("model_provider"), error=error)

    def _end(self, run_id: UUID, error: BaseException | None) -> None:
        self._within.pop(run_id, None)
        if span := self._spans.pop(run_id, None):
            span.end(None if isinstance(error, GraphBubbleUp) else error)


class BudgetCheck(BaseCallbackHandler):
    """Raises `BudgetSpent` before a call to a model.

    LangGraph runs a paused node again from its start. The calls that the node made before it paused are then
    let through, or a spent budget would keep it from reaching its answer.
    """

    # Not inline: if it raised then, LangChain would leave the coroutines of later handlers unawaited.
    raise_error = True
    ignore_llm = ignore_chain = ignore_agent = ignore_retriever = ignore_custom_event = True

    def __init__(self, session: Session, calls_before_pause: Mapping[str, int]) -> None:
        #: How many calls to a model each task has made in this run, by its namespace.
        self.calls: Counter[str] = Counter()
        self._calls_before_pause = calls_before_pause
        self._loop = session.loop

    @property
    def on_chat_model_start(self) -> Callable[..., Any]:
        """A coroutine function on the turn's loop, so that waiting holds no thread, and else a plain one.

        In a sync call to a model, LangChain would only log what a coroutine raised.
        """
        return self._before_async_call if on_loop(self._loop) else self._before_sync_call

    def _before_sync_call(self, *args: Any, **details: Any) -> None:
        wait_on(self._loop, self._before_async_call(**details), "")

    async def _before_async_call(self, *args: Any, **details: Any) -> None:
        task = (details.get("metadata") or {}).get("langgraph_checkpoint_ns", "")
        self.calls[task] += 1
        # A sync call from an async node blocks the turn's loop, so nothing can be asked of the database.
        if on_loop(self._loop) and self.calls[task] > self._calls_before_pause.get(task, 0):
            await require_budget()
