"""MCP's methods, for the versions that open with `initialize` and for the one that has no handshake."""

import re
from base64 import b64decode
from collections.abc import Mapping

from mekik_django.app import MekikApp
from mekik_django.doors.door import Caller, Envelope, Json
from mekik_django.doors.rpc import INVALID_PARAMS, Call, RpcDoor, RpcError, unknown_method
from mekik_django.mcp.tools import BadArguments, Tools

HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
#: Offered to a client that asks for none of them.
FALLBACK_VERSION = "2025-06-18"
STATELESS_VERSION = "2026-07-28"

HEADER_MISMATCH = -32020
UNSUPPORTED_VERSION = -32022

_VERSION = "io.modelcontextprotocol/protocolVersion"
_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
_SERVER_INFO = "io.modelcontextprotocol/serverInfo"
#: The tools change only with a deployment, but not every caller may be allowed to see them.
_CACHING = {"ttlMs": 60_000, "cacheScope": "private"}


class McpServer(RpcDoor):
    kind = "mcp"
    checks_origin = True
    #: A client ends its session with this, and there is none to end.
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

    async def answer(self, call: Call, caller: Caller, envelope: Envelope) -> Json:
        meta = call.params.get("_meta")
        meta = meta if isinstance(meta, dict) else {}
        version = envelope.headers.get("mcp-protocol-version")
        if _VERSION not in meta and (not version or version in HANDSHAKE_VERSIONS):
            return await self._after_handshake(call, caller)
        _check_envelope(call, meta, envelope.headers)
        result = await self._stateless(call, caller, meta[_CAPABILITIES])
        return {"resultType": "complete", **result, "_meta": {_SERVER_INFO: self._info}}

    async def _after_handshake(self, call: Call, caller: Caller) -> Json:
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
                return await self._tools.call(call.params, caller, elicits=False)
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
                try:
                    return await self._tools.call(call.params, caller, elicits=elicits)
                except BadArguments as error:
                    # As a result it reaches the model, which can then correct its call.
                    return {"content": [{"type": "text", "text": error.message}], "isError": True}
        raise unknown_method(call.method, status=404)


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
