"""An ilmek graph behind the runtime port."""

from collections.abc import Mapping
from typing import Any

from mekik_django.engine.errors import Misfit
from mekik_django.engine.runtime import Aborted, Failed, Finished, Outcome, Paused, PausedRun, Run
from mekik_django.ilmek import Checkpoint, CompiledGraph
from mekik_django.ilmek.fit import misfit
from mekik_django.ilmek.orders import Order, Proceed, Resume, Start
from mekik_django.ilmek.rehearsal import Rehearsal, rehearse


class IlmekRuntime:
    stores_context = True

    def __init__(self, graph: CompiledGraph) -> None:
        self.name = graph.name
        self._graph = graph
        self._shape = graph._shape  # noqa: SLF001 (it is kept out of ilmek's public names)

    def default_input(self, text: str) -> Any:
        return {"input": text}

    async def start(self, input: Any, run: Run) -> Outcome:
        run.checkpointer.ignore_pause()
        return await self._drive(Start(input), run)

    async def resume(self, answers: Mapping[str, Any], run: Run) -> Outcome:
        return await self._continue(Resume(answers), run)

    async def proceed(self, run: Run) -> Outcome:
        # The checkpoint may hold a pause that the engine never got to open. The node is made to ask again, so
        # that the pause has the rules that today's code gives it.
        run.checkpointer.ignore_pause()
        return await self._continue(Proceed(), run)

    async def rehearse(self, run: PausedRun) -> Rehearsal:
        store, id = run.storage.checkpoints, run.thread_id
        latest, journal = await run.storage.read(lambda: (store.latest(id), store.journal(id)))
        if not latest:
            return Rehearsal(["no ilmek graph paused it"])
        return await rehearse(self._shape, Checkpoint.loads(latest), journal, run.meta, run.env.run_sync)

    async def _continue(self, order: Order, run: Run) -> Outcome:
        # ilmek would find a missing node too, but would close the pause as it failed. Checking first leaves
        # the run as it is, for a process whose graph still has the node.
        checkpoint = await run.checkpointer.get(run.thread_id)
        if checkpoint and (reason := misfit(self._shape, checkpoint)):
            return Failed([(self.name, Misfit(reason))])
        return await self._drive(order, run)

    async def _drive(self, order: Order, run: Run) -> Outcome:
        end = await self._graph.drive(
            order,
            thread_id=run.thread_id,
            checkpointer=run.checkpointer,
            on_event=run.emit,
            meta=run.meta,
            recursion_limit=run.recursion_limit,
            abort=run.abort,
            run_sync=run.checkpointer.run_sync,
        )
        if end["status"] == "interrupted":
            return Paused({pending["id"]: pending.get("payload") for pending in end["pending"]})
        if end["status"] == "error":
            return Failed([(node, e) for (node, _), e in zip(end["errors"], end["exceptions"], strict=True)])
        if end["status"] == "aborted":
            return Aborted()
        return Finished(end["state"], end["state"].get("reply") if "reply" in end["written"] else None)
