"""The two tools: one starts a turn, and one answers its pauses or fetches what came of them."""

import re
from collections.abc import Awaitable, Sequence
from functools import partial
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from mekik_django.doors.door import Caller, Json
from mekik_django.doors.results import (
    ABORTED,
    TurnResult,
    awaits_staff,
    by_label,
    describe_pauses,
    goes_on_by_itself,
    read_turn,
    unanswered,
    value_of,
)
from mekik_django.doors.rpc import INVALID_PARAMS, RpcError, invalid, quote
from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.service import Service, Snapshot, require_complete, user_message
from mekik_django.mcp import elicitation
from mekik_django.mcp.fetching import fetch
from mekik_django.protocol.errors import (
    IncompleteResume,
    InvalidAnswer,
    NotFound,
    NotInterrupted,
    RateLimited,
    Refusal,
)

_NO_CONVERSATION = TurnResult.refused(NotFound("no such conversation"))


class BadArguments(RpcError):
    def __init__(self, message: str) -> None:
        super().__init__(INVALID_PARAMS, message)


class Tools:
    def __init__(self, service: Service, name: str, description: str | None, include_frames: bool) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise ImproperlyConfigured(
                f"a tool's name is 1 to 64 letters, digits, _ or -, not {name!r}. Pass name= to mcp_urls."
            )
        self._service = service
        self._name = name
        self._resume_name = f"{name}__resume"
        self._description = description or f"Talk to the {name} agent."
        self._include_frames = include_frames

    def definitions(self) -> list[Json]:
        talk = (
            f"{self._description} Send one message and receive the agent's reply. If the result says it is "
            f'"interrupted", the agent is waiting for an answer: call {self._resume_name} with the '
            "conversationId and answers."
        )
        resume = (
            f"Answer the open interrupts of a paused {self._name} conversation and continue it. "
            "Every id listed in the previous result's pending[] must be answered."
        )
        talk_arguments = {
            "message": _string("The user's message for this turn."),
            "conversationId": _string(
                "Continue an existing conversation (from a previous result). Omit to start a new one."
            ),
        }
        resume_arguments = {
            "conversationId": _string("The paused conversation, from the previous result."),
            "answers": {
                "type": "object",
                "description": "Answers keyed by interrupt id. For a pause with actions, an action's value "
                "(or its label).",
                "additionalProperties": True,
            },
        }
        return [
            _definition(self._name, talk, talk_arguments, ["message"]),
            _definition(self._resume_name, resume, resume_arguments, ["conversationId", "answers"]),
        ]

    async def call(self, params: Json, caller: Caller, *, elicits: bool) -> Json:
        name, arguments = params.get("name"), params.get("arguments")
        if not isinstance(name, str):
            raise invalid("`name` is required")
        if name not in (self._name, self._resume_name):
            raise invalid(f"unknown tool {quote(name)}")
        arguments = arguments if isinstance(arguments, dict) else {}
        # To answer an elicitation, a client repeats its first call with the user's responses added. The
        # call's own message must not start a second turn.
        if params.get("requestState") is not None:
            return await self._take_responses(params, caller, elicits=elicits)
        if params.get("inputResponses"):
            raise invalid("`inputResponses` needs the `requestState` that came with the questions")
        conversation_id, result = await (self._talk if name == self._name else self._resume)(
            arguments, caller
        )
        return self._result(conversation_id, result, caller, elicits=elicits)

    async def _talk(self, arguments: Json, caller: Caller) -> tuple[str, TurnResult]:
        message, conversation_id = arguments.get("message"), arguments.get("conversationId")
        if not isinstance(message, str):
            raise BadArguments("`message` (string) is required")
        if not isinstance(conversation_id, str | None):
            raise BadArguments("`conversationId` must be a string")
        caller.admit_turn()
        found = await self._service.find(caller.owner, conversation_id)
        found = found or await caller.start_conversation(self._service)
        turn = caller.capped(self._service).say(found.conversation.id, user_message(message), caller.meta)
        return found.conversation.id, await self._outcome(turn)

    async def _resume(self, arguments: Json, caller: Caller) -> tuple[str, TurnResult]:
        conversation_id, answers = arguments.get("conversationId"), arguments.get("answers")
        if not isinstance(conversation_id, str) or not conversation_id:
            raise BadArguments("`conversationId` (string) is required")
        if not isinstance(answers, dict):
            raise BadArguments("`answers` (object keyed by interrupt id) is required")
        found = await self._service.find(caller.owner, conversation_id)
        if found is None:
            return conversation_id, _NO_CONVERSATION
        if not answers:
            return conversation_id, await self._fetch(conversation_id, caller)
        actions = {pause.id: pause.shown.get("actions", ()) for pause in found.pauses}
        values = {id: _value(actions.get(id, ()), answer) for id, answer in answers.items()}
        return conversation_id, await self._outcome(
            self._answer(found, values, caller), unanswered(found.pauses)
        )

    async def _fetch(self, conversation_id: str, caller: Caller) -> TurnResult:
        try:
            # A WSGI process runs only the turns that its own requests begin. If no other process takes this
            # turn, waiting for it would never end.
            return await fetch(self._service, conversation_id, wait=caller.lasting)
        except NotFound:
            return _NO_CONVERSATION

    async def _take_responses(self, params: Json, caller: Caller, *, elicits: bool) -> Json:
        conversation_id, asked = elicitation.read_state(params["requestState"], caller.owner)
        found = await self._service.find(caller.owner, conversation_id)
        pending = unanswered(found.pauses) if found else []
        still_open = [entry for entry in pending if entry["id"] in asked]
        if found is None or not still_open:
            result = TurnResult.refused(NotInterrupted()) if found else _NO_CONVERSATION
            return self._result(conversation_id, result, caller, elicits=False)
        problem, responses = "", params.get("inputResponses")
        try:
            answers = elicitation.answers_in(responses, still_open)
            if not answers:
                # Responses without an answer mean that the user declined, so we do not ask again. With no
                # responses at all, the user has not seen the questions, so we do.
                result, elicits = TurnResult("interrupted", pending=pending), elicits and not responses
            else:
                result = await self._wait(await self._answer(found, answers, caller))
        except IncompleteResume as rest:
            left = [entry for entry in pending if entry["id"] in rest.missing_ids]
            result, elicits = TurnResult("interrupted", pending=left), False
        except InvalidAnswer as error:
            result, problem = TurnResult("interrupted", pending=pending), error.message
        except RateLimited:
            raise
        except Refusal as error:
            result = TurnResult.refused(error)
        return self._result(conversation_id, result, caller, elicits=elicits, problem=problem)

    async def _answer(self, found: Snapshot, answers: Json, caller: Caller) -> Draft:
        caller.admit_turn()
        draft = await caller.capped(self._service).resume(found, answers, caller.meta)
        require_complete(draft)
        return draft

    async def _outcome(self, start: Awaitable[Draft], pending: Sequence[Json] = ()) -> TurnResult:
        try:
            return await self._wait(await start)
        except IncompleteResume as rest:
            left = [entry for entry in pending if entry["id"] in rest.missing_ids]
            # If only staff pauses and waits are left, the caller did nothing wrong, and gets no refusal.
            if left and goes_on_by_itself(left):
                return TurnResult("interrupted", pending=left)
            return TurnResult.refused(rest)
        except RateLimited:
            raise
        except Refusal as refusal:
            return TurnResult.refused(refusal)

    async def _wait(self, begun: Draft) -> TurnResult:
        assert begun.new_turn
        await self._service.next_change(begun.conversation)
        storage = self._service.app.storage
        return await storage.read(partial(read_turn, storage, begun.new_turn))

    def _result(
        self, conversation_id: str, result: TurnResult, caller: Caller, *, elicits: bool, problem: str = ""
    ) -> Json:
        asks = elicits and result.status == "interrupted"
        if asks and (questions := elicitation.ask(conversation_id, result, caller.owner, problem)):
            return questions
        structured = {
            "conversationId": conversation_id,
            "status": result.status,
            "reply": result.reply,
            "pending": result.pending,
            "toolCalls": result.tool_calls,
            "skills": result.skills,
        }
        texts = [self._text(conversation_id, result)]
        if result is not _NO_CONVERSATION:
            # Many clients show their model only the text, and it needs the id to go on.
            texts.append(quote(structured))
        return {
            "content": [{"type": "text", "text": text} for text in texts],
            "structuredContent": structured | ({"frames": result.frames} if self._include_frames else {}),
            **({"isError": True} if result.status in ("error", "refused") else {}),
        }

    def _text(self, conversation_id: str, result: TurnResult) -> str:
        if result.status == "aborted":
            return ABORTED
        fetch_later = (
            f"call {self._resume_name} with this conversationId and empty answers, {{}}, to get the outcome."
        )
        if result.status == "running":
            return f"The conversation {quote(conversation_id)} is still running. Later, {fetch_later}"
        warning = ""
        if any(map(elicitation.asks_for_secret, result.pending)):
            warning = (
                " But do not ask the user for a password or another secret: they must enter that in the "
                f"conversation's own UI. Once they have, {fetch_later}"
            )
        if result.status != "interrupted":
            return (
                result.reply or ("the run failed" if result.status == "error" else "(no reply)")
            ) + warning
        lines = describe_pauses(result.pending, lambda action: quote(value_of(action)))
        advice = (
            f"Call {self._resume_name} with conversationId {quote(conversation_id)} and an answers "
            "object keyed by those ids."
        )
        if goes_on_by_itself(result.pending):
            once = "staff have decided" if awaits_staff(result.pending) else "the wait is over"
            advice = (
                f"The conversation {quote(conversation_id)} continues by itself once {once}. "
                f"Later, {fetch_later}"
            )
        return f"The agent paused and needs input before it can continue:\n{lines}\n{advice}{warning}"


def _value(actions: list[Json], answer: Any) -> Any:
    """The value of the action that has `answer` as its label, or else `answer` itself."""
    if not isinstance(answer, str) or answer in map(value_of, actions):
        return answer
    action = by_label(actions, answer)
    return value_of(action) if action else answer


def _string(description: str) -> Json:
    return {"type": "string", "description": description}


def _definition(name: str, description: str, properties: Json, required: list[str]) -> Json:
    schema = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "description": description, "inputSchema": schema}
