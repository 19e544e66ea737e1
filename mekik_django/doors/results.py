"""The result of a turn for an A2A or MCP caller, read from its stored frames (PROTOCOL.md §13).

Frames hold only what the customer may see, so nothing here can reveal a staff form or its buttons.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from mekik_django.doors.door import Json
from mekik_django.doors.rpc import quote, without_none
from mekik_django.engine.ports import Storage
from mekik_django.engine.rules.questions import Pause
from mekik_django.engine.rules.reading import frames_since
from mekik_django.engine.rules.records import TurnRecord
from mekik_django.protocol.errors import Refusal
from mekik_django.protocol.fold import Message, Streamed, fold, in_order
from mekik_django.protocol.frames import ASK_EVENT, STAFF_EVENT, WAIT_EVENT, Frame

ABORTED = "The run was aborted; the conversation can be continued."


@dataclass(frozen=True)
class TurnResult:
    status: str = "running"
    reply: str = ""
    pending: list[Json] = field(default_factory=list)
    tool_calls: list[Json] = field(default_factory=list)
    skills: list[str] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    streamed: Streamed = field(default_factory=Streamed)

    @classmethod
    def refused(cls, refusal: Refusal) -> "TurnResult":
        return cls("refused", f"{refusal.code}: {refusal.message}")


def read_turn(storage: Storage, turn: TurnRecord, *, until_revision: int | None = None) -> TurnResult:
    """The turn's result, or as much as it had at a revision. It blocks."""
    status, frames, streamed = "running", [], Streamed()
    for frame in frames_since(storage.history, turn, until_revision):
        if frame["type"] != "run":
            frames.append(frame)
            streamed.add(frame)
        elif frame["data"]["status"] != "started":
            status = frame["data"]["status"]
            break
    messages = [message for message in fold(frames) if not message.is_posted]
    calls = [message.latest for message in messages if message.kind == "tool"]
    skills = [frame["data"] for frame in frames if frame["type"] == "skill"]
    return TurnResult(
        status,
        _reply(status, messages, frames, streamed),
        [pending_entry(frame["id"], frame["data"]) for frame in frames if frame["type"] == "interrupt"],
        [{key: call.get(key) for key in ("id", "name", "status")} for call in calls],
        [skill.get("name") for skill in skills if skill.get("status") == "loaded"],
        frames,
        streamed,
    )


def _reply(status: str, messages: Sequence[Message], frames: Sequence[Frame], streamed: Streamed) -> str:
    said = [message for message in messages if message.kind == "bot"]
    texts = [message for message in said if not message.is_streamed]
    if texts and status != "error" and any(message.is_paragraph for message in said):
        # A LangGraph turn may say one thing in a text and the next in a stream. Only a text that follows
        # the end of the stream is a reply that stands for all of it.
        last = texts[-1].frames[0]["seq"]
        if not any(frame.get("done") and frame["seq"] < last for frame in frames):
            return in_order(said)
    return "\n".join(message.text for message in texts) or streamed.whole


def pending_entry(interrupt_id: str, shown: Frame) -> Json:
    ui = shown.get("ui", {})
    form = ui.get("props", {}) if ui.get("component") == "genui-form" else {}
    return {"id": interrupt_id, "payload": shown.get("payload")} | without_none(
        actions=shown.get("actions"),
        tool=shown.get("tool", {}).get("name"),
        event=shown.get("event"),
        fields=_without_passwords(form.get("fields")),
        sendWith=form.get("sendWith"),
    )


def _without_passwords(fields: Any) -> Any:
    """The fields without a password's initial value. A chat masks it, but a caller's model would read it."""
    if not isinstance(fields, list):
        return fields
    return [
        without_none(**{**field, "value": None})
        if isinstance(field, dict) and field.get("type") == "password"
        else field
        for field in fields
    ]


def unanswered(open_pauses: Sequence[Pause]) -> list[Json]:
    return [pending_entry(pause.id, pause.shown) for pause in open_pauses if pause.decision is None]


def value_of(action: Json) -> Any:
    return action.get("value", action["label"])


def by_label(actions: Sequence[Json], text: str) -> Json | None:
    """The action of that label. Letter case and surrounding space count only to tell two labels apart."""
    exact = [action for action in actions if action["label"] == text]
    alike = [action for action in actions if action["label"].strip().casefold() == text.strip().casefold()]
    return exact[0] if exact else alike[0] if len(alike) == 1 else None


def is_for_caller(entry: Json) -> bool:
    return "tool" not in entry and entry.get("event") not in (STAFF_EVENT, WAIT_EVENT)


def is_question(entry: Json) -> bool:
    """Whether the caller's user could answer it, with a form or in words."""
    return is_for_caller(entry) and entry.get("event", ASK_EVENT) == ASK_EVENT


def describe_pauses(pending: Sequence[Json], option: Callable[[Json], str]) -> str:
    """A line for each pause. `option` words one of its actions."""
    return "\n".join(f"- interrupt {quote(entry['id'])}: {_describe(entry, option)}" for entry in pending)


def _describe(entry: Json, option: Callable[[Json], str]) -> str:
    if "tool" in entry:
        return f"a client tool call ({entry['tool']}) that only the conversation's own UI can answer"
    if entry.get("event") == WAIT_EVENT:
        return "the agent waits for something outside the conversation — nobody can answer this"
    text = plain(entry["payload"])
    if entry.get("event") == ASK_EVENT:
        return f"{text} — answer with text"
    if entry.get("event") == STAFF_EVENT:
        return f"{text} — only staff can answer this"
    if entry.get("sendWith") == "decision":
        text += (
            f' — to edit, answer {{"approved": true, "data": …}} with these fields: {quote(entry["fields"])}'
        )
    elif entry.get("fields"):
        text += f" — answer with an object of these fields: {quote(entry['fields'])}"
    if entry.get("actions"):
        text += f" — options: {', '.join(map(option, entry['actions']))}"
    return text


def goes_on_by_itself(pending: Sequence[Json]) -> bool:
    """Whether every open pause waits for staff, an event or a time, so that the caller has nothing to do."""
    return all(entry.get("event") in (STAFF_EVENT, WAIT_EVENT) for entry in pending)


def awaits_staff(pending: Sequence[Json]) -> bool:
    return any(entry.get("event") == STAFF_EVENT for entry in pending)


def plain(value: Any) -> str:
    return value if isinstance(value, str) else quote(value)
