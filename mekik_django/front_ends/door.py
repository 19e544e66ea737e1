"""A door whose clients name their own threads, and send their whole history with each request.

That history is never trusted. Only the newest message and the answers are taken from it.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mekik_django.app import MekikApp
from mekik_django.conf import mekik_settings
from mekik_django.doors.door import Caller, Door, Envelope, HttpError, Json
from mekik_django.engine.rules.records import NAMED_PREFIX, Owner, digest
from mekik_django.engine.service import Snapshot, user_message
from mekik_django.front_ends.reading import Reading
from mekik_django.ilmek import codec
from mekik_django.protocol.errors import BadRequest, Internal, NotFound, Refusal
from mekik_django.protocol.frames import ASK_EVENT
from mekik_django.protocol.wire import clean_id, encode

#: The shape of the id that the server gives to a message that came without one.
_MINTED_ID = re.compile("msg-[0-9a-f]{32}")
_STATUS = {"bad_request": 400, "forbidden": 403, "not_found": 404, "over_budget": 429, "rate_limited": 429}


@dataclass(frozen=True)
class Message:
    id: str
    text: str
    #: Whether the client's history has a reply to this message. If it has and we find no conversation, then
    #: the conversation was deleted, and the message must not start a new one.
    has_reply: bool

    @classmethod
    def newest_in(cls, messages: Sequence[Json], parts_of: Callable[[Json], Any]) -> "Message | None":
        found = next((each for each in reversed(messages) if each.get("role") == "user"), None)
        if found is None:
            return None
        parts = objects_in(parts_of(found), "a user message's content")
        if others := {str(part.get("type")) for part in parts} - {"text"}:
            raise BadRequest(f"only text can be sent here, and the message has a part of type {min(others)}")
        if not all(isinstance(part.get("text"), str) for part in parts):
            raise BadRequest("a text part needs a text")
        text = "\n".join(part["text"] for part in parts)
        _check_size("the message", text)
        spoken = [each for each in messages if each.get("role") in ("user", "assistant")]
        return cls(id_in(found, "id"), text, has_reply=spoken[-1] is not found)


@dataclass(frozen=True, kw_only=True)
class Submission:
    """What one request asks for."""

    message: Message | None = None
    #: By the id of the pause.
    answers: Mapping[str, Any] = field(default_factory=dict)
    #: The ids of the pauses that the customer gives up on.
    cancelled: Sequence[str] = ()
    #: What the client offers. The app's `accept_client_meta` and `client_tools` decide how much of it is
    #: used.
    meta: Mapping[str, Any] = field(default_factory=dict)
    tools: list[Any] = field(default_factory=list)


class ThreadDoor(Door):
    checks_origin = True
    has_visitors = True
    empty_status = 204
    #: A client sends its whole history each time, so only Django's `DATA_UPLOAD_MAX_MEMORY_SIZE` limits the
    #: body.
    max_body_bytes = None

    def __init__(self, app: MekikApp) -> None:
        super().__init__(app, anonymous_user_id=self.kind)

    async def find(self, caller: Caller, thread_id: str) -> Snapshot | None:
        """The thread's conversation. A thread's id may also be the id of any conversation of the caller's."""
        own = await self.service.find(caller.owner, thread_id) if thread_id.startswith("conv-") else None
        return own or await self.service.find(caller.owner, self._conversation_id(caller.owner, thread_id))

    async def stop(self, document: Any, caller: Caller, envelope: Envelope) -> None:
        if found := await self.find(caller, id_in(envelope.route, "thread_id")):
            await self.service.aabort(found.conversation.id)

    async def open(self, caller: Caller, thread_id: str, *, is_answering: bool) -> Snapshot:
        if not caller.lasting:
            raise HttpError(501, "this endpoint streams, so it needs an ASGI server")
        if found := await self.find(caller, thread_id):
            return found
        if is_answering:
            raise NotFound(
                "there is no such conversation to answer in; if you are not logged in, keep cookies"
            )
        return await caller.start_conversation(self.service, self._conversation_id(caller.owner, thread_id))

    async def submit(self, caller: Caller, found: Snapshot, submission: Submission) -> Snapshot:
        """Give the answers that are still awaited, and then the message, unless it is stored already."""
        service, id = caller.capped(self.service), found.conversation.id
        answers = {p.id: submission.answers[p.id] for p in found.pauses if p.id in submission.answers}
        cancelled = _to_withdraw(found, submission.cancelled)
        message = submission.message if await self._is_new(found, submission.message) else None
        if not (answers or cancelled or message):
            return found
        _check_size("what comes beside the message", encode([answers, submission.meta, submission.tools]))
        caller.admit_turn()
        meta = await self._meta(caller, submission)
        if answers:
            await service.resume(found, answers, meta, has_ui=True)
        if cancelled:
            await service.awithdraw(id, caller.owner, cancelled)
        if message:
            if (answers or cancelled) and not service.app.queues:
                await self._until_not_running(id)
            await service.receive(id, user_message(message.text, message.id), meta, message.id)
        return await service.snapshot(id)

    def as_http_error(self, error: Exception) -> HttpError:
        if isinstance(error, Refusal) and not isinstance(error, Internal):
            return HttpError(_STATUS.get(error.code, 409), error.message, refusal=error.code)
        return super().as_http_error(error)

    def _conversation_id(self, owner: Owner, thread_id: str) -> str:
        return NAMED_PREFIX + digest(self.app.name, owner.key, owner.tenant, thread_id)[:32]

    async def _is_new(self, found: Snapshot, message: Message | None) -> bool:
        if message is None:
            return False
        # A message that came over a socket without an id has one that we made up, and that id is not recorded
        # as accepted. The client may have got the message from the history, so we look for it in the
        # transcript.
        is_minted = _MINTED_ID.fullmatch(message.id)
        is_accepted = await self.service.has_accepted(found.conversation.id, message.id)
        if not (is_accepted or is_minted):
            return True
        reading = await Reading.of(self.service, found, back_to=[message.id])
        stored = reading.message(message.id)
        if stored and stored["data"]["text"] not in (message.text, ""):
            raise BadRequest("a message cannot be edited, because it has been acted on: send a new one")
        if is_accepted and not stored:
            # If another request stored it after `found` was read, it counts as new. `receive` does not take
            # it again, and the reply then comes from a snapshot that has it.
            now = await self.service.snapshot(found.conversation.id)
            return bool((await Reading.of(self.service, now, back_to=[message.id])).message(message.id))
        return not stored

    async def _meta(self, caller: Caller, submission: Submission) -> dict[str, Any]:
        app = self.service.app
        offered = {
            "client": await app.client_meta(submission.meta),
            "client_tools": await app.declared("client_tools", submission.tools),
        }
        return {**caller.meta, **{key: codec.copy(value) for key, value in offered.items() if value}}

    async def _until_not_running(self, id: str) -> None:
        while (conversation := (await self.service.snapshot(id)).conversation).state == "running":
            await self.service.next_change(conversation)


def _check_size(what: str, text: str) -> None:
    if len(text.encode()) > (limit := mekik_settings().max_frame_bytes):
        raise BadRequest(f"{what} is larger than {limit} bytes")


def _to_withdraw(found: Snapshot, cancelled: Sequence[str]) -> str | None:
    """The id of a cancelled pause that the customer may withdraw, if there is one.

    An AG-UI client must resolve or cancel every open pause before it can send anything. So cancelling a staff
    pause, a wait or an `ask` only means that it has no answer, and withdraws nothing.
    """
    for pause in found.pauses:
        is_own = not (pause.rules.permission or pause.is_wait or pause.shown.get("event") == ASK_EVENT)
        if is_own and pause.id in cancelled and pause.decision is None:
            return pause.id
    return None


def objects_in(value: Any, name: str) -> list[Json]:
    """The value as a list of objects, which is empty if the value was left out. Raises `BadRequest`."""
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise BadRequest(f"{name} must be a list of objects")
    return value


def id_in(holder: Any, name: str) -> str:
    if not isinstance(holder, Mapping):
        raise BadRequest("the body must be a JSON object")
    if not (id := clean_id(holder.get(name))):
        raise BadRequest(f"{name} must be a string of 1 to 200 printable characters")
    return id
