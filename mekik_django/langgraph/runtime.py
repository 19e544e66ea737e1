"""A LangGraph graph behind the runtime port."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from langgraph.pregel import Pregel
from langgraph.types import Command

from mekik_django.engine.runtime import Outcome, PausedRun, Run
from mekik_django.ilmek.rehearsal import Rehearsal
from mekik_django.ilmek.session import new_id
from mekik_django.langgraph.answers import resume_values
from mekik_django.langgraph.approvals import vet_edit
from mekik_django.langgraph.attachments import with_labels
from mekik_django.langgraph.fit import check_nodes
from mekik_django.langgraph.ledger import Ledger, notes_in
from mekik_django.langgraph.missed import as_messages, opened_by_the_user
from mekik_django.langgraph.outline import Outline
from mekik_django.langgraph.run import GraphRun
from mekik_django.langgraph.turn_saver import call_saver, saver_for
from mekik_django.langgraph.verdicts import verdicts_in

#: `create_agent` sets this limit to mean none.
_UNLIMITED = 9999


class LangGraphRuntime:
    stores_context = True

    def __init__(self, graph: Pregel[Any, Any, Any, Any]) -> None:
        subgraphs = [each for _, each in graph.get_subgraphs(recurse=True) if isinstance(each, Pregel)]
        graphs = [*subgraphs, graph]
        for each in graphs:
            if each.interrupt_before_nodes or each.interrupt_after_nodes:
                raise ImproperlyConfigured(
                    f"{each.name!r} has interrupt_before or interrupt_after, which ask nobody anything: "
                    "call interrupt() in a node, or use HumanInTheLoopMiddleware"
                )
        self._graph = graph
        self._outline = Outline(graph)
        self._nodes = max(len(each.nodes.keys() - {"__start__"}) for each in graphs)

    @property
    def name(self) -> str:
        return self._graph.get_name()

    def default_input(self, text: str) -> Any:
        return self._outline.input_for(text)

    async def start(self, input: Any, run: Run) -> Outcome:
        if input is None or isinstance(input, Command):
            raise TypeError(f"a turn's input must be a state update, not {type(input).__name__}")
        input = with_labels(input, run.turn.request.files or ())
        input = _with_missed(input, run.turn.request.missed or (), is_first=run.turn.number == 1)
        stored = saver_for(self._graph.checkpointer, run.checkpointer.storage).serde.dumps_typed(input)
        ledger = Ledger(run, [], {})
        ledger.add({"id": new_id(), "input": stored})
        return await self._drive(run, ledger)

    async def resume(self, answers: Mapping[str, Any], run: Run) -> Outcome:
        ledger = await Ledger.load(run)
        vetted = {id: await vet_edit(self._graph, answer) for id, answer in answers.items()}
        ledger.add({"answers": resume_values(vetted), "verdicts": verdicts_in(ledger, vetted)})
        return await self._drive(run, ledger)

    async def proceed(self, run: Run) -> Outcome:
        return await self._drive(run, await Ledger.load(run))

    async def rehearse(self, run: PausedRun) -> Rehearsal:
        saver = saver_for(self._graph.checkpointer, run.storage)
        load = partial(call_saver, saver, run.env.run_sync, "get_tuple")
        if await load({"configurable": {"thread_id": run.thread_id}}) is None:
            return Rehearsal(["the graph's checkpointer does not have its checkpoint"])
        journal = await run.storage.read(partial(run.storage.checkpoints.journal, run.thread_id))
        return await check_nodes(self._graph, run.thread_id, notes_in(journal), load)

    async def _drive(self, run: Run, ledger: Ledger) -> Outcome:
        # Each hook of each middleware is a node, so the app's limit counts rounds through the graph.
        own = (self._graph.config or {}).get("recursion_limit", _UNLIMITED)
        limit = own if own < _UNLIMITED else run.recursion_limit * self._nodes
        return await GraphRun(self._graph, self._outline, run, ledger, limit).drive()


def _with_missed(input: Any, missed: Sequence[Mapping[str, str]], *, is_first: bool) -> Any:
    """A turn's input, with what the model missed ahead of its `messages`, if it has any."""
    if not (missed and isinstance(input, Mapping) and "messages" in input):
        return input
    own, earlier = input["messages"], as_messages(missed)
    earlier = opened_by_the_user(earlier) if is_first else earlier
    return {**input, "messages": [*earlier, *(own if isinstance(own, list) else [own])]}
