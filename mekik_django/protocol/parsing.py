"""The frames that a client sends, from text to frozen values (PROTOCOL.md §3).

A required field that is missing or mistyped is a `BadRequest`. An optional one that is mistyped counts as
absent, except the `scope` of a `genui_event`, which decides who hears it. Unknown fields are ignored.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from mekik_django.protocol.errors import BadRequest
from mekik_django.protocol.wire import MAX_DEPTH, OverLimit, clean_id, decode

T = TypeVar("T")

_QUERY_WATERMARK = re.compile(r"[0-9]{1,100}")
_MAX_ECHO = 200
_MAX_LISTED_IDS = 200


@dataclass(frozen=True)
class Hello:
    """Who the client says it is, and what it already has."""

    user_id: str | None = None
    conversation_id: str | None = None
    watermark: int | None = None
    token: str | None = field(default=None, repr=False)
    meta: dict[str, Any] | None = None
    components_hash: str | None = None
    skills_hash: str | None = None
    tools: list[Any] | None = None
    skills: list[Any] | None = None
    extensions: list[Any] | None = None

    @classmethod
    def from_query(cls, query: Mapping[str, str]) -> Self:
        """The four fields that a query string may carry (§2)."""
        watermark = query.get("watermark", "")
        return cls(
            user_id=clean_id(query.get("userId")),
            conversation_id=clean_id(query.get("conversationId")),
            watermark=int(watermark) if _QUERY_WATERMARK.fullmatch(watermark) else None,
            token=query.get("token") or None,
        )

    def over(self, other: "Hello") -> "Hello":
        """This hello, with its absent fields taken from `other`."""
        return replace(other, **{name: value for name, value in vars(self).items() if value is not None})


@dataclass(frozen=True)
class Text:
    """A user's turn. `id` is the client's own, which makes a resend safe."""

    text: str
    id: str | None = None
    meta: dict[str, Any] | None = None
    #: The ids of uploads, as the client sent them.
    files: list[Any] | None = None


@dataclass(frozen=True)
class Resume:
    """Answers, by interrupt id."""

    answers: dict[str, Any]
    meta: dict[str, Any] | None = None


@dataclass(frozen=True)
class GenuiEvent:
    """Something that the user did in a component (§10)."""

    stream_id: str
    event_type: str
    scope: str | None = None
    component: str | None = None
    payload: Any = None
    #: If the event has an id, the client is told when it is refused.
    id: str | None = None
    #: Any JSON. If the event has an id and is accepted, this is stored in the transcript with that fact.
    keep: Any = None


@dataclass(frozen=True)
class ClientTools:
    """The socket's whole set of tools. The entries are as the client sent them (§11)."""

    tools: list[Any]


@dataclass(frozen=True)
class ClientSkills:
    """The socket's whole set of skills. The entries are as the client sent them (§12)."""

    skills: list[Any]


@dataclass(frozen=True)
class Abort:
    """Stop the running turn."""


@dataclass(frozen=True)
class Withdraw:
    """Take back the request that is paused. With an `id`, only while that pause is open."""

    id: str | None = None


@dataclass(frozen=True)
class Survey:
    """The user's rating of the conversation."""

    rating: float
    comment: str | None = None
    kind: str | int | None = None


@dataclass(frozen=True)
class ListConversations:
    """Asks for the owner's conversations. An anonymous owner names those that they know of."""

    ids: tuple[str, ...] = ()


@dataclass(frozen=True)
class Read:
    """The user has seen the transcript up to this `seq`."""

    seq: int


@dataclass(frozen=True)
class Ping:
    """Asks for a sign of life."""


@dataclass(frozen=True)
class UploadTicket:
    """Asks for the means to upload and fetch this conversation's files."""


#: Frames that a client sends on its own, without the user doing anything. A failure to serve one is not
#: reported, because the client would take the `error` for a refusal of what the user last sent.
Chore = ListConversations | Read | Ping | UploadTicket
ClientFrame = (
    Hello | Text | Resume | GenuiEvent | ClientTools | ClientSkills | Abort | Withdraw | Survey | Chore
)


def parse_frame(text: str, *, max_depth: int = MAX_DEPTH) -> ClientFrame:
    """Read one text message. Raises `BadRequest`, and nothing else, whatever the text."""
    try:
        frame = decode(text, max_depth=max_depth)
    except OverLimit as error:
        raise BadRequest(f"frame is over a limit: {error}") from None
    except ValueError:
        raise BadRequest("frame is not valid JSON") from None
    if not isinstance(frame, dict):
        raise BadRequest("frame must be a JSON object")
    kind = frame.get("type")
    if not (isinstance(kind, str) and kind in _PARSERS):
        shown = (
            json.dumps(kind, ensure_ascii=False, separators=(",", ":")) if "type" in frame else "undefined"
        )
        raise BadRequest(f"unknown or missing frame type {shown[:_MAX_ECHO]}")
    return _PARSERS[kind](frame)


def _optional(value: object, kind: type[T]) -> T | None:
    return value if isinstance(value, kind) else None


def _required(value: object, kind: type[T], message: str) -> T:
    if not isinstance(value, kind):
        raise BadRequest(message)
    return value


def _watermark(value: object) -> int | None:
    # JSON has one kind of number, so 3.0 is 3. `type` rather than `isinstance`, since True is an int.
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if type(value) is int and value >= 0 else None


def _hello(frame: dict[str, Any]) -> Hello:
    return Hello(
        user_id=clean_id(frame.get("userId")),
        conversation_id=clean_id(frame.get("conversationId")),
        watermark=_watermark(frame.get("watermark")),
        token=_optional(frame.get("token"), str) or None,
        meta=_optional(frame.get("meta"), dict),
        components_hash=_optional(frame.get("componentsHash"), str),
        skills_hash=_optional(frame.get("skillsHash"), str),
        tools=_optional(frame.get("tools"), list),
        skills=_optional(frame.get("skills"), list),
        extensions=_optional(frame.get("extensions"), list),
    )


def _text(frame: dict[str, Any]) -> Text:
    data = _optional(frame.get("data"), dict) or {}
    text = _required(data.get("text"), str, "text frame requires data.text: string")
    meta, files = _optional(frame.get("meta"), dict), _optional(data.get("files"), list)
    return Text(text, clean_id(frame.get("id")), meta, files)


def _resume(frame: dict[str, Any]) -> Resume:
    answers = _required(frame.get("answers"), dict, "resume frame requires answers: object")
    return Resume(answers, _optional(frame.get("meta"), dict))


def _genui_event(frame: dict[str, Any]) -> GenuiEvent:
    stream_id, event_type, scope = frame.get("streamId"), frame.get("eventType"), frame.get("scope")
    if not (isinstance(stream_id, str) and isinstance(event_type, str)):
        raise BadRequest("genui_event requires streamId and eventType strings")
    if scope not in (None, "component", "graph"):
        raise BadRequest('genui_event scope must be "component" or "graph"')
    component = _optional(frame.get("component"), str)
    id = clean_id(frame.get("id"))
    keep = frame.get("keep") if id and clean_id(stream_id) else None
    return GenuiEvent(stream_id, event_type, scope, component, frame.get("payload"), id, keep)


def _client_tools(frame: dict[str, Any]) -> ClientTools:
    return ClientTools(_required(frame.get("tools"), list, "client_tools frame requires tools: array"))


def _client_skills(frame: dict[str, Any]) -> ClientSkills:
    return ClientSkills(_required(frame.get("skills"), list, "client_skills frame requires skills: array"))


def _survey(frame: dict[str, Any]) -> Survey:
    rating, kind = frame.get("rating"), frame.get("kind")
    if isinstance(rating, bool) or not isinstance(rating, int | float):
        raise BadRequest("survey frame requires rating: number")
    return Survey(rating, _optional(frame.get("comment"), str), kind if type(kind) in (str, int) else None)


def _list_conversations(frame: dict[str, Any]) -> ListConversations:
    given = (_optional(frame.get("ids"), list) or [])[:_MAX_LISTED_IDS]
    return ListConversations(tuple(filter(None, map(clean_id, given))))


_PARSERS: dict[str, Callable[[dict[str, Any]], ClientFrame]] = {
    "hello": _hello,
    "text": _text,
    "resume": _resume,
    "genui_event": _genui_event,
    "client_tools": _client_tools,
    "client_skills": _client_skills,
    "abort": lambda frame: Abort(),
    "withdraw": lambda frame: Withdraw(_optional(frame.get("id"), str)),
    "survey": _survey,
    "list_conversations": _list_conversations,
    "read": lambda frame: Read(_watermark(frame.get("seq")) or 0),
    "ping": lambda frame: Ping(),
    "upload_ticket": lambda frame: UploadTicket(),
}
