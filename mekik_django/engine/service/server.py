"""The server's commands. They block, join the caller's transaction, and leave their turn to a poller."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Literal

from mekik_django.engine.rules import inputs, outbox, pauses, takeover, turns
from mekik_django.engine.rules.draft import Change, Draft
from mekik_django.engine.rules.records import ConversationRecord, Owner
from mekik_django.engine.service.shared import Commands, announce_start, bot_messages, traced, user_message
from mekik_django.ilmek import Unstorable
from mekik_django.protocol.errors import BadRequest, NotFound
from mekik_django.protocol.frames import posted_frame
from mekik_django.protocol.ids import mint
from mekik_django.protocol.wire import to_wire


class ServerCommands(Commands):
    def answer(
        self, conversation_id: str, answers: Mapping[str, Any], user: Any = None, *, reason: str = ""
    ) -> bool:
        """Answer pauses, and return whether the run resumes. If not, the answers wait for the others.

        `reason` is recorded with each answer that does not hold a reason of its own.
        """
        if not isinstance(answers, Mapping) or not answers:
            raise BadRequest("answers must map at least one interrupt id to its answer")
        answers = _as_sent(answers)
        found = self._with_pauses(self._existing(conversation_id))
        if user is not None:
            self.app.env.require_tenant(user, found.conversation.owner)
        checked = self._check_answers(found, answers, as_customer=False, user=user)
        votes = {id: replace(vote, reason=vote.reason or reason) for id, vote in checked.items()}
        change = partial(pauses.answer, votes=votes, meta=None, door=self.door)
        return self._commit_now(found.conversation, change).new_turn is not None

    def open(self, owner: Owner) -> str:
        """A new conversation. It is greeted only if it is still empty when a socket opens it."""
        self.app.env.require_active(owner)
        record = ConversationRecord(mint("conv"), self.app.name, owner, read_seq=0)
        self._commit_now(record, announce_start, create=record)
        return record.id

    def post(
        self,
        conversation_id: str,
        message: Any,
        *,
        author: str = "",
        remember: bool = False,
        after: inputs.When | None = None,
        key: str | None = None,
        user: Any = None,
        once: str | None = None,
    ) -> None:
        """Add a message from outside the graph, now or `after` some time.

        `user` is the author, if that is a Django user. `once` is the id of the admin's form, so that a double
        click posts one message.
        """
        message, conversation = _as_sent(message), self._existing(conversation_id)
        frames = [posted_frame(frame, author) for frame in bot_messages(message)]
        if not frames or (isinstance(message, list) and len(frames) < len(message)):
            raise BadRequest("a message is a string that is not empty, or {type, data} of an unreserved type")
        if user is not None:
            self.app.env.require_tenant(user, conversation.owner)
        remember = bool(remember or author)
        details = {"frames": frames, "remember": remember}
        post = partial(inputs.post, frames=frames, remember=remember, once=once)
        self._commit_now(conversation, _now_or_later(post, "post", details, after, key))

    def send(
        self, conversation_id: str, text: str, *, after: inputs.When | None = None, key: str | None = None
    ) -> None:
        text = _as_sent(text)
        if not isinstance(text, str):
            raise BadRequest(f"text must be a string, not {type(text).__name__}")
        frame, conversation = user_message(text), self._existing(conversation_id)
        self.app.env.require_active(conversation.owner)
        receive = partial(inputs.receive, door=self.door, client_key=None, queues=self.app.queues)
        over_budget = self.app.over_budget_now(conversation) if after is None else None

        def send(draft: Draft) -> None:
            receive(draft, frame, inputs.owners_meta(draft), over_budget=over_budget)

        self._commit_now(conversation, _now_or_later(send, "send", {"text": text}, after, key))

    def cancel(self, conversation_id: str, key: str) -> bool:
        change = partial(inputs.cancel_timer, name=_name(key, "key"))
        return bool(self._commit_now(self._existing(conversation_id), change).mail)

    def deliver(self, conversation_id: str, name: str, data: Any, event_id: str | None) -> bool:
        event_id = mint("event") if event_id is None else _name(event_id, "id")
        change = partial(
            inputs.deliver, name=_name(name, "an event's name"), data=_as_sent(data), event_id=event_id
        )
        return bool(self._commit_now(self._existing(conversation_id), change).mail)

    def withdraw(self, conversation_id: str, user: Any = None, only: str | None = None) -> None:
        conversation, user_pk = self._existing(conversation_id), None if user is None else str(user.pk)
        as_customer = user_pk is not None and user_pk == conversation.owner.user_pk
        if user is not None and not as_customer:
            self.app.env.require_staff(user, conversation.owner)
        change = partial(pauses.withdraw, door=self.door, user_pk=user_pk, as_customer=as_customer, only=only)
        self._commit_now(conversation, change)

    def take_over(self, conversation_id: str, user: Any) -> bool:
        """Put `user` in the agent's place, and return whether that changed anything."""
        conversation = self._existing(conversation_id)
        self.app.env.require_staff(user, conversation.owner)
        return self._commit_now(conversation, partial(takeover.take_over, user_pk=str(user.pk))).active

    def hand_back(self, conversation_id: str, user: Any = None, *, holder: str | None = None) -> bool:
        """Give the conversation back to the agent, and return whether that changed anything.

        It is refused if it is held by anyone but `holder`, a primary key that defaults to that of `user`.
        """
        conversation = self._existing(conversation_id)
        if user is not None:
            self.app.env.require_staff(user, conversation.owner)
            holder = str(user.pk) if holder is None else holder
        return self._commit_now(conversation, partial(takeover.hand_back, user_pk=holder)).active

    def retry_delivery(self, conversation_id: str, key: str) -> None:
        self._commit_now(self._existing(conversation_id), partial(outbox.retry, key=key))

    def discard_delivery(self, conversation_id: str, key: str) -> None:
        self._commit_now(self._existing(conversation_id), partial(outbox.discard, key=key))

    def abort(self, conversation_id: str, turn: int | None = None) -> None:
        """Abort the running turn. If `turn` is given, this is refused unless that very turn is running."""
        self._commit_now(self._existing(conversation_id), partial(turns.abort, only=turn))

    def retry(self, conversation_id: str, turn: int) -> None:
        self._commit_now(self._existing(conversation_id), partial(turns.retry, door=self.door, only=turn))

    def _existing(self, conversation_id: str) -> ConversationRecord:
        if found := self._get(conversation_id):
            return found
        raise NotFound(f"the app {self.app.name!r} has no conversation {conversation_id!r}")

    def _commit_now(
        self, conversation: ConversationRecord, change: Change, create: ConversationRecord | None = None
    ) -> Draft:
        draft = self.app.storage.commit_now(conversation.id, traced(change), create=create)
        self.app.storage.on_commit(partial(self.app.env.announce, draft.notices, self.app.storage))
        return draft


def _now_or_later(
    change: Change, kind: Literal["post", "send"], data: Mapping[str, Any], after: Any, key: Any
) -> Change:
    """The change itself, or a timer with `data` in its place. Either replaces a timer that has this key."""
    name = None if key is None else _name(key, "key")
    if isinstance(after, timedelta | datetime):
        return partial(inputs.set_timer, kind=kind, data=data, after=after, name=name)
    if after is not None:
        raise BadRequest(f"after must be a timedelta or a datetime, not {after!r}")

    def at_once(draft: Draft) -> None:
        if name is not None:
            inputs.cancel_timer(draft, name)
        change(draft)

    return at_once


def _name(given: Any, what: str) -> str:
    """Check a key, an id or a name.

    A number or a UUID is taken as its text, since ids often come as those.
    """
    name = _as_sent(given)
    if type(name) not in (str, int) or name == "":
        raise BadRequest(f"{what} must be a string that is not empty, not {given!r}")
    return str(name)


def _as_sent(value: Any) -> Any:
    """The value as a client would have sent it, so that a node sees the same through every door."""
    try:
        return to_wire(value)
    except (Unstorable, ValueError) as error:
        raise BadRequest(str(error)) from error
