"""The customer's commands. The commit that begins a turn takes its lease, so the turn runs here."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from mekik_django.engine.app import ConversationInfo
from mekik_django.engine.rules import (
    a2a_tasks,
    clock,
    component_events,
    inputs,
    listing,
    outbox,
    pauses,
    turns,
)
from mekik_django.engine.rules.draft import Change, Draft
from mekik_django.engine.rules.questions import Pause, PauseRules
from mekik_django.engine.rules.records import ConversationRecord, Notice, Owner, digest, has_seq
from mekik_django.engine.service.shared import Commands, Snapshot, announce_start, bot_messages, traced
from mekik_django.engine.worker.serving import worker_for
from mekik_django.protocol.attachments import described
from mekik_django.protocol.errors import InvalidFiles, NotFound, OverBudget, RateLimited
from mekik_django.protocol.frames import Frame
from mekik_django.protocol.ids import mint
from mekik_django.protocol.parsing import GenuiEvent
from mekik_django.protocol.wire import clean_id

#: Lets a door keep a record of its own in a command's commit. It gets the draft, and the change to call.
Wrapper = Callable[[Draft, Change], None]


class CustomerCommands(Commands):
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
        # The conversation is read again, because a caller from another tenant may have given it theirs first.
        return await self.find(owner, conversation_id)

    async def listed(self, owner: Owner, known_ids: Collection[str]) -> list[Frame]:
        """The entries of the owner's list, the latest first.

        Anyone can assert a user id, so an anonymous owner is told only of conversations that they can name.
        """
        among = known_ids if owner.kind == "asserted" else None

        def read() -> list[Frame]:
            found = self.app.storage.conversations.listed(self.app.name, owner, among, listing.MAX_LISTED)
            return [listing.entry(each, updated, self._with_pauses(each).pauses) for each, updated in found]

        return sorted(await self.app.storage.read(read), key=lambda entry: -entry["updatedAt"])

    async def describe_files(self, conversation_id: str, given: Sequence[Any]) -> list[Frame]:
        """A message's `data.files`, from the ids that its client gave. Raises `InvalidFiles`."""
        if (uploads := self.app.options.uploads) is None:
            raise InvalidFiles("this app takes no files")
        if len(given) > uploads.max_files:
            raise InvalidFiles(f"a message may have at most {uploads.max_files} files")
        if not all(map(clean_id, given)):
            raise InvalidFiles("data.files takes the ids of uploads")
        ids = list(dict.fromkeys(given))
        found = await self.app.storage.read(partial(self.app.storage.attachments.find, conversation_id, ids))
        if missing := [id for id in ids if id not in found]:
            raise InvalidFiles.missing(missing)
        return [described(found[id]) for id in ids]

    async def has_accepted(self, conversation_id: str, client_id: str) -> bool:
        """Whether `receive` has already taken a message to which the client gave this id."""
        storage = self.app.storage
        return await storage.read(partial(storage.conversations.accepted, conversation_id, digest(client_id)))

    def follow(
        self, conversation: ConversationRecord
    ) -> AbstractContextManager[Callable[[], Awaitable[str]]]:
        """Gives a function that awaits each frame after the record's cursor, whichever process writes it."""
        return worker_for(self.app).hub.reading(conversation)

    async def next_change(self, conversation: ConversationRecord) -> None:
        """Wait until a turn starts or ends. If the record shows one running, that is its end."""
        with self.follow(conversation) as next_line:
            # A `run` frame reports each start and end, and it is the only stored frame that has no `seq`.
            while has_seq(await next_line()):
                pass

    async def pause_for(self, found: Snapshot, event: GenuiEvent) -> Pause | None:
        """The open pause that a component's event answers, if any."""
        storage = self.app.storage
        find = partial(component_events.pause_for, storage.history, found.conversation, found.pauses, event)
        return await storage.read(find) if found.pauses else None

    # Acting

    async def create(self, owner: Owner, id: str | None = None) -> Snapshot:
        """A new conversation. Its greeting is in the same commit, so no other process can greet it too."""
        record = ConversationRecord(id or mint("conv"), self.app.name, owner)
        greeting = await self._greeting(record)

        def change(draft: Draft) -> None:
            turns.post(draft, greeting)
            listing.mark_read(draft, draft.conversation.last_seq)
            announce_start(draft)

        return Snapshot((await self._commit(record.id, change, create=record)).conversation, created=True)

    async def create_once(self, owner: Owner, id: str) -> Snapshot:
        """Create the conversation, or return it if another request has just done so.

        This is for an id that the door derived from the owner, since two requests can derive the same one.
        """
        try:
            return await self.create(owner, id)
        except Exception:  # Each storage has its own error for an id that is taken.
            if found := await self.find(owner, id):
                return found
            raise

    async def greet(self, conversation: ConversationRecord) -> None:
        """Greet a conversation that is still empty.

        It may be one that the server started, or one from before the app had a greeting.
        """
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
        """Start a turn on a frame from `user_message`, or raise `Busy`, `Interrupted` or `OverBudget`."""
        say = partial(turns.say, frame=frame, meta=meta, door=self.door, task_id=task_id)
        return await self._commit_and_run(
            conversation_id, await self._in_budget(conversation_id, say), wrapper
        )

    async def receive(
        self, conversation_id: str, frame: Frame, meta: Mapping[str, Any], client_id: str | None
    ) -> Draft:
        """Like `say`, but the message may also be queued, answer an `ask`, or go to staff.

        Such a message starts no turn of its own, so this suits a caller who follows the whole conversation.
        """
        client_key = digest(client_id) if client_id else None
        change = partial(
            inputs.receive,
            frame=frame,
            meta=meta,
            door=self.door,
            client_key=client_key,
            queues=self.app.queues,
            over_budget=await self._over_budget(conversation_id),
        )
        return await self._commit_and_run(conversation_id, change, client_key=client_key)

    async def start(
        self, conversation_id: str, input: Any, meta: Mapping[str, Any], *, wrapper: Wrapper | None = None
    ) -> Draft:
        """Start a turn on a graph input, with no message."""
        change = partial(turns.start, input=input, meta=meta, door=self.door)
        within_budget = await self._in_budget(conversation_id, change)
        return await self._commit_and_run(conversation_id, within_budget, wrapper)

    async def record_event(self, conversation_id: str, event: GenuiEvent) -> None:
        """Store that the app accepted a component's event, where that started no turn."""
        if event.keep is not None:
            await self._commit(conversation_id, partial(component_events.record, event=event))

    async def resume(
        self,
        found: Snapshot,
        answers: Mapping[str, Any],
        meta: Mapping[str, Any],
        *,
        has_ui: bool = False,
        wrapper: Wrapper | None = None,
    ) -> Draft:
        """Answer pauses as the customer. The draft's `unanswered` has those that are still open.

        `has_ui` says that the answers come from the conversation's own UI, which alone can answer a call of a
        client's tool.
        """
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

    async def mark_read(self, conversation_id: str, seq: int) -> None:
        await self._commit(conversation_id, partial(listing.mark_read, seq=seq))

    async def report_survey(self, conversation_id: str, survey: Notice) -> None:
        """Pass a survey to the event handlers.

        The survey itself is not stored, so this needs its own commit.
        """
        if handlers := self.app.env.settings.event_handlers:
            await self._commit(conversation_id, partial(outbox.report, handlers=handlers, notice=survey))

    async def pass_time(self, conversation_id: str, time: timedelta) -> None:
        """For the test client: let time pass for the conversation's timers, and act on what comes due."""
        await self._commit(conversation_id, partial(clock.pass_time, time=time))
        await self._commit_and_run(conversation_id, inputs.catch_up)

    async def change_task(self, conversation_id: str, change: Change) -> None:
        """Commit a change to the `data` of a task, which the A2A door manages."""
        await self._commit(conversation_id, change)

    async def cancel_task(self, conversation_id: str, task_id: str) -> None:
        await self._commit(conversation_id, partial(a2a_tasks.cancel, task_id=task_id))

    def _look(self, conversation_id: str) -> Snapshot | None:
        found = self._get(conversation_id)
        return self._with_pauses(found) if found else None

    async def _greeting(self, conversation: ConversationRecord) -> list[Frame]:
        if callable(greeting := self.app.options.greeting):
            greeting = await self.app.env.call(greeting, ConversationInfo.of(conversation))
        return bot_messages(greeting)

    async def _over_budget(self, conversation_id: str) -> str | None:
        if self.app.options.budget is None:
            return None
        found = await self.app.storage.read(partial(self._get, conversation_id))
        # If the app's budget function raises, the message is let through, since it may be an answer that
        # needs no model. A new turn calls the function again as it begins, and reports the error then.
        with suppress(Exception):
            return await self.app.over_budget(found) if found else None
        return None

    async def _in_budget(self, conversation_id: str, begin: Change) -> Change:
        """Return `begin`, or if the budget is spent, a change that raises `OverBudget`.

        The refusal is raised inside the commit, so that a door's wrapper can record it.
        """
        sentence = await self._over_budget(conversation_id)

        def refuse(draft: Draft) -> None:
            raise OverBudget(sentence or "")

        return begin if sentence is None else refuse

    def _commit(self, id: str, change: Change, create: ConversationRecord | None = None) -> Awaitable[Draft]:
        # `worker_for` starts the hub, which must listen before the commit, or nobody would hear of it.
        return worker_for(self.app).storage.commit(id, change, create=create)

    async def _commit_and_run(
        self, id: str, change: Change, wrapper: Wrapper | None = None, client_key: str | None = None
    ) -> Draft:
        worker = worker_for(self.app)
        async with worker.callers.admitting(self.cap, id) if self.cap else nullcontext(True) as has_room:

            def within_limits(draft: Draft) -> None:
                change(draft)
                if draft.new_turn and not has_room:
                    raise RateLimited(
                        "too many of your turns are running already; try again when one has ended"
                    )

            wrapped = within_limits if wrapper is None else lambda draft: wrapper(draft, within_limits)
            return await worker.commit_and_run(self.app, id, traced(wrapped), client_key=client_key)


def _give_tenant(draft: Draft, tenant: str) -> None:
    if not draft.conversation.owner.tenant:
        draft.conversation.owner = replace(draft.conversation.owner, tenant=tenant)
        draft.active = True
