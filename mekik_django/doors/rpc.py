"""A door that speaks JSON-RPC 2.0 (PROTOCOL.md §13)."""

import json
from abc import abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, ClassVar

from mekik_django.doors.door import Body, BodyStream, Caller, Door, Envelope, HttpError, Json, Stream

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

Result = Json | list[Json] | None


class RpcError(HttpError):
    def __init__(self, code: int, message: str, *, data: Any = None, status: int = 200) -> None:
        super().__init__(status, message)
        self.code, self.data = code, data


@dataclass(frozen=True)
class Call:
    method: str
    params: Json


class RpcDoor(Door):
    takes = "a JSON-RPC message"
    #: The error code for a body that is not declared as JSON.
    wrong_content_type: ClassVar[int] = INVALID_REQUEST

    @abstractmethod
    async def answer(self, call: Call, caller: Caller, envelope: Envelope) -> Result | Stream:
        """The call's result, or a stream of results. Raises `RpcError` or `RateLimited`."""

    def explain(self, error: RpcError, document: Any, envelope: Envelope) -> RpcError:
        """The error as the caller's version of the protocol words it."""
        return error

    async def respond(self, document: Any, caller: Caller, envelope: Envelope) -> Body | BodyStream | None:
        if (call := parse_call(document)) is None:
            return None
        result = await self.answer(call, caller, envelope)
        return (
            _successes(document, result) if isinstance(result, AsyncGenerator) else success(document, result)
        )

    def describe_error(self, error: HttpError, document: Any, envelope: Envelope) -> tuple[int, Json]:
        error = self.explain(as_rpc_error(error, self.wrong_content_type), document, envelope)
        return error.status, failure(document, error)


def as_rpc_error(error: HttpError, wrong_content_type: int = INVALID_REQUEST) -> RpcError:
    if isinstance(error, RpcError):
        return error
    if error.cause == "internal":
        return RpcError(INTERNAL_ERROR, error.message)
    codes = {"malformed": INVALID_REQUEST, "media_type": wrong_content_type, "not_json": PARSE_ERROR}
    # Neither A2A nor MCP has an error code for a refusal such as 401 or 429, and both reserve the negative
    # codes. So the HTTP status serves as the code.
    return RpcError(codes.get(error.cause, error.status), error.message, status=error.status)


async def _successes(document: Any, results: Stream) -> Stream:
    async with aclosing(results):
        async for result in results:
            yield None if result is None else success(document, result)


def parse_call(document: Any) -> Call | None:
    """The request, or `None` for a notification. Raises `RpcError`, and nothing else."""
    if not isinstance(document, dict):
        raise RpcError(INVALID_REQUEST, "request must be a JSON-RPC object")
    if document.get("jsonrpc") != "2.0" or not isinstance(document.get("method"), str):
        raise RpcError(INVALID_REQUEST, 'request must carry jsonrpc "2.0" and a method')
    if "id" not in document:
        return None
    if document["id"] is not None and id_of(document) is None:
        raise RpcError(INVALID_REQUEST, "`id` must be a string, a number or null")
    params = document.get("params")
    return Call(document["method"], params if isinstance(params, dict) else {})


def id_of(document: Any) -> str | int | float | None:
    """The id to answer with, even if the request is malformed."""
    id = document.get("id") if isinstance(document, dict) else None
    return id if isinstance(id, str | int | float) and not isinstance(id, bool) else None


def success(document: Any, result: Result) -> Json:
    return {"jsonrpc": "2.0", "id": id_of(document), "result": result}


def failure(document: Any, error: RpcError) -> Json:
    details = without_none(code=error.code, message=error.message, data=error.data)
    return {"jsonrpc": "2.0", "id": id_of(document), "error": details}


def invalid(message: str) -> RpcError:
    return RpcError(INVALID_PARAMS, message)


def unknown_method(method: str, *, status: int = 200) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, f"method not found: {method}", status=status)


def quote(value: Any) -> str:
    """A value as compact JSON, for a sentence."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def without_none(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
