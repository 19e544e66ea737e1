"""A remote A2A agent as one tool, through the official client. Its questions go to a person."""

import asyncio
from base64 import b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

try:
    import httpx
    from a2a.client import ClientConfig, create_client
    from a2a.helpers import get_data_parts, new_data_part, new_text_part
    from a2a.types import GetTaskRequest, Message, Part, Role, SendMessageRequest, Task, TaskState
except ImportError as error:
    raise ImportError("a2a_agent needs the A2A client: pip install 'mekik-django[a2a-client]'") from error

from mekik_django import mekik
from mekik_django.agent_core.blocks import Block, file_block, link_block, remote_result, text_block
from mekik_django.agent_core.text import as_text
from mekik_django.agents.remote import call_once
from mekik_django.agents.tools import Tool
from mekik_django.approvals.policy import Policy, redacted
from mekik_django.ilmek import Context
from mekik_django.protocol.frames import ASK_EVENT, STAFF_EVENT

__all__ = ["a2a_agent"]

POLL_SECONDS = 0.5
_UNDER_WAY = (TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)
_TEXT_FIELD: mekik.genui.Field = {"name": "text", "label": "Answer", "type": "text", "required": True}


def a2a_agent(
    name: str,
    url: str,
    description: str,
    *,
    headers: Mapping[str, str] | None = None,
    timeout: float = 60,
    policy: Policy | None = None,
    permission: str | None = None,
) -> Tool:
    """A tool that sends one message to the agent whose card is under `url`, as a new task.

    When the task needs input, the node pauses: for the customer, or for staff with `permission`. `timeout`
    is in seconds, for each message.
    """
    if policy is not None and policy.at_most_once:
        raise ValueError(f"each message to {name} is sent at most once already: leave at_most_once out")
    agent = _Agent(name, url, dict(headers or {}), timeout, policy or Policy(), permission)
    return Tool(agent.ask, policy, name=name, description=description)


@dataclass(frozen=True)
class _Agent:
    name: str
    url: str
    headers: dict[str, str] = field(repr=False)
    timeout: float
    policy: Policy
    permission: str | None

    async def ask(self, ctx: Context, message: str) -> Any:
        send = partial(call_once, ctx, self.name, self.timeout)
        task = await send(partial(self._send, message, {}))
        while task["state"] == "input_required":
            answer = await self._answer(ctx, task)
            if answer is None:
                return f"{self.name} has not finished: it waits for someone on its own side.\n{task['text']}"
            task = await send(partial(self._send, answer, task["ids"]))
        if task["state"] != "completed":
            raise mekik.UserError(f"{self.name}'s task is {task['state'].replace('_', '-')}. {task['text']}")
        return task.get("blocks") or task["text"]

    async def _answer(self, ctx: Context, task: Mapping[str, Any]) -> str | dict[str, Any] | None:
        pause = partial(mekik.approve, ctx, key="input", permission=self.permission)

        async def in_words(payload: Mapping[str, Any]) -> str:
            given = await pause(payload, ui=mekik.genui.form.ref({"fields": [_TEXT_FIELD]}))
            return as_text(given.get("text", given) if isinstance(given, dict) else given)

        if not task["pending"]:
            return await in_words({"title": task["text"], "agent": self.name})
        # A mekik agent lists its pauses (PROTOCOL.md §14), so each keeps its buttons or its form here.
        answers = {}
        for entry in task["pending"]:
            if "tool" not in entry and entry.get("event") != STAFF_EVENT:
                payload = redacted(entry.get("payload"), self.policy.redact)
                shown = payload if isinstance(payload, dict) else {"title": payload}
                if entry.get("event") == ASK_EVENT:
                    answers[entry["id"]] = await in_words({**shown, "agent": self.name})
                    continue
                form = {key: entry[key] for key in ("fields", "sendWith") if entry.get(key)}
                ui = {"component": "genui-form", "props": form} if form else None
                answers[entry["id"]] = await pause(
                    {**shown, "agent": self.name}, ui=ui, actions=entry.get("actions")
                )
        return {"answers": answers} if answers else None

    async def _send(self, content: str | dict[str, Any], ids: Mapping[str, Any]) -> dict[str, Any]:
        part = new_text_part(content) if isinstance(content, str) else new_data_part(content)
        message = Message(role=Role.ROLE_USER, parts=[part], message_id=mekik.idempotency_key(), **ids)
        async with httpx.AsyncClient(headers=self.headers, timeout=None) as http:
            client = await create_client(self.url, ClientConfig(streaming=False, httpx_client=http))
            [response] = [each async for each in client.send_message(SendMessageRequest(message=message))]
            if response.HasField("message"):
                return {"state": "completed", **_content(response.message.parts)}
            task = response.task
            while task.status.state in _UNDER_WAY:
                await asyncio.sleep(POLL_SECONDS)
                task = await client.get_task(GetTaskRequest(id=task.id))
        return _summary(task)


def _summary(task: Task) -> dict[str, Any]:
    state = TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()
    status = task.status.message.parts
    made = _content(part for artifact in task.artifacts for part in artifact.parts)
    if state == "completed":
        content = made if made["text"] else _content(status)
    else:
        # An unfinished task's data parts, such as its list of pauses, are for programs, so the text omits
        # them.
        said = _content(part for part in status if not part.HasField("data"))
        content = {"text": said["text"] or made["text"]}
    lists = (data.get("pending") for data in get_data_parts(status) if isinstance(data, dict))
    pending = next((each for each in lists if isinstance(each, list)), [])
    return {
        "state": state,
        **content,
        "ids": {"task_id": task.id, "context_id": task.context_id},
        "pending": [_whole_numbers(each) for each in pending if isinstance(each, dict) and "id" in each],
    }


def _content(parts: Iterable[Part]) -> dict[str, Any]:
    return remote_result(map(_block, parts))


def _block(part: Part) -> Block:
    if part.HasField("raw"):
        return file_block(b64encode(part.raw).decode(), part.media_type, part.filename)
    if part.HasField("url"):
        return link_block(part.url, part.filename, part.media_type)
    if part.HasField("data"):
        return text_block(as_text(_whole_numbers(get_data_parts([part])[0])))
    return text_block(part.text)


def _whole_numbers(value: Any) -> Any:
    """Protobuf has only doubles, so order 42 arrives as 42.0."""
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
