"""One run of a LangGraph thread: hand it the ledger's latest order, once, and follow it to its end."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.constants import END
from langgraph.errors import GraphRecursionError
from langgraph.pregel import Pregel
from langgraph.runtime import RunControl
from langgraph.types import Command, StateSnapshot

from mekik_django.conf import mekik_settings
from mekik_django.engine.errors import Misfit
from mekik_django.engine.runtime import Aborted, Failed, Finished, Outcome, Paused, Run
from mekik_django.ilmek import GraphChanged, RecursionLimitError
from mekik_django.ilmek.parts import Shape
from mekik_django.ilmek.session import Session
from mekik_django.langgraph import history
from mekik_django.langgraph.accounting import Accounts, BudgetCheck
from mekik_django.langgraph.approvals import pauses_for
from mekik_django.langgraph.callbacks import Models, Nodes, Tools
from mekik_django.langgraph.context import Stage, current_stage
from mekik_django.langgraph.fit import check_nodes
from mekik_django.langgraph.ledger import Ledger
from mekik_django.langgraph.saver import DjangoSaver
from mekik_django.langgraph.threads import use_graph_pool
from mekik_django.langgraph.turn_saver import STAMP, TurnSaver, saver_for

#: LangGraph applies the writes under this task id to the state when it next loads the checkpoint.
_NO_TASK = "00000000-0000-0000-0000-000000000000"


class GraphRun:
    def __init__(self, graph: Pregel[Any, Any, Any, Any], run: Run, ledger: Ledger, limit: int) -> None:
        self._run = run
        self._ledger = ledger
        self._limit = limit
        # ilmek's steps need its session, but nothing of a graph of its own.
        self._session = Session(
            Shape(graph.get_name(), {}, {}, (), {}, {}, "{}", strict=False),
            thread_id=run.thread_id,
            checkpointer=run.checkpointer,
            on_event=run.emit,
            meta=run.meta,
            recursion_limit=limit,
            abort=run.abort,
            run_sync=run.checkpointer.run_sync,
        )
        answers = {id: answer for order in ledger.orders for id, answer in order.get("answers", {}).items()}
        self._stage = Stage(self._session, answers)
        self._tools = Tools(self._stage)
        self._nodes = Nodes(self._stage, self._tools)
        saver = saver_for(graph.checkpointer, run.checkpointer.storage)
        self._prunes = saver is not graph.checkpointer and isinstance(saver, DjangoSaver)
        self._saver = TurnSaver(saver, run, ledger, self._tools.written)
        self._graph = graph.copy({"checkpointer": self._saver})
        self._thread: RunnableConfig = {"configurable": {"thread_id": run.thread_id}}
        self._control = RunControl()
        self._accounts = Accounts()
        self._budget = BudgetCheck(self._session, ledger.notes.get("model_calls", {}))

    async def drive(self) -> Outcome:
        session = self._session
        work = asyncio.create_task(self._carry_out())
        # The session cancels this when the run must stop.
        alarm = asyncio.create_task(asyncio.Event().wait())
        session.cancellable.add(alarm)
        try:
            if not session.stopping:
                await asyncio.wait([work, alarm], return_when=asyncio.FIRST_COMPLETED)
            if not work.done():
                self._control.request_drain()
                await self._tools.finish()
                work.cancel()
                await asyncio.wait([work])
            while session.protected:
                await asyncio.wait(session.protected)
            return await self._ending(work)
        finally:
            session.close()
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)
            self._accounts.close()

    async def _carry_out(self) -> None:
        use_graph_pool()
        current_stage.set(self._stage)
        callbacks = [self._nodes, Models(self._stage, self._ledger), self._accounts, self._tools]
        if self._run.has_budget:
            callbacks.append(self._budget)
        config: RunnableConfig = {
            **self._thread,
            "recursion_limit": self._limit,
            "callbacks": callbacks,
        }
        stream = self._graph.astream(
            await self._undelivered(),
            config,
            context=self._run.meta.get("mekik") if self._graph.context_schema else None,
            # The callbacks show the tokens, but only this mode makes a model stream them.
            stream_mode="messages",
            subgraphs=True,
            durability="sync",
            control=self._control,
        )
        async with aclosing(cast(AsyncGenerator[Any, None], stream)):
            async for _ in stream:
                await self._run.checkpointer.drain()

    async def _undelivered(self) -> Any:
        """As much of the latest order as the checkpoints lack, in the form that LangGraph takes it."""
        ledger, saver = self._ledger, self._saver
        saved = await saver.aget_tuple(self._thread)
        first, order = ledger.orders[0], ledger.orders[-1]
        delivered = saved is not None and saved.metadata.get(STAMP) == first["id"]
        if order is first and not delivered:
            if saved:
                await self._make_way(saved.config)
            saver.stamp = {STAMP: first["id"]}
            return saver.serde.loads_typed(tuple(first["input"]))
        saver.stamp = {STAMP: first["id"]}
        if order is first:
            return None
        if saved is None:
            raise GraphChanged("the paused run's checkpoint is gone: start again with new input")
        fit = await check_nodes(self._graph, self._run.thread_id, ledger.notes, saver.aget_tuple)
        if fit.faults:
            raise Misfit(fit.faults[0])
        # LangGraph would take an answer that it has already for the answer to the task's next question.
        answers = {
            id: answer
            for id, answer in order["answers"].items()
            if (askers := ledger.notes["askers"].get(id)) and not await saver.has_answer(askers)
        }
        return Command(resume=answers) if answers else None

    async def _make_way(self, latest: RunnableConfig) -> None:
        """Keep what the finished tasks of a stopped run wrote, and close its open tool calls."""
        try:
            state = await self._graph.aget_state(self._thread)
            unfinished = bool(state.tasks)
        except Exception:
            # Those writes may be what the run failed on. New input drops them.
            state, unfinished = await self._graph.aget_state(latest), False
        results = history.missing_results(state.values)
        if results and not isinstance(self._graph.channels["messages"], LastValue):
            await self._saver.aput_writes(latest, [("messages", results)], _NO_TASK)
        if unfinished:
            await self._graph.aupdate_state(self._thread, None, as_node=END)
        self._ledger.note("said", history.last_said(state.values)[0])

    async def _ending(self, work: asyncio.Task[None]) -> Outcome:
        session = self._session
        if failure := session.failure or self._run.checkpointer.failure:
            raise failure
        error = RuntimeError("a task of the run was cancelled") if work.cancelled() else work.exception()
        if error is not None:
            return Aborted() if session.abort.is_set else self._failed(error)
        state = await self._graph.aget_state(self._thread)
        if state.interrupts:
            return Aborted() if session.abort.is_set else await self._paused(state)
        if self._prunes and not mekik_settings().keep_checkpoints:
            await self._saver.prune_finished()
        return Finished(state.values, self._reply(state.values))

    def _failed(self, error: BaseException) -> Failed:
        node = next(
            (node for raised, node in self._nodes.failures if raised is error), self._graph.get_name()
        )
        if isinstance(error, GraphRecursionError):
            error = RecursionLimitError(
                f"the run reached its recursion limit of {self._limit} supersteps: "
                "end the loop, or raise recursion_limit"
            )
        return Failed([(node, error)])

    async def _paused(self, state: StateSnapshot) -> Paused:
        interrupts = {interrupt.id: interrupt for interrupt in state.interrupts}
        questions, pending = self._stage.questions, {}
        for id, interrupt in interrupts.items():
            if id in questions:
                pending[id] = questions[id]
            else:
                pending |= await pauses_for(self._graph, interrupt, self._saver.approvals[id])
        self._ledger.note("askers", {id: self._saver.askers[id] for id in interrupts if id not in questions})
        self._ledger.note(
            "namespaces", sorted({each[0] for id in interrupts for each in self._saver.askers[id]})
        )
        self._ledger.note("paused", [task.name for task in state.tasks if task.interrupts])
        if self._budget.calls:
            self._ledger.note("model_calls", dict(self._budget.calls))
        await self._ledger.save()
        return Paused(pending)

    def _reply(self, values: Any) -> Any:
        notes = self._ledger.notes
        if "replied" in notes:
            return values.get("reply")
        key, text = history.last_said(values)
        return None if key == notes.get("said") or history.streamed_key(text) in notes else text
