"""MCP's methods, for the versions that open with `initialize` and for the one that has no handshake."""

import asyncio
import re
from base64 import b64decode
from collections.abc import Mapping
from typing import Any

from mekik_django.app import MekikApp
from mekik_django.doors.door import Body, BodyStream, Caller, Envelope, Json
from mekik_django.doors.rpc import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    Call,
    RpcDoor,
    RpcError,
    parse_call,
    success,
    unknown_method,
)
from mekik_django.mcp import long_calls
from mekik_django.mcp.tools import BadArguments, Tools

HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
#: The version that is offered to a client whose `initialize` asks for none of the above.
FALLBACK_VERSION = "2025-06-18"
STATELESS_VERSION = "2026-07-28"
#: The only version that has batches. A request without a version header is taken to be of this one.
BATCH_VERSION = "2025-03-26"
#: From this version on, wrong arguments are reported in the tool's result and not as a JSON-RPC error, so
#: that the model can read them and correct its call.
ARGUMENT_RESULTS_VERSION = "2025-11-25"

MAX_BATCH = 50

HEADER_MISMATCH = -32020
UNSUPPORTED_VERSION = -32022

_VERSION = "io.modelcontextprotocol/protocolVersion"
_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
_SERVER_INFO = "io.modelcontextprotocol/serverInfo"
#: A client may cache the tools, which change only with a deployment. A shared cache may not, because some
#: callers may not be allowed to see them.
_CACHING = {"ttlMs": 60_000, "cacheScope": "private"}


class McpServer(RpcDoor):
    kind = "mcp"
    checks_origin = True
    #: A client sends DELETE to end its session. This server keeps no sessions, so there is nothing to do.
    idle_methods = ("DELETE",)

    def __init__(
        self,
        app: MekikApp,
        *,
        name: str | None = None,
        description: str | None = None,
        server_info: Mapping[str, str] | None = None,
        anonymous_user_id: str = "mcp",
        include_frames: bool = False,
    ) -> None:
        super().__init__(app, anonymous_user_id)
        self._tools = Tools(self.service, app.name if name is None else name, description, include_frames)
        self._info = {"name": "mekik", "version": "0", **(server_info or {})}

    def batch_in(self, document: Any, envelope: Envelope) -> list[Any] | None:
        if not isinstance(document, list) or _version(envelope) != BATCH_VERSION:
            return None
        if len(document) > MAX_BATCH:
            raise RpcError(INVALID_REQUEST, f"a batch holds at most {MAX_BATCH} messages", status=413)
        # An array with no message in it counts as one invalid request, as it does in the TypeScript mekik.
        return document if any(isinstance(message, dict) for message in document) else None

    async def respond(self, document: Any, caller: Caller, envelope: Envelope) -> Body | BodyStream | None:
        batch = self.batch_in(document, envelope)
        response = (
            self._respond_to_batch(batch, caller, envelope)
            if batch
            else self._respond_to(document, caller, envelope)
        )
        if caller.lasting and "text/event-stream" in envelope.headers.get("accept", "").lower():
            return await long_calls.kept_alive(response, batch or [document])
        return await response

    async def _respond_to(self, message: Any, caller: Caller, envelope: Envelope) -> Json | None:
        if _is_response(message) or (call := parse_call(message)) is None:
            return None
        return success(message, await self.answer(call, caller, envelope))

    async def _respond_to_batch(
        self, batch: list[Any], caller: Caller, envelope: Envelope
    ) -> list[Json] | None:
        async def respond_to(message: Any) -> Json | None:
            try:
                if isinstance(message, dict) and message.get("method") == "initialize" and "id" in message:
                    raise RpcError(INVALID_REQUEST, "`initialize` cannot be part of a batch")
                return await self._respond_to(message, caller, envelope)
            except Exception as error:
                # The other calls may have run their turns, so their responses must not be lost.
                return self.describe_error(self.as_http_error(error), message, envelope)[1]

        return [response for response in await asyncio.gather(*map(respond_to, batch)) if response] or None

    async def answer(self, call: Call, caller: Caller, envelope: Envelope) -> Json:
        meta = call.params.get("_meta")
        meta = meta if isinstance(meta, dict) else {}
        version = _version(envelope)
        if _VERSION not in meta and version in HANDSHAKE_VERSIONS:
            return await self._after_handshake(call, caller, version)
        _check_envelope(call, meta, envelope.headers)
        result = await self._stateless(call, caller, meta[_CAPABILITIES])
        return {"resultType": "complete", **result, "_meta": {_SERVER_INFO: self._info}}

    async def _after_handshake(self, call: Call, caller: Caller, version: str) -> Json:
        match call.method:
            case "initialize":
                wanted = call.params.get("protocolVersion")
                return {
                    "protocolVersion": wanted if wanted in HANDSHAKE_VERSIONS else FALLBACK_VERSION,
                    "capabilities": {"tools": {}},
                    "serverInfo": self._info,
                }
            case "ping":
                return {}
            case "tools/list":
                return {"tools": self._tools.definitions()}
            case "tools/call":
                return await self._call_tool(call, caller, version, elicits=False)
        raise unknown_method(call.method)

    async def _stateless(self, call: Call, caller: Caller, capabilities: Json) -> Json:
        match call.method:
            case "server/discover":
                return {"supportedVersions": [STATELESS_VERSION], "capabilities": {"tools": {}}, **_CACHING}
            case "tools/list":
                return {"tools": self._tools.definitions(), **_CACHING}
            case "tools/call":
                modes = capabilities.get("elicitation")
                # A client that names no mode takes forms.
                elicits = isinstance(modes, dict) and (not modes or "form" in modes)
                return await self._call_tool(call, caller, STATELESS_VERSION, elicits=elicits)
        raise unknown_method(call.method, status=404)

    async def _call_tool(self, call: Call, caller: Caller, version: str, *, elicits: bool) -> Json:
        try:
            return await self._tools.call(call.params, caller, elicits=elicits)
        except BadArguments as error:
            if version < ARGUMENT_RESULTS_VERSION:
                raise
            return {"content": [{"type": "text", "text": error.message}], "isError": True}


def _version(envelope: Envelope) -> str:
    return envelope.headers.get("mcp-protocol-version") or BATCH_VERSION


def _is_response(message: Any) -> bool:
    """Whether a client posted a JSON-RPC response. We send clients no requests, so it is simply dropped."""
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0" or "method" in message:
        return False
    return "result" in message or "error" in message


def _check_envelope(call: Call, meta: Json, headers: Mapping[str, str]) -> None:
    """A gateway may route or authorise by the headers, so they must say what the body says."""
    if not isinstance(meta.get(_VERSION), str) or not isinstance(meta.get(_CAPABILITIES), dict):
        raise RpcError(
            INVALID_PARAMS,
            f"`params._meta` must carry {_VERSION} and {_CAPABILITIES}, unless the version is one of "
            + ", ".join(HANDSHAKE_VERSIONS),
            status=400,
        )
    expected = {"MCP-Protocol-Version": meta[_VERSION], "Mcp-Method": call.method}
    if call.method == "tools/call" and "name" in call.params:
        expected["Mcp-Name"] = call.params["name"]
    for header, value in expected.items():
        if _header_text(headers.get(header, "")) != value:
            raise RpcError(HEADER_MISMATCH, f"the {header} header does not match the body", status=400)
    if meta[_VERSION] != STATELESS_VERSION:
        data = {"supported": [STATELESS_VERSION], "requested": meta[_VERSION]}
        raise RpcError(UNSUPPORTED_VERSION, "unsupported protocol version", data=data, status=400)


def _header_text(value: str) -> str:
    value = value.strip()
    wrapped = re.fullmatch(r"=\?base64\?(.*)\?=", value)
    try:
        return b64decode(wrapped[1], validate=True).decode() if wrapped else value
    except ValueError:
        raise RpcError(HEADER_MISMATCH, "a header is not valid base64 of UTF-8", status=400) from None
