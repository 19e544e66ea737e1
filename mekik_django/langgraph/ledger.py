"""What a turn must remember beside LangGraph's checkpoints, kept in the turn's journal.

An order (the input, or the answers to pauses) is stored here in the commit that marks the turn as begun,
and no checkpoint that follows from it is stored earlier. Whoever continues the turn then asks the checkpoints
whether it arrived. So the checkpointer need not share a transaction with the engine.
"""

import asyncio
from collections.abc import Iterable
from typing import Any, Self

from mekik_django.engine.runtime import Run
from mekik_django.ilmek import codec
from mekik_django.ilmek.checkpoint import Entry
from mekik_django.langgraph.threads import call_on

_ORDERS = "langgraph:orders"
_NOTES = "langgraph:notes"


def notes_in(journal: Iterable[Entry]) -> dict[str, Any]:
    return {each.key: codec.loads(each.value) for each in journal if each.task_id == _NOTES and each.value}


class Ledger:
    """The orders and notes since the latest input. They outlast pauses, and go when a turn finishes."""

    def __init__(self, run: Run, orders: list[dict[str, Any]], notes: dict[str, Any]) -> None:
        #: The input, and then each round of answers.
        self.orders = orders
        self.notes = notes
        self._run = run
        self._loop = asyncio.get_running_loop()

    @classmethod
    async def load(cls, run: Run) -> Self:
        orders = await run.checkpointer.read_journal(run.thread_id, _ORDERS)
        notes = await run.checkpointer.read_journal(run.thread_id, _NOTES)
        return cls(
            run,
            [codec.loads(orders[key]) for key in sorted(orders, key=int)],
            {key: codec.loads(text) for key, text in notes.items()},
        )

    def add(self, order: dict[str, Any]) -> None:
        entry = Entry(_ORDERS, str(len(self.orders)), codec.dumps(order))
        self._run.checkpointer.begin_with(entry)
        self.orders.append(order)

    def note(self, key: str, value: Any = True) -> None:
        """Remember this, from any thread. It is stored before the checkpointer's next write."""
        if self.notes.get(key) != value:
            self.notes[key] = value
            call_on(self._loop, self._run.checkpointer.add_entry, Entry(_NOTES, key, codec.dumps(value)))
