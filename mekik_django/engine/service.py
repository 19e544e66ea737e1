"""What the server's side can do to a conversation, from any process.

It needs no graph: it stores the request, and a node that serves the app runs the turn. Its calls block, and
are part of the caller's transaction if there is one.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from mekik_django.engine.app import message_frames
from mekik_django.engine.ports import Environment, Storage
from mekik_django.engine.rules import pauses, turns
from mekik_django.engine.rules.draft import Change, Draft
from mekik_django.engine.rules.records import ConversationRecord
from mekik_django.ilmek import Unstorable
from mekik_django.protocol.errors import BadRequest, NotFound, NotInterrupted
from mekik_django.protocol.frames import text_frame
from mekik_django.protocol.ids import mint, now_ms
from mekik_django.protocol.wire import clean_id, to_wire


@dataclass(frozen=True)
class Desk:
    storage: Storage
    env: Environment
    app: str
    door: str = "server"

    def answer(self, conversation_id: str, answers: Mapping[str, Any], user: Any = None) -> bool:
        """Returns whether the run resumes. If not, the answers are kept until the others are in."""
        if not isinstance(answers, Mapping) or not answers:
            raise BadRequest("answers must map at least one interrupt id to its answer")
        answers = _on_wire(answers)
        conversation = self._find(conversation_id)
        pauses.require_paused(conversation)
        open_pauses = self.storage.conversations.pauses(conversation.id)
        if unknown := answers.keys() - {pause.id for pause in open_pauses}:
            raise NotInterrupted(f"no such open interrupt: {', '.join(sorted(map(str, unknown)))}")
        decisions = pauses.vet(
            self.env, conversation, open_pauses, answers, door=self.door, user=user, from_owner=False
        )
        change = partial(pauses.answer, decisions=decisions, meta=None, door=self.door)
        return self._commit(conversation, change).new_turn is not None

    def post(self, conversation_id: str, message: Any) -> None:
        message = _on_wire(message)
        frames = message_frames(message)
        if not frames or (isinstance(message, list) and len(frames) < len(message)):
            raise BadRequest("a message is a string that is not empty, or {type, data} of an unreserved type")
        self._commit(self._find(conversation_id), partial(turns.post, frames=frames))

    def send(self, conversation_id: str, text: str) -> None:
        text = _on_wire(text)
        if not isinstance(text, str):
            raise BadRequest(f"text must be a string, not {type(text).__name__}")
        frame = text_frame(mint("msg"), "user", text, now_ms())

        def change(draft: Draft) -> None:
            # The turn runs as the owner, with the claims that they last showed.
            meta = draft.latest_turn().request.meta if draft.conversation.turn else {}
            turns.say(draft, frame, {"auth": meta["auth"]} if "auth" in meta else {}, door=self.door)

        self._commit(self._find(conversation_id), change)

    def abort(self, conversation_id: str, turn: int | None = None) -> None:
        """With `turn`, it is refused unless that very turn is running."""

        def change(draft: Draft) -> None:
            if turn is not None and (draft.conversation.turn, draft.conversation.state) != (turn, "running"):
                raise BadRequest("that turn has ended")
            turns.abort(draft)

        self._commit(self._find(conversation_id), change)

    def retry(self, conversation_id: str, turn: int) -> None:
        def change(draft: Draft) -> None:
            if draft.conversation.turn != turn:
                raise BadRequest("another turn has started since")
            turns.retry(draft, door=self.door)

        self._commit(self._find(conversation_id), change)

    def _find(self, conversation_id: str) -> ConversationRecord:
        conversation = self.storage.conversations.get(conversation_id) if clean_id(conversation_id) else None
        if conversation is None or conversation.app != self.app:
            raise NotFound(f"the app {self.app!r} has no conversation {conversation_id!r}")
        return conversation

    def _commit(self, conversation: ConversationRecord, change: Change) -> Draft:
        draft = self.storage.commit_now(conversation.id, change)
        self.storage.on_commit(partial(self.env.announce, draft.notices))
        return draft


def _on_wire(value: Any) -> Any:
    """The value as a client would have sent it, so that a node sees the same through every door."""
    try:
        return to_wire(value)
    except (Unstorable, ValueError) as error:
        raise BadRequest(str(error)) from error
