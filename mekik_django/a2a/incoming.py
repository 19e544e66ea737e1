"""A caller's message: checking it, and what it says. Messages are kept in the shape of version 0.3."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Any

from mekik_django.doors.door import Json
from mekik_django.doors.results import by_label, is_for_caller, value_of
from mekik_django.doors.rpc import invalid, without_none
from mekik_django.protocol.ids import mint


def parse_message(given: Any) -> Json:
    """The fields that A2A defines, each of its proper type. Raises `RpcError`."""
    if not isinstance(given, dict):
        raise invalid("`message` is required")
    if given.get("role") not in ("user", "agent"):
        raise invalid('`message.role` must be "user" or "agent"')
    if not isinstance(given.get("parts"), list) or not given["parts"]:
        raise invalid("`message.parts` must be a non-empty array")
    parts = [_part(part, f"message.parts[{index}]") for index, part in enumerate(given["parts"])]
    for name in "taskId", "contextId", "messageId":
        if not isinstance(given.get(name), str | None):
            raise invalid(f"`message.{name}` must be a string")
    return without_none(
        kind="message",
        messageId=given.get("messageId") or mint("message"),
        role=given["role"],
        parts=parts,
        taskId=given.get("taskId") or None,
        contextId=given.get("contextId") or None,
        metadata=_metadata(given, "message"),
        referenceTaskIds=_strings(given, "referenceTaskIds"),
        extensions=_strings(given, "extensions"),
    )


def text_of(message: Json) -> str:
    return "\n".join(part["text"] for part in message["parts"] if part["kind"] == "text").strip()


def answers_in(message: Json, pending: Sequence[Json]) -> Json:
    """The message as answers by interrupt id, in any of the three ways of PROTOCOL.md §14."""
    data = [part["data"] for part in message["parts"] if part["kind"] == "data"]
    if data and isinstance(data[0], dict) and isinstance(data[0].get("answers"), dict):
        return dict(data[0]["answers"])
    if not pending:
        raise invalid("the task has no open interrupt to answer")
    # If no open pause is for the caller, the answer goes to another one, such as a staff pause. The engine
    # then refuses it, and tells the caller why.
    entry, *others = [entry for entry in pending if is_for_caller(entry)] or pending[:1]
    if others:
        raise invalid(
            f"the task has {len(others) + 1} open interrupts; answer them all with a data part "
            '{"answers": {<id>: <answer>}}'
        )
    if data:
        return {entry["id"]: data[0]}
    if text := text_of(message):
        action = by_label(entry.get("actions", ()), text)
        return {entry["id"]: value_of(action) if action else text}
    raise invalid("message needs a text or data part to answer the open interrupt")


def _part(part: Any, place: str) -> Json:
    if not isinstance(part, dict):
        raise invalid(f"{place} must be an object")
    match part:
        case {"kind": "text", "text": str(text)}:
            content: Json = {"text": text}
        case {"kind": "data", "data": data} if data is not None:
            content = {"data": data}
        case {"kind": "file", "file": dict(file)}:
            content = {"file": _file(file, place)}
        case _:
            raise invalid(f"{place} must be a text, data or file part")
    return without_none(kind=part["kind"], **content, metadata=_metadata(part, place))


def _file(given: Json, place: str) -> Json:
    file = without_none(**{name: given.get(name) for name in ("name", "mimeType", "bytes", "uri")})
    if ("bytes" in file) == ("uri" in file) or not all(isinstance(value, str) for value in file.values()):
        raise invalid(f"{place} must hold either a file's bytes or its address, as a string")
    if "bytes" in file:
        # ProtoJSON lets a sender use either alphabet and leave the padding out; `base64` wraps its lines.
        digits = "".join(file["bytes"].split()).rstrip("=")
        try:
            content = b64decode(digits + "=" * (-len(digits) % 4), altchars=b"-_", validate=True)
        except ValueError:
            raise invalid(f"the bytes of {place} are not base64") from None
        file["bytes"] = b64encode(content).decode()
    return file


def _metadata(holder: Json, place: str) -> Json | None:
    metadata = holder.get("metadata")
    if not isinstance(metadata, dict | None):
        raise invalid(f"`{place}.metadata` must be an object")
    return metadata


def _strings(message: Json, name: str) -> list[str] | None:
    items = message.get(name)
    if items is None or (isinstance(items, list) and all(isinstance(item, str) for item in items)):
        return items
    raise invalid(f"`message.{name}` must be an array of strings")
