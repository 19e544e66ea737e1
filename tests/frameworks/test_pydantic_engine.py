"""Pydantic AI's own conformance suite for durable engines."""

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from mekik_django.pydantic_ai.durability import Durability
from tests.frameworks.support import one_turn


class Engine:
    """Each run is a turn. A recovery is another, whose node begins with a part of the first one's journal."""

    name = "mekik-django"

    def __init__(self):
        self._runs = []

    def durability(self):
        return Durability()

    async def run(self, agent, prompt, recorded=()):
        run, entries = EngineRun(str(len(self._runs)), ""), {}

        async def desk(ctx, text):
            journal = ctx._own_journal()._entries
            journal.update(recorded)
            try:
                run.output = (await agent.run(text)).output
            except Exception as error:
                run.output = error
            entries.update(journal)

        assert (await one_turn(desk, prompt)).status == "finished"
        self._runs.append((agent, prompt, list(entries.items())))
        run.units = list(entries)
        return run

    async def recover(self, run, *, after=None):
        agent, prompt, entries = self._runs[int(run.id)]
        return await self.run(agent, prompt, entries[:after])


class TestJournal(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self):
        return Engine()

    def marks(self, name):
        return [pytest.mark.slow] if name == "MCP" else []
