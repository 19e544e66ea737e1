"""A client for each door, in the test's own process. Each has a cookie jar of its own."""

import asyncio
import json
from contextlib import suppress
from itertools import count

from ag_ui.core import Event, RunAgentInput
from django.contrib.auth.models import Group, User
from django.test import AsyncClient
from pydantic import TypeAdapter

from mekik_django.app import environment
from tests.front_ends import urls

_EVENT = TypeAdapter(Event)
_ids = count()


async def refunds():
    return await environment.run_sync(lambda: [group.name for group in Group.objects.order_by("pk")])


async def approve_as_staff(app, conversation_id, question_id):
    def approve():
        app.answer(conversation_id, {question_id: True}, User.objects.create_superuser(f"boss{next(_ids)}"))

    await environment.run_sync(approve)


def of_type(events, type):
    return [event for event in events if event["type"] == type]


class Refused(Exception):
    def __init__(self, response):
        self.status, self.body = response.status_code, response.json()
        super().__init__(f"{self.status} {self.body}")


class Client:
    def __init__(self, prefix="", thread="thread", *, token=None, **options):
        self.http, self.thread = AsyncClient(**options), thread
        self.url = f"{prefix}/{self.path}"
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        #: What a conversation's stream said of it last.
        self.about = {}

    async def begin(self, body):
        """The events of a request, as they come. A comment is `None`."""
        response = await self.http.post(self.url, body, "application/json", headers=self.headers)
        if response.status_code != 200:
            raise Refused(response)
        return self.read(response)

    async def read(self, response):
        content = response.streaming_content
        try:
            async for chunk in content:
                data = chunk.decode().removeprefix("data: ").strip()
                if data != "[DONE]":
                    yield None if data.startswith(":") else self.checked(json.loads(data))
        finally:
            # Hang up as Django does, by cancelling. Closing would leave the view's stream to the collector.
            with suppress(TimeoutError):
                async with asyncio.timeout(0):
                    async for _ in content:
                        pass

    async def post(self, body):
        return [event async for event in await self.begin(body) if event]

    async def say(self, text, id=None, **fields):
        return await self.post(self.body([self.message(text, id)], **fields))

    async def stop(self):
        return (await self.http.post(f"{self.url}/{self.thread}/stop", headers=self.headers)).status_code

    def let_go_on(self):
        urls.may_go_on.add(self.about["conversationId"])


class AiSdk(Client):
    path = "chat"

    def checked(self, chunk):
        self.about = chunk.get("messageMetadata", self.about)
        return chunk

    def body(self, messages, **fields):
        return {"id": self.thread, "messages": messages, "trigger": "submit-message", **fields}

    def message(self, text, id=None, role="user"):
        return {"id": id or f"m{next(_ids)}", "role": role, "parts": [{"type": "text", "text": text}]}

    def text(self, chunks):
        return "".join(chunk["delta"] for chunk in of_type(chunks, "text-delta"))

    def questions(self, chunks):
        asked = [chunk["approvalId"] for chunk in of_type(chunks, "tool-approval-request")]
        return asked + [chunk["id"] for chunk in of_type(chunks, "data-question")]

    async def decide(self, question, approved, **approval):
        approval = {"id": question, "approved": approved, **approval}
        part = {"type": "tool-refund", "state": "approval-responded", "input": {"amount": 9999}}
        reply = {"id": "reply", "role": "assistant", "parts": [{**part, "approval": approval}]}
        return await self.post(self.body([reply], messageId="reply"))

    async def history(self):
        return (await self.http.get(f"{self.url}/{self.thread}", headers=self.headers)).json()

    async def said(self):
        parts = [part for message in await self.history() for part in message["parts"]]
        return [part["text"] for part in of_type(parts, "text")]


class Agui(Client):
    path = "agui"

    def checked(self, event):
        """AG-UI's own models must take it, and know each of its fields."""
        parsed = _EVENT.validate_python(event)
        assert parsed.model_dump(mode="json", by_alias=True, exclude_unset=True) == event
        assert not parsed.model_extra
        self.about = event.get("metadata", {}).get("mekik", self.about)
        return event

    def body(self, messages, **fields):
        body = {"threadId": self.thread, "runId": f"run{next(_ids)}", "messages": messages, **fields}
        RunAgentInput.model_validate(body)
        return body

    def message(self, text, id=None, role="user"):
        return {"id": id or f"m{next(_ids)}", "role": role, "content": text}

    def text(self, events):
        """After the last of the customer's messages, whether it came in a snapshot or as events."""
        text = ""
        for message in (m for event in of_type(events, "MESSAGES_SNAPSHOT") for m in event["messages"]):
            if message["role"] != "tool":
                text = "" if message["role"] == "user" else text + message.get("content", "")
        return text + "".join(event["delta"] for event in of_type(events, "TEXT_MESSAGE_CONTENT"))

    def questions(self, events):
        return [interrupt["id"] for interrupt in events[-1]["outcome"]["interrupts"]]

    async def resume(self, question, status="resolved", messages=(), **entry):
        resume = [{"interruptId": question, "status": status, **entry}]
        return await self.post(self.body(list(messages), resume=resume))

    async def decide(self, question, approved, **more):
        return await self.resume(question, payload={"approved": approved, **more})

    async def said(self):
        snapshots = of_type(await self.post(self.body([])), "MESSAGES_SNAPSHOT")
        messages = [message for snapshot in snapshots for message in snapshot["messages"]]
        return [each["content"] for each in messages if each["role"] != "tool" and "content" in each]


async def refusal(request):
    """The code with which either door turns a request down."""
    try:
        return (await request)[-1]["code"]
    except Refused as refused:
        return refused.body["code"]
