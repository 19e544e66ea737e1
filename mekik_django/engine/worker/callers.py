"""How many conversations each caller keeps busy, of those whose turns it began through this worker.

A turn may end in another process, so only the storage knows when a conversation stops counting.
"""

from collections.abc import AsyncIterator, Hashable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from mekik_django.engine.ports import Storage
from mekik_django.engine.rules.records import Head


class Cap(NamedTuple):
    """Who a caller is, and how many turns they may have under way."""

    caller: Hashable
    turns: int


@dataclass(slots=True, eq=False)
class Use:
    caller: Hashable
    conversation_id: str
    is_committed: bool = False


class Callers:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._uses: dict[Hashable, set[Use]] = {}

    @asynccontextmanager
    async def admitting(self, cap: Cap, conversation_id: str) -> AsyncIterator[bool]:
        """Wraps a command's commit, and yields whether the caller may begin a turn with it."""
        if not self._has_room(cap, conversation_id):
            uses = [use for use in self._uses[cap.caller] if use.is_committed]
            read = partial(self._storage.conversations.heads, {use.conversation_id for use in uses})
            self.drop_finished(uses, await self._storage.read(read) if uses else {})
        if not self._has_room(cap, conversation_id):
            yield False
            return
        uses_now = self._uses.setdefault(cap.caller, set())
        uses_now -= {use for use in uses_now if use.conversation_id == conversation_id and use.is_committed}
        uses_now.add(new := Use(cap.caller, conversation_id))
        try:
            yield True
        finally:
            new.is_committed = True

    def committed(self) -> list[Use]:
        return [use for uses in self._uses.values() for use in uses if use.is_committed]

    def drop_finished(self, uses: list[Use], heads: Mapping[str, Head]) -> None:
        """Stop counting conversations that are no longer busy. Read `heads` after `uses` were committed."""
        for use in uses:
            head = heads.get(use.conversation_id)
            if not (head and head.is_busy) and use.caller in self._uses:
                self._uses[use.caller].discard(use)
                if not self._uses[use.caller]:
                    del self._uses[use.caller]

    def _has_room(self, cap: Cap, conversation_id: str) -> bool:
        busy = {use.conversation_id for use in self._uses.get(cap.caller, ())}
        return conversation_id in busy or not busy or len(busy) < cap.turns
