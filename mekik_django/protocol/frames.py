"""The frames that a server sends (PROTOCOL.md §3).

Builders leave `seq` out: the store gives it when the frame is committed.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

Frame = dict[str, Any]

PROTOCOL = "mekik/1"

_PERSISTENT_TYPES = frozenset({"text", "tool_call", "skill", "genui", "interrupt", "interrupt_resolved"})
_TRANSIENT_TYPES = frozenset(
    {"welcome", "genui_components", "skills", "run", "error", "typing", "text_receipt"}
)
_CLIENT_TYPES = frozenset({"hello", "resume", "genui_event", "client_tools", "client_skills", "abort"})
#: The protocol's own frame types. Of these, only `text` may be the type of a message.
RESERVED_TYPES = _PERSISTENT_TYPES | _TRANSIENT_TYPES | _CLIENT_TYPES
#: The names of the protocol's own `event` chunks, which show nothing and which a graph may not send.
RESERVED_EVENTS = ("stream_done", "client_tool")

#: A pause's `data.event`: if staff decide it, if a typed message answers it, and if it is a wait.
STAFF_EVENT, ASK_EVENT, WAIT_EVENT = "staff_decision", "typed_answer", "waiting"

#: What a client may ask for in `hello.extensions`.
EXTENSIONS = ("receipts", "queue", "withdraw", "conversations", "heartbeat", "uploads", "runs", "events")

#: What became of a user's `text` that did not start a turn at once.
Handling = Literal["queued", "answer", "staff"]

_PAUSE_HINTS = ("ui", "actions", "event", "tool")


def is_persistent(frame: Mapping[str, Any]) -> bool:
    """Whether the frame takes a `seq` and is replayed. Messages of every type, such as cards, do."""
    kind = frame["type"]
    return kind in _PERSISTENT_TYPES or kind not in RESERVED_TYPES


def welcome_frame(
    *,
    conversation_id: str,
    user_id: str,
    connection_id: str,
    watermark: int,
    pending: Iterable[Mapping[str, Any]],
    extensions: Sequence[str] = (),
    details: Mapping[str, Any] | None = None,
) -> Frame:
    """The first frame of a connection. Each of `pending` has the `id` and `data` of an open interrupt.

    `details` are the fields that the extensions add.
    """
    return {
        "type": "welcome",
        "data": {
            "protocol": PROTOCOL,
            "conversationId": conversation_id,
            "userId": user_id,
            "connectionId": connection_id,
            "watermark": watermark,
            "pending": [{"id": pause["id"], "data": pause["data"]} for pause in pending],
            **({"extensions": list(extensions)} if extensions else {}),
            **(details or {}),
        },
    }


def run_frame(status: str, message_id: str | None = None) -> Frame:
    """`status` is `started`, `finished`, `interrupted`, `error` or `aborted`.

    `message_id` names the queued message whose turn starts.
    """
    return {"type": "run", "data": {"status": status, **({"messageId": message_id} if message_id else {})}}


def receipt_frame(text: Mapping[str, Any]) -> Frame:
    """Tells a socket that its `text` frame is stored."""
    return {
        "type": "text_receipt",
        "data": {key: text[key] for key in ("id", "seq", "handling") if key in text},
    }


def text_frame(id: str, sender: str, text: str, timestamp: int) -> Frame:
    """`sender` is `bot` or `user`; `timestamp` is in milliseconds."""
    return {"type": "text", "id": id, "from": sender, "data": {"text": text}, "timestamp": timestamp}


def message_frame(
    description: str | Mapping[str, Any], *, mint: Callable[[str], str], now: Callable[[], int]
) -> Frame | None:
    """A string or `{type, data, id?}` as a bot frame.

    Returns `None`, and mints nothing, for an empty string, a reserved type or a malformed description.
    """
    if isinstance(description, str):
        return text_frame(mint("msg"), "bot", description, now()) if description else None
    if not isinstance(description, Mapping):
        return None
    kind, data, id = description.get("type"), description.get("data"), description.get("id")
    if not (kind and isinstance(kind, str) and isinstance(data, Mapping)):
        return None
    if kind in RESERVED_TYPES and kind != "text":
        return None
    if not (id and isinstance(id, str)):
        id = mint("msg")
    return {"type": kind, "id": id, "from": "bot", "data": dict(data), "timestamp": now()}


def posted_frame(frame: Frame, author: str = "") -> Frame:
    """A bot frame, marked as one that no turn sent."""
    return {**frame, "posted": True, **({"author": author} if author else {})}


def interrupt_data(payload: Any) -> dict[str, Any]:
    """The `data` of an `interrupt` frame: the payload, with the hints of its `$mekik` beside it (§4)."""
    hints = payload.get("$mekik") if isinstance(payload, Mapping) else None
    if not isinstance(hints, Mapping):
        return {"payload": payload}
    return {
        "payload": {key: value for key, value in payload.items() if key != "$mekik"},
        **{key: hints[key] for key in _PAUSE_HINTS if hints.get(key) is not None},
    }


def interrupt_frame(id: str, data: Mapping[str, Any]) -> Frame:
    """Announces a pause. `data` comes from `interrupt_data`."""
    return {"type": "interrupt", "id": id, "data": dict(data)}


def resolved_frame(
    id: str, answer: Any, *, withdrawn: bool = False, aborted: bool = False, timed_out: bool = False
) -> Frame:
    """Announces that a pause has closed. With `aborted`, its run does not go on."""
    marks = {"withdrawn": withdrawn, "aborted": aborted, "timedOut": timed_out}
    data = {"answer": answer, **{name: True for name in marks if marks[name]}}
    return {"type": "interrupt_resolved", "id": id, "data": data}
