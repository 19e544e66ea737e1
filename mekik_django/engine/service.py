"""Every command that a conversation takes, for every door, the admin and `MekikApp`.

A command checks what needs users' code, such as a permission or a form, and then commits a function from
`rules/`. That function checks the conversation's state again, under its lock.

The async commands are the customer's. The commit that begins their turn takes its lease, so it runs here. The
blocking ones are the server's. They join the caller's transaction, and leave their turn to a poller.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Literal

from mekik_django.engine.app import App, ConversationInfo
from mekik_django.engine.rules import a2a_tasks, clock, inputs, outbox, pauses, takeover, turns
from mekik_django.engine.rules.draft import Change, Draft
from mekik_django.engine.rules.questions import Pause, PauseRules, Vote
from mekik_django.engine.rules.records import ConversationRecord, Notice, Owner, has_seq
from mekik_django.engine.worker.serving import worker_for
from mekik_django.ilmek import Unstorable
from mekik_django.protocol.errors import BadRequest, Forbidden, IncompleteResume, NotFound, NotInterrupted
from mekik_django.protocol.frames import Frame, message_frame, posted_frame, text_frame
from mekik_django.protocol.ids import mint, now_ms
from mekik_django.protocol.wire import clean_id, to_wire

#: Lets a door keep a record of its own in a command's commit. It gets the draft, and the change to call.
Wrapper = Callable[[Draft, Change], None]


@dataclass(frozen=True)
class Snapshot:
    """A conversation and its open pauses, as they were read."""

    conversation: ConversationRecord
    pauses: Sequence[Pause] = ()
    created: bool = False


@dataclass(frozen=True)
class Service:
    app: App
    #: Where the commands come from. It is stored with each turn and each answer.
    door: str

    # Reading

    async def snapshot(self, conversation_id: str) -> Snapshot:
        if found := await self.app.storage.read(partial(self._look, conversation_id)):
            return found
        raise NotFound("no such conversation")

    async def find(self, owner: Owner, conversation_id: str | None) -> Snapshot | None:
        """The conversation, if it exists and is this owner's. One that has no tenant gets the owner's."""
        found = await self.app.storage.read(partial(self._look, conversation_id)) if conversation_id else None
        if found is None or not owner.owns(found.conversation):
            return None
        if found.conversation.owner.tenant == owner.tenant:
            return found
        await self._commit(found.conversation.id, partial(_give_tenant, tenant=owner.tenant))
        # It is read again, because a caller from another tenant may have been first.
        return await self.find(owner, conversation_id)

    def follow(
        self, conversation: ConversationRecord
    ) -> AbstractContextManager[Callable[[], Awaitable[str]]]:
        """Gives a function that awaits each frame after the record's cursor, whichever process writes it."""
        return worker_for(self.app).hub.reading(conversation)

    async def next_change(self, conversation: ConversationRecord) -> None:
        """Wait until a turn starts or ends. If the record shows one running, that is its end."""
        with self.follow(conversation) as next_line:
            # A `run` frame reports that, and no other frame is stored without a `seq`.
            while has_seq(await next_line()):
                pass

    # The customer's commands

    async def create(self, owner: Owner) -> Snapshot:
        """A new conversation. Its greeting is in the same commit, so no other process can greet it too."""
        record = ConversationRecord(mint("conv"), self.app.name, owner)
        greeting = await self._greeting(record)

        def change(draft: Draft) -> None:
            turns.post(draft, greeting)
            _announce_start(draft)

        return Snapshot((await self._commit(record.id, change, create=record)).conversation, created=True)

    async def greet(self, conversation: ConversationRecord) -> None:
        """Greet a conversation that was left empty before the app had a greeting."""
        if conversation.last_seq == 0 and (greeting := await self._greeting(conversation)):

            def change(draft: Draft) -> None:
                if draft.conversation.last_seq == 0:
                    turns.post(draft, greeting)

            await self._commit(conversation.id, change)

    async def say(
        self,
        conversation_id: str,
        frame: Frame,
        meta: Mapping[str, Any],
        *,
        task_id: str = "",
        wrapper: Wrapper | None = None,
    ) -> Draft:
        """Start a turn at once, with a frame from `user_message`. Raises `Busy` or `Interrupted`."""
        say = partial(turns.say, frame=frame, meta=meta, door=self.door, task_id=task_id)
        return await self._commit_and_run(conversation_id, say, wrapper)

    async def receive(
        self, conversation_id: str, frame: Frame, meta: Mapping[str, Any], client_id: str | None
    ) -> Draft:
        """As `say`, for a caller that stays: the message may also wait, answer an `ask`, or go to staff."""
        receive = partial(inputs.receive, door=self.door, client_id=client_id, queues=self.app.queues)
        return await self._commit_and_run(conversation_id, partial(receive, frame=frame, meta=meta))

    async def start(self, conversation_id: str, input: Any, meta: Mapping[str, Any]) -> Draft:
        """Start a turn on a graph input, with no message."""
        change = partial(turns.start, input=input, meta=meta, door=self.door)
        return await self._commit_and_run(conversation_id, change)

    async def resume(
        self,
        found: Snapshot,
        answers: Mapping[str, Any],
        meta: Mapping[str, Any],
        *,
        has_ui: bool = False,
        wrapper: Wrapper | None = None,
    ) -> Draft:
        """Answer as the customer, who `has_ui` on a socket. The draft names any pause left `unanswered`."""
        check = partial(self._check_answers, found, answers, as_customer=True, has_ui=has_ui)
        may_block = any(pause.rules != PauseRules() for pause in found.pauses)
        votes = await self.app.env.run_sync(check) if may_block else check()
        change = partial(pauses.answer, votes=votes, meta=meta, door=self.door)
        return await self._commit_and_run(found.conversation.id, change, wrapper)

    async def aabort(self, conversation_id: str) -> None:
        """Abort the running turn. If it runs in this process, it stops without waiting for the commit."""
        if runner := worker_for(self.app).runner(conversation_id):
            runner.abort.set()
        await self._commit(conversation_id, turns.abort)

    async def awithdraw(self, conversation_id: str, owner: Owner, only: str | None) -> None:
        change = partial(pauses.withdraw, door=self.door, user_pk=owner.user_pk, as_customer=True, only=only)
        await self._commit_and_run(conversation_id, change)

    async def report_survey(self, conversation_id: str, survey: Notice) -> None:
        """A survey is not stored, so its event has no commit to share."""
        if handlers := self.app.env.settings.event_handlers:
            await self._commit(conversation_id, partial(outbox.report, handlers=handlers, notice=survey))

    async def pass_time(self, conversation_id: str, time: timedelta) -> None:
        """For the test client."""
        await self._commit(conversation_id, partial(clock.pass_time, time=time))
        await self._commit_and_run(conversation_id, inputs.catch_up)

    async def change_task(self, conversation_id: str, change: Change) -> None:
        """For the A2A door's own part of a task's record."""
        await self._commit(conversation_id, change)

    async def cancel_task(self, conversation_id: str, task_id: str) -> None:
        await self._commit(conversation_id, partial(a2a_tasks.cancel, task_id=task_id))

    # The server's commands

    def answer(
        self, conversation_id: str, answers: Mapping[str, Any], user: Any = None, *, reason: str = ""
    ) -> bool:
        """Returns whether the run resumes. If not, the answers are kept until the others are in.

        `reason` goes on the record of an answer that has no place for one.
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
        record = ConversationRecord(mint("conv"), self.app.name, owner)
        self._commit_now(record, _announce_start, create=record)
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
        """`user` is the author, if that is a Django user. `once` names a form that may be sent twice."""
        message, conversation = _as_sent(message), self._existing(conversation_id)
        frames = [posted_frame(frame, author) for frame in _bot_messages(message)]
        if not frames or (isinstance(message, list) and len(frames) < len(message)):
            raise BadRequest("a message is a string that is not empty, or {type, data} of an unreserved type")
        if user is not None:
            self.app.env.require_tenant(user, conversation.owner)
        details = {"frames": frames, "remember": bool(remember or author)}
        post = partial(inputs.post, frames=frames, remember=bool(remember or author), once=once)
        self._commit_now(conversation, _now_or_later(post, "post", details, after, key))

    def send(
        self, conversation_id: str, text: str, *, after: inputs.When | None = None, key: str | None = None
    ) -> None:
        text = _as_sent(text)
        if not isinstance(text, str):
            raise BadRequest(f"text must be a string, not {type(text).__name__}")
        frame, conversation = user_message(text), self._existing(conversation_id)
        self.app.env.require_active(conversation.owner)

        def send(draft: Draft) -> None:
            meta = inputs.owners_meta(draft)
            inputs.receive(draft, frame, meta, door=self.door, client_id=None, queues=self.app.queues)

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
        """Returns whether anything changed, as `hand_back` does."""
        conversation = self._existing(conversation_id)
        self.app.env.require_staff(user, conversation.owner)
        return self._commit_now(conversation, partial(takeover.take_over, user_pk=str(user.pk))).active

    def hand_back(self, conversation_id: str, user: Any = None, *, holder: str | None = None) -> bool:
        """`holder` is the primary key of the only one whose hold this may end: by default, the user."""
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
        """With `turn`, it is refused unless that very turn is running."""
        self._commit_now(self._existing(conversation_id), partial(turns.abort, only=turn))

    def retry(self, conversation_id: str, turn: int) -> None:
        self._commit_now(self._existing(conversation_id), partial(turns.retry, door=self.door, only=turn))

    # What the commands share

    def _check_answers(
        self,
        found: Snapshot,
        answers: Mapping[str, Any],
        *,
        as_customer: bool,
        has_ui: bool = True,
        user: Any = None,
    ) -> dict[str, Vote]:
        """The votes to commit. It blocks if a pause has rules.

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
            raise IncompleteResume(pause.id for pause in found.pauses if pause.decision is None)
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

    def _existing(self, conversation_id: str) -> ConversationRecord:
        if found := self._get(conversation_id):
            return found
        raise NotFound(f"the app {self.app.name!r} has no conversation {conversation_id!r}")

    def _look(self, conversation_id: str) -> Snapshot | None:
        found = self._get(conversation_id)
        return self._with_pauses(found) if found else None

    def _with_pauses(self, found: ConversationRecord) -> Snapshot:
        paused = found.state == "paused"
        return Snapshot(found, self.app.storage.conversations.pauses(found.id) if paused else ())

    async def _greeting(self, conversation: ConversationRecord) -> list[Frame]:
        if callable(greeting := self.app.options.greeting):
            greeting = await self.app.env.call(
                greeting, ConversationInfo(conversation.id, conversation.owner.id)
            )
        return _bot_messages(greeting)

    def _commit(self, id: str, change: Change, create: ConversationRecord | None = None) -> Awaitable[Draft]:
        # `worker_for` starts the hub, which must listen before the commit, or nobody would hear of it.
        return worker_for(self.app).storage.commit(id, change, create=create)

    async def _commit_and_run(self, id: str, change: Change, wrapper: Wrapper | None = None) -> Draft:
        wrapped = change if wrapper is None else lambda draft: wrapper(draft, change)
        return await worker_for(self.app).commit_and_run(self.app, id, wrapped)

    def _commit_now(
        self, conversation: ConversationRecord, change: Change, create: ConversationRecord | None = None
    ) -> Draft:
        draft = self.app.storage.commit_now(conversation.id, change, create=create)
        self.app.storage.on_commit(partial(self.app.env.announce, draft.notices, self.app.storage))
        return draft


def user_message(text: str, id: str | None = None) -> Frame:
    return text_frame(id or mint("msg"), "user", text, now_ms())


def _announce_start(draft: Draft) -> None:
    owner = draft.conversation.owner
    draft.notify("conversation_started", user_id=owner.id, user_pk=owner.user_pk)


def _give_tenant(draft: Draft, tenant: str) -> None:
    if not draft.conversation.owner.tenant:
        draft.conversation.owner = replace(draft.conversation.owner, tenant=tenant)
        draft.active = True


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
    """A number or a UUID counts as its text, since an id from outside is often one."""
    name = _as_sent(given)
    if type(name) not in (str, int) or name == "":
        raise BadRequest(f"{what} must be a string that is not empty, not {given!r}")
    return str(name)


def _bot_messages(messages: Any) -> list[Frame]:
    """The frames for a string, a message description, or a list of these."""
    messages = to_wire(messages)
    listed = messages if isinstance(messages, list) else [messages]
    return [frame for each in listed if each and (frame := message_frame(each, mint=mint, now=now_ms))]


def _as_sent(value: Any) -> Any:
    """The value as a client would have sent it, so that a node sees the same through every door."""
    try:
        return to_wire(value)
    except (Unstorable, ValueError) as error:
        raise BadRequest(str(error)) from error
