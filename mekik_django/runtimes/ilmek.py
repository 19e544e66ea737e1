"""An ilmek graph behind the runtime port."""

from collections.abc import Mapping
from typing import Any

from mekik_django.engine.runtime import Aborted, Failed, Finished, Outcome, Paused, Run
from mekik_django.ilmek import CompiledGraph
from mekik_django.ilmek.orders import Order, Proceed, Resume, Start


class IlmekRuntime:
    def __init__(self, graph: CompiledGraph) -> None:
        self.name = graph.name
        self._graph = graph

    def default_input(self, text: str) -> Any:
        return {"input": text}

    async def start(self, input: Any, run: Run) -> Outcome:
        run.checkpointer.ignore_pause()
        return await self._drive(Start(input), run)

    async def resume(self, answers: Mapping[str, Any], run: Run) -> Outcome:
        return await self._drive(Resume(answers), run)

    async def proceed(self, run: Run) -> Outcome:
        return await self._drive(Proceed(), run)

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
