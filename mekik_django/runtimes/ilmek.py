"""An ilmek graph behind the runtime port."""

from collections.abc import Mapping
from typing import Any

from mekik_django.engine.ports import Run
from mekik_django.ilmek import CompiledGraph
from mekik_django.ilmek.events import Event
from mekik_django.ilmek.orders import Proceed, Resume, Start


class IlmekRuntime:
    def __init__(self, graph: CompiledGraph) -> None:
        self._graph = graph

    @property
    def name(self) -> str:
        return self._graph.name

    def default_input(self, text: str) -> Any:
        return {"input": text}

    def default_reply(self, end: Event) -> Any:
        return end["state"].get("reply") if "reply" in end["written"] else None

    async def start(self, input: Any, run: Run) -> Event:
        run.log.ignore_pause()
        return await self._drive(Start(input), run)

    async def resume(self, answers: Mapping[str, Any], run: Run) -> Event:
        return await self._drive(Resume(answers), run)

    async def proceed(self, run: Run) -> Event:
        return await self._drive(Proceed(), run)

    async def _drive(self, order: Start | Resume | Proceed, run: Run) -> Event:
        return await self._graph.drive(
            order,
            thread_id=run.thread_id,
            checkpointer=run.log,
            on_event=run.emit,
            meta=run.meta,
            recursion_limit=run.recursion_limit,
            abort=run.abort,
            run_sync=run.run_sync,
        )
