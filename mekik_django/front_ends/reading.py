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

#: A history covers at most this many of the customer's messages, with all that followed them.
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
        """Read from the customer's last `messages` messages, or from further back to include `back_to`.

        `back_to` has the ids of messages or pauses.
        """
        storage = service.app.storage
        read = partial(_recent, storage.history, found.conversation, messages, set(back_to))
        return cls(service, found, await storage.read(read))

    @property
    def questions(self) -> list[Question]:
        """The open pauses that have no answer yet."""
        return [Question(pause.id, pause.shown) for pause in self.found.pauses if pause.decision is None]

    @property
    def kept_answers(self) -> dict[str, Any]:
        """The customer's answers that wait for the other open pauses' answers. No frame shows them."""
        pauses = self.found.pauses
        return {p.id: p.decision.answer for p in pauses if p.decision and not p.decision.final}

    @property
    def is_busy(self) -> bool:
        """Whether a turn runs, or is about to begin."""
        conversation = self.found.conversation
        return conversation.state == "running" or bool(conversation.queued and conversation.is_free)

    @property
    def about(self) -> Json:
        """Metadata for the front end's own code. With the two ids, a socket can open this conversation."""
        conversation = self.found.conversation
        waiting = "agent" if self.is_busy else waits_for(conversation, self.found.pauses)
        return {"conversationId": conversation.id, "userId": conversation.owner.id, "waiting": waiting}

    @property
    def messages(self) -> list[Frame]:
        """The frames of the customer's messages."""
        return [frame for frame in self.frames if frame.get("from") == "user"]

    def message(self, id: str) -> Frame | None:
        return next((each for each in self.messages if each["id"] == id), None)

    def before_answers_to(self, ids: Collection[str]) -> Parts:
        """The parts from before these pauses were answered, which is what the answering client has."""
        closed = (n for n, f in enumerate(self.frames) if f["type"] == "interrupt_resolved")
        first = next((n for n in closed if self.frames[n]["id"] in ids), len(self.frames))
        # Pauses that were open together are resolved together, so we go back to the first of those frames.
        while first and self.frames[first - 1]["type"] == "interrupt_resolved":
            first -= 1
        return Parts(self.frames[:first])

    async def changes(self, message_id: str = "") -> AsyncGenerator[Part | None, None]:
        """Each part as it changes, until the running turn ends, or the turn of `message_id` if it is queued.

        `None` means that nothing has happened for a while, and that the stream must send a comment.
        """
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
            # A message with a `handling` was queued or went to staff, so it may lie in the middle of a turn.
            # We do not stop there, because a turn can only be read from its start.
            if count >= MAX_MESSAGES or (count >= messages and not ids and "handling" not in frame):
                break
    return frames[::-1]
