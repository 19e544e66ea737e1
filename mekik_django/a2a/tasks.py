"""What a caller can do with its tasks. Each change is decided under the conversation's lock."""

from dataclasses import replace
from functools import partial

from mekik_django.a2a import errors, state
from mekik_django.a2a.dialects import Dialect
from mekik_django.a2a.incoming import answers_in, text_of
from mekik_django.a2a.state import TaskState
from mekik_django.doors import answers
from mekik_django.doors.door import Caller
from mekik_django.doors.following import next_change
from mekik_django.doors.results import TurnResult
from mekik_django.doors.rpc import INVALID_PARAMS, Json, RpcError, invalid, quote
from mekik_django.engine.app import App
from mekik_django.engine.rules import pauses, turns
from mekik_django.engine.rules.a2a_tasks import STATES
from mekik_django.engine.rules.draft import Change, Draft
from mekik_django.engine.rules.records import TaskRecord, digest
from mekik_django.protocol.errors import (
    Busy,
    Forbidden,
    IncompleteResume,
    Interrupted,
    InvalidAnswer,
    NotInterrupted,
)
from mekik_django.protocol.frames import run_frame, text_frame
from mekik_django.protocol.ids import mint
from mekik_django.protocol.wire import clean_id

DOOR = "a2a"


class Tasks:
    """One caller's tasks in one app. Nobody else's can be told from ones that do not exist."""

    def __init__(self, engine: App, caller: Caller, dialect: Dialect) -> None:
        self.engine = engine
        self.caller = caller
        self.owner_key = digest(engine.name, caller.owner.key)
        self._dialect = dialect

    async def find(self, task_id: str) -> TaskState | None:
        storage = self.engine.storage
        if not clean_id(task_id):
            return None
        return await storage.read(partial(state.load, storage, task_id, self.owner_key))

    async def get(self, task_id: str) -> TaskState:
        if found := await self.find(task_id):
            return found
        raise errors.not_found(task_id)

    async def send(self, message: Json) -> TaskState:
        """Start a task or answer one, and return it as that commit left it."""
        return await (self._answer(message) if "taskId" in message else self._start(message))

    async def wait(self, current: TaskState) -> TaskState:
        while current.working:
            await next_change(self.engine, current.conversation)
            current = await self.get(current.task.id)
        return current

    async def cancel(self, task_id: str) -> TaskState:
        def change(draft: Draft) -> None:
            task = _stored(draft, task_id)
            if task.status == "running":
                turns.abort(draft)
            elif task.status == "interrupted":
                # The pause stays open for the conversation's other doors, but no longer moves this task.
                draft.conversation.task_id = ""
                draft.active = True
                draft.task_statuses[task_id] = "aborted"
                # Still true, and it wakes whoever follows the task, on any node.
                draft.append_transient(run_frame("interrupted"))

        current, asked = await self.get(task_id), False
        # A turn may reach a pause, or its end, before it sees the request.
        while not current.ended:
            await self.engine.host().commit(current.conversation.id, change)
            current, asked = await self.wait(await self.get(task_id)), True
        if not asked or current.task.status != "aborted":
            reason = f"task {quote(task_id)} is {current.name} and cannot be canceled"
            raise RpcError(errors.TASK_NOT_CANCELABLE, reason)
        return current

    async def _start(self, message: Json) -> TaskState:
        engine, caller = self.engine, self.caller
        text = text_of(message)
        if not text:
            raise RpcError(errors.CONTENT_TYPE_NOT_SUPPORTED, "message needs at least one text part")
        found = await engine.find(caller.owner, message.get("contextId"))
        if found is None and "contextId" in message and self._dialect.strict:
            raise invalid(f"context {quote(message['contextId'])} not found; leave it out to start a new one")
        caller.admit_turn()
        conversation_id = (found or await caller.start_conversation(engine)).conversation.id
        task_id, frame_id = mint("task"), mint("msg")
        message = {**message, "taskId": task_id, "contextId": conversation_id}

        def change(draft: Draft) -> None:
            turn = draft.conversation.turn + 1
            data: Json = {"messages": [{"turn": turn, "message": message}]}
            frame = text_frame(frame_id, "user", text, draft.now)
            try:
                turns.say(draft, frame, caller.meta, door=DOOR, task_id=task_id)
            except (Busy, Interrupted) as refusal:
                status, data["refusal"] = "refused", TurnResult.refused(refusal).reply
            else:
                status, data["first_turn"] = "running", turn
            task = TaskRecord(task_id, conversation_id, engine.name, self.owner_key, status, draft.now, data)
            draft.tasks.append(task)

        return await self._commit(conversation_id, change)

    async def _answer(self, message: Json) -> TaskState:
        current = await self.get(message["taskId"])
        task_id, conversation_id = current.task.id, current.conversation.id
        if self._dialect.strict and message.get("contextId", conversation_id) != conversation_id:
            raise invalid(f"task {quote(task_id)} is not in the context {quote(message['contextId'])}")
        self._require_paused(current.task)
        given = answers_in(message, current.pending)
        message = {**message, "contextId": conversation_id}

        def change(draft: Draft) -> None:
            task = _stored(draft, task_id)
            self._require_paused(task)
            sent = [*task.data["messages"], {"turn": draft.conversation.turn + 1, "message": message}]
            pauses.answer(draft, decisions, self.caller.meta, door=DOOR)
            status = "running" if draft.new_turn else task.status
            draft.tasks.append(
                replace(task, status=status, updated=draft.now, data={**task.data, "messages": sent})
            )

        self.caller.admit_turn()
        try:
            found = await self.engine.snapshot(conversation_id)
            decisions = await answers.vet(self.engine, found, given, door=DOOR)
            return await self._commit(conversation_id, change)
        except (Busy, NotInterrupted, IncompleteResume, Forbidden, InvalidAnswer) as refusal:
            # If another answer won the race, say what became of the task.
            self._require_paused((await self.get(task_id)).task)
            fields = refusal.frame()["data"] if isinstance(refusal, InvalidAnswer) else None
            raise RpcError(INVALID_PARAMS, TurnResult.refused(refusal).reply, data=fields) from None

    def _require_paused(self, task: TaskRecord) -> None:
        if task.status != "interrupted":
            code = errors.UNSUPPORTED_OPERATION if self._dialect.strict else INVALID_PARAMS
            raise RpcError(code, f"task {quote(task.id)} is {STATES[task.status]} and takes no more input")

    async def _commit(self, conversation_id: str, change: Change) -> TaskState:
        storage = self.engine.storage
        draft = await self.engine.host().commit_and_run(self.engine, conversation_id, change)
        if draft.new_turn is None:
            return await self.get(draft.tasks[0].id)
        return await storage.read(partial(state.as_of, storage, draft.tasks[0], draft.conversation))


def _stored(draft: Draft, task_id: str) -> TaskRecord:
    if task := draft.storage.tasks.get(task_id):
        return task
    raise errors.not_found(task_id)
