"""One run of a LangGraph thread: give it the turn's input or answers, once, and follow it to its end."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.errors import GraphRecursionError
from langgraph.runtime import RunControl
from langgraph.types import Command, StateSnapshot

from mekik_django.agent_core.endings import CUT_OFF_TEXT
from mekik_django.conf import mekik_settings
from mekik_django.engine.errors import Misfit, UserError
from mekik_django.engine.runtime import Aborted, Failed, Finished, Outcome, Paused, Run
from mekik_django.ilmek import GraphChanged, RecursionLimitError
from mekik_django.ilmek.context import find_context
from mekik_django.ilmek.events import Event
from mekik_django.ilmek.parts import Shape
from mekik_django.ilmek.session import Session
from mekik_django.integration.executor import use_graph_pool
from mekik_django.integration.stop_reasons import STREAM_ENDED
from mekik_django.langgraph.accounting import Accounts, BudgetCheck
from mekik_django.langgraph.approvals import pauses_for
from mekik_django.langgraph.callbacks import Nodes, Tools
from mekik_django.langgraph.chat_models import Models
from mekik_django.langgraph.configuration import configurable_for, context_for
from mekik_django.langgraph.context import Stage, current_stage, get_context
from mekik_django.langgraph.fit import PassedOver, check_nodes
from mekik_django.langgraph.ledger import Ledger
from mekik_django.langgraph.making_way import make_way
from mekik_django.langgraph.mending import REFUSAL, Mender, refusal_in
from mekik_django.langgraph.outline import Graph, Outline
from mekik_django.langgraph.saver import DjangoSaver
from mekik_django.langgraph.speech import Speech
from mekik_django.langgraph.store import store_for
from mekik_django.langgraph.turn_saver import STAMP, TurnSaver, saver_for
from mekik_django.langgraph.verdicts import note_held_calls

#: The key of `configurable` by which LangGraph tells a subgraph to go on from its checkpoint.
_RESUMING = "__pregel_resuming"


class GraphRun:
    """Drives the graph to an outcome. Its `on_*` methods make it the `Watcher` of its `TurnSaver`."""

    def __init__(self, graph: Graph, outline: Outline, run: Run, ledger: Ledger, limit: int) -> None:
        self._run = run
        self._outline = outline
        self._ledger = ledger
        self._limit = limit
        # ilmek's steps need its session, but nothing of a graph of its own.
        self._session = Session(
            Shape(graph.get_name(), {}, {}, (), {}, {}, "{}", strict=False),
            thread_id=run.thread_id,
            checkpointer=run.checkpointer,
            on_event=self._emit,
            meta=run.meta,
            recursion_limit=limit,
            abort=run.abort,
            run_sync=run.checkpointer.run_sync,
        )
        answers = {id: answer for order in ledger.orders for id, answer in order.get("answers", {}).items()}
        self._stage = Stage(self._session, answers)
        self._tools = Tools(self._stage, ledger)
        has_reply = run.has_reply or "reply" in graph.channels
        self._speech = Speech(self._stage, ledger, outline, has_reply=has_reply)
        self._nodes = Nodes(self._stage, self._tools, self._speech)
        self._models = Models(self._stage, self._speech)
        self._passed_over = PassedOver(self._session)
        self._mender = Mender()
        #: The graph is about to load its checkpoint for new input.
        self._takes_input = False
        saver = saver_for(graph.checkpointer, run.checkpointer.storage)
        self._prunes = saver is not graph.checkpointer and isinstance(saver, DjangoSaver)
        self._saver = TurnSaver(saver, run, outline, self)
        store = store_for(run) if graph.store is None else graph.store
        self._graph = graph.copy({"checkpointer": self._saver, "store": store})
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

    def on_load(self, config: RunnableConfig, saved: CheckpointTuple) -> CheckpointTuple:
        if not config["configurable"].get("checkpoint_ns"):
            return self._mender.mend(saved) if self._takes_input else saved
        # A checkpoint that `update_state()` made has no stamp.
        if saved.metadata.get(STAMP) in (None, self._ledger.orders[0]["id"]):
            self._passed_over.expect(config, saved)
            return saved
        # This subgraph has `checkpointer=True`, and last ran in an earlier turn. In a run that goes on after
        # a pause or a crash, LangGraph would have it go on too, and so take no notice of its input.
        if _RESUMING in config["configurable"]:
            config["configurable"][_RESUMING] = False
        return self._mender.mend(saved)

    def on_checkpoint(self, namespace: str) -> None:
        self._takes_input = False
        self._passed_over.before_next_step(namespace)

    def on_task_end(self, task_id: str, writes: Mapping[str, Any]) -> None:
        self._speech.task_wrote(task_id, writes)

    def on_stored(self, task_id: str) -> None:
        self._tools.written(task_id)

    def _emit(self, event: Event) -> None:
        self._speech.before_emitting(event.get("payload"))
        self._run.emit(event)

    async def _carry_out(self) -> None:
        use_graph_pool()
        current_stage.set(self._stage)
        find_context.set(get_context)
        callbacks = [self._nodes, self._accounts, self._models, *self._tools.handlers()]
        if len(self._ledger.orders) > 1:
            callbacks.append(self._passed_over)
        if self._run.has_budget:
            callbacks.append(self._budget)
        config: RunnableConfig = {
            "configurable": configurable_for(self._graph, self._run),
            "recursion_limit": self._limit,
            "callbacks": callbacks,
        }
        stream = self._graph.astream(
            await self._undelivered(),
            config,
            context=context_for(self._graph, self._run),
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
        """What `astream` gets: the input or the answers that the checkpoints lack, or `None` to go on."""
        ledger, saver = self._ledger, self._saver
        saved = await saver.aget_tuple(self._thread)
        first, order = ledger.orders[0], ledger.orders[-1]
        delivered = saved is not None and saved.metadata.get(STAMP) == first["id"]
        if order is first and not delivered:
            input = saver.serde.loads_typed(tuple(first["input"]))
            if saved:
                self._speech.begin_after(await make_way(self._graph, self._outline, saver, saved, input))
            saver.stamp = {STAMP: first["id"]}
            self._mender, self._takes_input = Mender(saved), True
            return await saver.files.put_into(input)
        saver.stamp = {STAMP: first["id"]}
        if order is first:
            return None
        if saved is None:
            raise GraphChanged("the paused run's checkpoint is gone: start again with new input")
        fit = await check_nodes(self._graph, self._run.thread_id, ledger.notes, saver.aget_tuple)
        if fit.faults:
            raise Misfit(fit.faults[0])
        # If it got an answer a second time, LangGraph would give it to the task's next question.
        answers = {
            id: answer
            for id, answer in order["answers"].items()
            if (askers := ledger.notes["askers"].get(id)) and not await saver.has_answer(askers)
        }
        return Command(resume=answers) if answers else None

    async def _ending(self, work: asyncio.Task[None]) -> Outcome:
        session = self._session
        if isinstance(session.failure, Misfit):
            return self._failed(session.failure)
        if failure := session.failure or self._run.checkpointer.failure:
            raise failure
        error = RuntimeError("a task of the run was cancelled") if work.cancelled() else work.exception()
        if error is not None:
            if session.abort.is_set:
                return Aborted()
            await self._keep_refusal(error)
            return self._failed(error)
        state = await self._graph.aget_state(self._thread)
        if state.interrupts:
            return Aborted() if session.abort.is_set else await self._paused(state)
        # If the state's schema refuses a value, the next input needs the checkpoints from before it.
        is_sound = not self._outline.refused_fields(state.values)
        if self._prunes and is_sound and not mekik_settings().keep_checkpoints:
            await self._prune(state)
        return Finished(state.values, self._speech.at_the_end(state.values))

    async def _prune(self, state: StateSnapshot) -> None:
        states = {}
        for namespace in self._saver.with_deltas:
            where: RunnableConfig = {
                "configurable": {**self._thread["configurable"], "checkpoint_ns": namespace}
            }
            with suppress(ValueError):  # The subgraph cannot be found without running it.
                states[namespace] = (await self._graph.aget_state(where) if namespace else state).values
        await self._saver.prune_finished(states)

    async def _keep_refusal(self, error: BaseException) -> None:
        """If the run failed on a request that a provider refused, tell the next input's `Mender`."""
        raised, prompt = self._models.failure or (None, [])
        refusal = refusal_in(error, prompt) if error is raised else None
        if refusal is not None and (saved := await self._saver.aget_tuple(self._thread)):
            await self._saver.aput_writes(saved.config, [(REFUSAL, refusal)], REFUSAL)

    def _failed(self, error: BaseException) -> Failed:
        node = next(
            (node for raised, node in self._nodes.failures if raised is error), self._graph.get_name()
        )
        if isinstance(error, GraphRecursionError):
            error = RecursionLimitError(
                f"the run reached its recursion limit of {self._limit} supersteps: "
                "end the loop, or raise recursion_limit"
            )
        elif isinstance(error, STREAM_ENDED):
            error = UserError(CUT_OFF_TEXT)
        return Failed([(node, error)])

    async def _paused(self, state: StateSnapshot) -> Paused:
        interrupts = {interrupt.id: interrupt for interrupt in self._saver.files.taken_from(state.interrupts)}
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
        note_held_calls(self._ledger, pending)
        if self._budget.calls:
            self._ledger.note("model_calls", dict(self._budget.calls))
        self._speech.before_pause(state.values)
        return Paused(pending)
