"""The end of a conversation as parts: what is stored, and then what a running turn adds, in any process."""

import json
from collections.abc import AsyncGenerator, Collection
from functools import partial
from typing import Any, Self

from mekik_django.doors.door import Json, Silence
from mekik_django.engine.rules.listing import waits_for
from mekik_django.engine.rules.reading import HistoryStore, frames_before
from mekik_django.engine.rules.records import ConversationRecord
from mekik_django.engine.service import Service, Snapshot
from mekik_django.front_ends.parts import Part, Parts, Question
from mekik_django.protocol.frames import Frame

#: A history goes back to so many of the customer's messages.
MAX_MESSAGES = 100


class Reading:
    def __init__(self, service: Service, found: Snapshot, frames: list[Frame]) -> None:
        self.found = found
        self.frames = frames
        self.parts = Parts(frames)
        self._service = service

    @classmethod
    async def of(
        cls, service: Service, found: Snapshot, *, messages: int = 1, back_to: Collection[str] = ()
    ) -> Self:
        """From the customer's last `messages` on, or from an earlier one, to take in frames of these ids."""
        storage = service.app.storage
        read = partial(_recent, storage.history, found.conversation, messages, set(back_to))
        return cls(service, found, await storage.read(read))

    @property
    def questions(self) -> list[Question]:
        """Those that are open, and have no answer yet."""
        return [Question(pause.id, pause.shown) for pause in self.found.pauses if pause.decision is None]

    @property
    def kept_answers(self) -> dict[str, Any]:
        """The customer's own, to pauses that stay open until the others have theirs. No frame shows them."""
        pauses = self.found.pauses
        return {p.id: p.decision.answer for p in pauses if p.decision and not p.decision.final}

    @property
    def is_busy(self) -> bool:
        """Whether a turn runs, or is about to begin."""
        conversation = self.found.conversation
        return conversation.state == "running" or bool(conversation.queued and conversation.is_free)

    @property
    def about(self) -> Json:
        """For the front end's own use. The two ids open the same conversation over a socket."""
        conversation = self.found.conversation
        waiting = "agent" if self.is_busy else waits_for(conversation, self.found.pauses)
        return {"conversationId": conversation.id, "userId": conversation.owner.id, "waiting": waiting}

    @property
    def messages(self) -> list[Frame]:
        """The customer's."""
        return [frame for frame in self.frames if frame.get("from") == "user"]

    def message(self, id: str) -> Frame | None:
        return next((each for each in self.messages if each["id"] == id), None)

    def before_answers_to(self, ids: Collection[str]) -> Parts:
        """The parts as a client has them that has just answered these pauses."""
        closed = (n for n, f in enumerate(self.frames) if f["type"] == "interrupt_resolved")
        first = next((n for n in closed if self.frames[n]["id"] in ids), len(self.frames))
        # Pauses that were open together close together.
        while first and self.frames[first - 1]["type"] == "interrupt_resolved":
            first -= 1
        return Parts(self.frames[:first])

    async def changes(self, message_id: str = "") -> AsyncGenerator[Part | None, None]:
        """Until the running turn ends, or that of the queued message. `None` means that all is quiet."""
        if not self.is_busy:
            return
        conversation = self.found.conversation
        turn, silence = conversation.turn, Silence()
        with self._service.follow(conversation) as next_line:
            while True:
                if (line := await silence.read(next_line)) is None:
                    yield None
                    continue
                for part in self.parts.add(frame := json.loads(line)):
                    yield part
                    silence.end()
                if frame["type"] != "run":
                    continue
                self.frames.append(frame)
                if frame["data"]["status"] == "started":
                    turn += 1
                elif not await self._goes_on(turn, message_id):
                    return

    async def _goes_on(self, ended_turn: int, message_id: str) -> bool:
        self.found = await self._service.snapshot(self.found.conversation.id)
        has_next = self.found.conversation.turn > ended_turn or self.is_busy
        return has_next and (self.parts.status == "interrupted" or self._is_queued(message_id))

    def _is_queued(self, id: str) -> bool:
        begun = {frame["data"].get("messageId") for frame in self.frames if frame["type"] == "run"}
        return (self.message(id) or {}).get("handling") == "queued" and id not in begun


def _recent(
    store: HistoryStore, conversation: ConversationRecord, messages: int, ids: set[str]
) -> list[Frame]:
    frames, count = [], 0
    for frame in frames_before(store, conversation.id, conversation.cursor):
        frames.append(frame)
        if frame["type"] in ("text", "interrupt"):
            ids.discard(frame["id"])
        if frame.get("from") == "user":
            count += 1
            # A message with a `handling` may be in the middle of a turn, which is only read from its start.
            if count >= MAX_MESSAGES or (count >= messages and not ids and "handling" not in frame):
                break
    return frames[::-1]
