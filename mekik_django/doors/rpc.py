"""JSON-RPC 2.0, one message at a time, with no I/O (PROTOCOL.md §13)."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mekik_django.protocol.wire import MAX_DEPTH, decode

Json = dict[str, Any]

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603


class RpcError(Exception):
    """An error response. Its message goes to the caller as it is."""

    def __init__(
        self,
        code: int,
        message: str,
        *,
        data: Any = None,
        status: int = 200,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data
        self.status = status
        self.headers = dict(headers or {})


@dataclass(frozen=True)
class Call:
    method: str
    params: Json


def read_body(body: bytes, max_depth: int = MAX_DEPTH) -> Any:
    try:
        return decode(body.decode("utf-8-sig"), max_depth=max_depth)
    except ValueError as error:
        raise RpcError(PARSE_ERROR, f"the body is not valid JSON: {error}", status=400) from None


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


def success(document: Any, result: Json) -> Json:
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
