"""The half of a `TurnScope` that only reads. `Runner` adds the writes, and a rehearsal does without them."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from mekik_django.engine.app import App
from mekik_django.engine.errors import BudgetSpent, StorageUnavailable
from mekik_django.engine.rules import files
from mekik_django.engine.rules.questions import DECIDE, Pause, Use
from mekik_django.engine.rules.reading import HistoryStore, frames_since, next_limit
from mekik_django.engine.rules.records import ConversationRecord, Cursor, TaskRecord, TurnRecord, Usage
from mekik_django.engine.writing.writes import PATIENCE_SECONDS, RETRY_SECONDS
from mekik_django.ilmek import events
from mekik_django.protocol.attachments import Attachment
from mekik_django.protocol.frames import Frame
from mekik_django.protocol.history import Said, lacks_a_message, said_in

T = TypeVar("T")


class TurnReader:
    def __init__(self, app: App, conversation: ConversationRecord, turn: TurnRecord) -> None:
        self.conversation_id = conversation.id
        self.app_name = app.name
        self.skills = app.skills
        self.call, self.forms = app.env.call, app.env.forms
        self._app = app
        self._env = app.env
        self._conversation = conversation
        self._turn = turn
        #: By the runtime's id. A node that is retried finds here a `use` that may not be stored yet.
        self._answered: dict[str, Pause] = {}

    async def user(self) -> Any:
        user_pk = self._conversation.owner.user_pk
        return None if user_pk is None else await self.load_user(user_pk)

    async def load_user(self, user_pk: str) -> Any:
        return await self._patiently(partial(self.call, self._env.load_user, user_pk, pool="engine"))

    async def task(self) -> TaskRecord | None:
        storage, task_id = self._app.storage, self._turn.task_id
        return await self._read(partial(storage.tasks.get, task_id)) if task_id else None

    async def turns(self, *, since: int, limit: int) -> list[TurnRecord]:
        storage, current = self._app.storage, self._turn
        numbers = range(max(since, 1, current.number - limit + 1), current.number)
        read = partial(storage.conversations.turn, self.conversation_id)
        return [*await self._read(lambda: [read(number) for number in numbers]), current]

    async def history(self, limit: int) -> list[Said]:
        return await self._read(partial(_said_before, self._app.storage.history, self._turn, limit))

    async def files(self) -> Sequence[Frame]:
        return await self._read(partial(files.of_latest_message, self._app.storage, self._turn))

    async def attachments(self, ids: Sequence[str]) -> list[Attachment]:
        find = partial(self._app.storage.attachments.find, self.conversation_id, set(ids))
        found = await self._read(find) if ids else {}
        return [found[id] for id in ids if id in found]

    async def take_answer(self, source_id: str, payload: Any, mark: bytes | None) -> Pause | None:
        storage, question = self._app.storage, Pause.from_runtime(self.conversation_id, source_id, payload)
        read = partial(storage.conversations.last_pause, self.conversation_id, source_id)
        pause = self._answered.get(source_id) or await self._read(read)
        if pause is None:
            # A node runs a graph of its own, and answers that graph's pauses itself.
            return question if mark == question.rules.mark else None
        is_strict = question.rules.check == DECIDE or self._env.settings.strict_answers
        # An answer that was passed over stays so, even if the node comes back to the question that it had.
        unchanged = pause.asked(question) and pause.use != "changed"
        counts = mark == question.rules.mark and pause.use != "not_used" and (unchanged or not is_strict)
        use: Use = "used" if unchanged else "changed"
        if not counts:
            use = "not_used" if pause.use in ("", "not_used") else "changed"
        self._answered[source_id] = taken = replace(pause, use=use)
        if use != pause.use:
            self._record_use(taken, counts=counts)
        return taken if counts else None

    async def _read(self, fn: Callable[[], T]) -> T:
        return await self._patiently(partial(self._app.storage.read, fn))

    async def _patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """A turn outlasts a restart of the database in its reads, as it does in its writes."""
        give_up = monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return await attempt()
            except StorageUnavailable:
                if monotonic() > give_up:
                    raise
            await asyncio.sleep(RETRY_SECONDS)

    def _record_use(self, pause: Pause, *, counts: bool) -> None:
        """A reader keeps nothing."""

    def hand_off(self, reason: str) -> None:
        """A reader keeps nothing."""

    async def require_budget(self) -> None:
        sentence = await self._patiently(partial(self._app.over_budget, self._conversation))
        if sentence is not None:
            raise BudgetSpent(sentence)

    def record_usage(self, usage: Usage) -> None:
        """A reader keeps nothing."""

    def note(self, key: str, value: Any) -> None:
        """A reader keeps nothing."""

    async def drain(self) -> None:
        """A reader has no frames to wait for."""

    def describe(self, error: BaseException) -> str:
        return events.describe(error)


def _said_before(store: HistoryStore, turn: TurnRecord, limit: int) -> list[Said]:
    frames: list[Frame] = []
    for frame in frames_since(store, turn):
        frames.append(frame)
        if frame["type"] == "run":
            break
    # It reads backwards, a page at a time. The first one found may be cut, so one too many is needed.
    cursor, size = turn.start, 4 * limit
    while len(said := said_in(frames)) <= limit or lacks_a_message(frames):
        if not (batches := store.up_to(turn.conversation_id, cursor, size)):
            break
        frames[:0] = [json.loads(line) for batch in batches for line in batch.lines]
        cursor, size = Cursor(batches[0].last_seq, batches[0].revision - 1), next_limit(batches)
    return said[-limit:]
