"""A small JSON-RPC client for both doors."""

import asyncio
import json
from contextlib import asynccontextmanager

STATELESS = "2026-07-28"


class Failed(Exception):
    def __init__(self, response):
        self.error = response.json()["error"]
        super().__init__(self.error)
        self.code, self.message, self.status = self.error["code"], self.error["message"], response.status_code


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def message(*parts, task=None, **fields):
    """A 0.3 message. A string is a text part, and a dict without `kind` a data part."""
    parts = [
        {"kind": "text", "text": p}
        if isinstance(p, str)
        else p
        if "kind" in p
        else {"kind": "data", "data": p}
        for p in parts
    ]
    return {"role": "user", "parts": parts, **({"taskId": task["id"]} if task else {}), **fields}


def message_1_0(text, **fields):
    return {"messageId": "m-1", "role": "ROLE_USER", "parts": [{"text": text}], **fields}


def state(task):
    return task["status"]["state"]


def status_text(task):
    return task["status"]["message"]["parts"][0]["text"]


def replies(task):
    return [artifact["parts"][0]["text"] for artifact in task["artifacts"] if artifact["name"] == "reply"]


def pending_ids(task):
    return [entry["id"] for entry in task["metadata"].get("pending", [])]


class Caller:
    def __init__(self, http, base, headers):
        self.http, self.base, self.headers = http, base, headers

    async def post(self, door, body, headers=None):
        content = body if isinstance(body, bytes) else json.dumps(body)
        headers = {"Content-Type": "application/json", **self.headers, **(headers or {})}
        return await self.http.post(f"{self.base}/{door}", content=content, headers=headers)

    async def result(self, door, body, headers=None):
        response = await self.post(door, body, headers)
        if "error" in response.json():
            raise Failed(response)
        return response.json()["result"]

    async def card(self):
        return (await self.http.get(f"{self.base}/.well-known/agent-card.json")).json()

    async def a2a(self, method, **params):
        return await self.result("a2a", request(method, **params))

    async def send(self, *parts, wait=True, **fields):
        return await self.a2a(
            "message/send", message=message(*parts, **fields), configuration={"blocking": wait}
        )

    async def get(self, task):
        return await self.a2a("tasks/get", id=task["id"])

    async def until(self, task, wanted):
        async with asyncio.timeout(60):
            while state(task := await self.get(task)) != wanted:
                await asyncio.sleep(0.05)
        return task

    @asynccontextmanager
    async def stream(self, method, **params):
        body = json.dumps(request(method, **params))
        headers = {"Content-Type": "application/json", **self.headers}
        async with self.http.stream("POST", f"{self.base}/a2a", content=body, headers=headers) as response:
            assert response.headers["content-type"] == "text/event-stream"
            lines = response.aiter_lines()
            events = (json.loads(line[6:]) async for line in lines if line.startswith("data: "))
            yield (event.get("result", event) async for event in events)

    async def talk(self, text, **arguments):
        return await self.result(
            "mcp", request("tools/call", name="desk", arguments={"message": text, **arguments})
        )

    async def resume(self, paused, answers):
        arguments = {"conversationId": paused["structuredContent"]["conversationId"], "answers": answers}
        return await self.result("mcp", request("tools/call", name="desk__resume", arguments=arguments))

    async def stateless(self, method, capabilities=None, headers=None, version=STATELESS, **params):
        meta = {
            "io.modelcontextprotocol/protocolVersion": version,
            "io.modelcontextprotocol/clientCapabilities": capabilities or {},
        }
        routing = {"MCP-Protocol-Version": version, "Mcp-Method": method, "Mcp-Name": params.get("name", "")}
        return await self.result("mcp", request(method, _meta=meta, **params), routing | (headers or {}))


async def failure(call):
    try:
        result = await call
    except Failed as failed:
        return failed
    raise AssertionError(f"expected an error, got {result}")
