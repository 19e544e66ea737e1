"""What a caller can do with its tasks. Each change is decided under the conversation's lock."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from mekik_django.a2a import errors, state
from mekik_django.a2a.dialects import Dialect
from mekik_django.a2a.incoming import answers_in, text_of
from mekik_django.a2a.push_configs import with_config
from mekik_django.a2a.state import TaskState
from mekik_django.doors.door import Caller, Json
from mekik_django.doors.results import TurnResult
from mekik_django.doors.rpc import INVALID_PARAMS, RpcError, invalid, quote
from mekik_django.engine.rules.a2a_tasks import STATES
from mekik_django.engine.rules.draft import Change, Draft
from mekik_django.engine.rules.records import TaskRecord, digest
from mekik_django.engine.service import Service, user_message
from mekik_django.protocol.errors import (
    Busy,
    Forbidden,
    IncompleteResume,
    Interrupted,
    InvalidAnswer,
    NotInterrupted,
    OverBudget,
)
from mekik_django.protocol.ids import mint
from mekik_django.protocol.wire import clean_id

#: How long a blocking call stays open while its task is at a `wait_for` or a sleep. Those may last for days,
#: so the call then returns the task as working. An event that was delivered early ends its wait within this
#: time.
WAIT_SECONDS = 2


class Tasks:
    """One caller's tasks in one app. Another caller's task is reported as not found."""

    def __init__(self, service: Service, caller: Caller, dialect: Dialect) -> None:
        self.service = caller.capped(service)
        self.storage = service.app.storage
        self.caller = caller
        self.owner_key = digest(service.app.name, caller.owner.key)
        self._dialect = dialect

    async def find(self, task_id: str) -> TaskState | None:
        if not clean_id(task_id):
            return None
        found = await self.storage.read(partial(state.load, self.storage, task_id, self.owner_key))
        return found if found and self.caller.owner.owns(found.conversation) else None

    async def get(self, task_id: str) -> TaskState:
        if found := await self.find(task_id):
            return found
        raise errors.not_found(task_id)

    async def send(self, message: Json, push: Json | None) -> TaskState:
        """Start a task or answer one, and return it as that commit left it. `push` is a push config."""
        return await (self._answer if "taskId" in message else self._start)(message, push)

    async def wait(self, current: TaskState) -> TaskState:
        """Wait until the task pauses or ends, or has been at a `wait_for` or a sleep for `WAIT_SECONDS`."""
        while current.working:
            try:
                async with asyncio.timeout(WAIT_SECONDS if current.conversation.state == "paused" else None):
                    await self.service.next_change(current.conversation)
            except TimeoutError:
                return await self.get(current.task.id)
            current = await self.get(current.task.id)
        return current

    async def change(self, current: TaskState, edit: Callable[[Draft, TaskRecord], TaskRecord]) -> None:
        def change(draft: Draft) -> None:
            draft.tasks.append(edit(draft, _stored(draft, current.task.id)))

        await self.service.change_task(current.conversation.id, change)

    async def cancel(self, task_id: str) -> TaskState:
        current, asked = await self.get(task_id), False
        # A running turn may pause or end before it notices the request to stop. If it pauses, we cancel
        # again.
        while not current.ended:
            await self.service.cancel_task(current.conversation.id, task_id)
            current, asked = await self.wait(await self.get(task_id)), True
        if not asked or current.task.status != "aborted":
            reason = f"task {quote(task_id)} is {current.name} and cannot be canceled"
            raise RpcError(errors.TASK_NOT_CANCELABLE, reason)
        return current

    async def _start(self, message: Json, push: Json | None) -> TaskState:
        service, caller = self.service, self.caller
        text = text_of(message)
        if not text:
            raise RpcError(errors.CONTENT_TYPE_NOT_SUPPORTED, "message needs at least one text part")
        found = await service.find(caller.owner, message.get("contextId"))
        if found is None and "contextId" in message and self._dialect.strict:
            raise invalid(f"context {quote(message['contextId'])} not found; leave it out to start a new one")
        caller.admit_turn()
        conversation_id = (found or await caller.start_conversation(service)).conversation.id
        task_id, app = mint("task"), service.app.name
        message = {**message, "taskId": task_id, "contextId": conversation_id}

        def with_task(draft: Draft, say: Change) -> None:
            turn = draft.conversation.turn + 1
            data: Json = {"messages": [{"turn": turn, "message": message}]}
            try:
                say(draft)
            except (Busy, Interrupted, OverBudget) as refusal:
                status, data["refusal"] = "refused", TurnResult.refused(refusal).reply
            else:
                status, data["first_turn"] = "running", turn
            task = TaskRecord(task_id, conversation_id, app, self.owner_key, status, draft.now, data)
            draft.tasks.append(with_config(draft, task, push))

        frame = user_message(text)
        draft = await service.say(conversation_id, frame, caller.meta, task_id=task_id, wrapper=with_task)
        return await self._as_left_by(draft)

    async def _answer(self, message: Json, push: Json | None) -> TaskState:
        current = await self.get(message["taskId"])
        task_id, conversation_id = current.task.id, current.conversation.id
        if self._dialect.strict and message.get("contextId", conversation_id) != conversation_id:
            raise invalid(f"task {quote(task_id)} is not in the context {quote(message['contextId'])}")
        self._require_paused(current.task)
        given = answers_in(message, current.pending)
        message = {**message, "contextId": conversation_id}

        def with_message(draft: Draft, answer: Change) -> None:
            task = with_config(draft, _stored(draft, task_id), push)
            self._require_paused(task)
            sent = [*task.data["messages"], {"turn": draft.conversation.turn + 1, "message": message}]
            answer(draft)
            status = "running" if draft.new_turn else task.status
            draft.tasks.append(
                replace(task, status=status, updated=draft.now, data={**task.data, "messages": sent})
            )

        self.caller.admit_turn()
        try:
            found = await self.service.find(self.caller.owner, conversation_id)
            if found is None:
                raise errors.not_found(task_id)
            draft = await self.service.resume(found, given, self.caller.meta, wrapper=with_message)
            return await self._as_left_by(draft)
        except (Busy, NotInterrupted, IncompleteResume, Forbidden, InvalidAnswer) as refusal:
            # If another answer won the race, say what became of the task.
            self._require_paused((await self.get(task_id)).task)
            fields = refusal.frame()["data"] if isinstance(refusal, InvalidAnswer) else None
            raise RpcError(INVALID_PARAMS, TurnResult.refused(refusal).reply, data=fields) from None

    def _require_paused(self, task: TaskRecord) -> None:
        if task.status != "interrupted":
            code = errors.UNSUPPORTED_OPERATION if self._dialect.strict else INVALID_PARAMS
            raise RpcError(code, f"task {quote(task.id)} is {STATES[task.status]} and takes no more input")

    async def _as_left_by(self, draft: Draft) -> TaskState:
        if draft.new_turn is None:
            return await self.get(draft.tasks[0].id)
        return await self.storage.read(partial(state.as_of, self.storage, draft.tasks[0], draft.conversation))


def _stored(draft: Draft, task_id: str) -> TaskRecord:
    if task := draft.storage.tasks.get(task_id):
        return task
    raise errors.not_found(task_id)
