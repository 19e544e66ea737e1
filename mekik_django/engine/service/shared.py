"""What the customer's commands and the server's have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mekik_django.engine import tracing
from mekik_django.engine.app import App
from mekik_django.engine.rules import pauses
from mekik_django.engine.rules.draft import Change, Draft
from mekik_django.engine.rules.questions import Pause, Vote
from mekik_django.engine.rules.records import ConversationRecord
from mekik_django.engine.worker.callers import Cap
from mekik_django.protocol.errors import Forbidden, IncompleteResume, NotInterrupted
from mekik_django.protocol.frames import Frame, message_frame, text_frame
from mekik_django.protocol.ids import mint, now_ms
from mekik_django.protocol.wire import clean_id, to_wire


@dataclass(frozen=True)
class Snapshot:
    """A conversation and its open pauses, as they were read."""

    conversation: ConversationRecord
    pauses: Sequence[Pause] = ()
    created: bool = False


@dataclass(frozen=True)
class Commands:
    app: App
    #: Where the commands come from. It is stored with each turn and each answer.
    door: str
    #: The limit on how many turns the caller may have under way at once.
    cap: Cap | None = None

    def _check_answers(
        self,
        found: Snapshot,
        answers: Mapping[str, Any],
        *,
        as_customer: bool,
        has_ui: bool = True,
        user: Any = None,
    ) -> dict[str, Vote]:
        """Check who answers and with what, and return the votes to commit. This blocks if a pause has rules.

        It runs before the row is locked. That is safe because a pause's id never repeats: the pause that is
        checked here is the one that the commit answers, or else it has closed and the commit is refused.
        """
        env, owner = self.app.env, found.conversation.owner
        pauses.require_paused(found.conversation)
        named = [pause for pause in found.pauses if pause.id in answers]
        # A customer's tab may still show a pause that has closed, so their other answers count anyway.
        if not as_customer and (unknown := answers.keys() - {pause.id for pause in named}):
            raise NotInterrupted(f"no such open interrupt: {', '.join(sorted(map(str, unknown)))}")
        if not has_ui and not named:
            raise IncompleteResume(pause.id for pause in pauses.undecided(found.pauses))
        if not has_ui and any("tool" in pause.shown for pause in named):
            raise Forbidden("only the conversation's own UI can answer a client tool call")
        user_pk = owner.user_pk if as_customer else None if user is None else str(user.pk)
        votes = {}
        for pause in named:
            if pause.is_wait:
                raise Forbidden("this interrupt waits for an event or a time, and takes no answer")
            if pause.rules.permission:
                if as_customer:
                    raise Forbidden("only staff can answer this interrupt")
                env.require_may_answer(user, pause.rules, owner)
            vote = env.read_answer(pause, answers[pause.id])
            votes[pause.id] = replace(vote, door=self.door, user_pk=user_pk, final=not as_customer)
        return votes

    def _get(self, conversation_id: str) -> ConversationRecord | None:
        found = self.app.storage.conversations.get(conversation_id) if clean_id(conversation_id) else None
        return found if found and found.app == self.app.name else None

    def _with_pauses(self, found: ConversationRecord) -> Snapshot:
        paused = found.state == "paused"
        return Snapshot(found, self.app.storage.conversations.pauses(found.id) if paused else ())


def traced(change: Change) -> Change:
    """Wrap a change so that a turn which it begins joins the trace of the current request.

    The trace is looked up now, because the change may run on another thread.
    """
    if (cause := tracing.here()) is None:
        return change

    def with_cause(draft: Draft) -> None:
        draft.cause = cause
        change(draft)

    return with_cause


def user_message(text: str, id: str | None = None) -> Frame:
    return text_frame(id or mint("msg"), "user", text, now_ms())


def require_complete(draft: Draft) -> None:
    """Tell the customer if their answer, which is committed and kept, left other pauses open."""
    if draft.unanswered:
        raise IncompleteResume(pause.id for pause in draft.unanswered)


def announce_start(draft: Draft) -> None:
    owner = draft.conversation.owner
    draft.notify("conversation_started", user_id=owner.id, user_pk=owner.user_pk)


def bot_messages(messages: Any) -> list[Frame]:
    """The frames for a string, a message description, or a list of these."""
    messages = to_wire(messages)
    listed = messages if isinstance(messages, list) else [messages]
    return [frame for each in listed if each and (frame := message_frame(each, mint=mint, now=now_ms))]
