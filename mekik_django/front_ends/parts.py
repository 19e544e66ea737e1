"""A transcript as the parts that a front end draws: texts, tool calls, questions and data.

A front end knows no pauses, only tool calls that wait for approval. So a yes-or-no question is shown as such
a call. When the approved tool then runs, its trace (its `tool_call` frames) updates that same call.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from mekik_django.engine.rules.answers import is_approved, yes_or_no
from mekik_django.engine.rules.component_events import ACCEPTED
from mekik_django.engine.rules.questions import buttons_in
from mekik_django.front_ends.repeats import Repeats
from mekik_django.protocol.attachments import files_in
from mekik_django.protocol.fold import is_token, place_of
from mekik_django.protocol.frames import ASK_EVENT, STAFF_EVENT, WAIT_EVENT, Frame

NO_RESULT = "the run ended before this call reported back"
EDITED = "its arguments were edited, so it did not run with these"

Outcome = Literal["open", "approved", "rejected", "answered", "withdrawn", "timed_out"]


@dataclass(frozen=True)
class Text:
    id: str
    role: Literal["user", "assistant"]
    text: str
    #: The member of staff who wrote it.
    author: str = ""
    #: Whether more tokens may be added to it.
    is_open: bool = False


@dataclass(frozen=True)
class Question:
    """A pause. `shown` is the `data` of its `interrupt` frame."""

    id: str
    shown: Frame
    outcome: Outcome = "open"

    @property
    def waits_for(self) -> Literal["customer", "staff", "event"]:
        event = self.shown.get("event")
        return "staff" if event == STAFF_EVENT else "event" if event == WAIT_EVENT else "customer"

    @property
    def payload(self) -> Mapping[str, Any]:
        payload = self.shown.get("payload")
        return payload if isinstance(payload, Mapping) else {"title": payload}

    @property
    def title(self) -> str:
        title = self.payload.get("title")
        return title if isinstance(title, str) else ""

    @property
    def choices(self) -> list[Any]:
        return [value for _, value in buttons_in(self.shown)]

    @property
    def is_yes_or_no(self) -> bool:
        """Whether its buttons are a yes and a no, or it has no buttons and no `ui`, as in the widget."""
        if self.shown.keys() & {"event", "tool"}:
            return False
        verdicts = [yes_or_no(choice) for choice in self.choices]
        return verdicts in ([True, False], [False, True]) or not (verdicts or "ui" in self.shown)

    def answer(self, approved: bool, reason: str = "") -> Any:
        """The value of the button for yes, or of the one for no."""
        choices = self.choices or ["Approve", "Cancel"]
        value = next((choice for choice in choices if yes_or_no(choice) is approved), {"approved": approved})
        return {**value, "reason": reason} if reason and isinstance(value, Mapping) else value


@dataclass(frozen=True)
class Call:
    id: str
    #: Empty for a yes-or-no question that names no tool.
    name: str
    input: Any
    state: Literal["asking", "running", "completed", "failed", "denied"]
    #: Its result, or the text of its error.
    output: Any = None
    approval: Question | None = None
    #: For a front-end tool, the id of the pause that waits for the client's result.
    client_pause: str = ""


@dataclass(frozen=True)
class Data:
    id: str
    kind: Literal["component", "message", "event"]
    data: Frame


Part = Text | Question | Call | Data


class Parts:
    """Builds the parts from frames, which it must be given in order, with the `run` frames among them."""

    def __init__(self, frames: Iterable[Frame] = ()) -> None:
        #: The latest state of each part, in the order that the parts began.
        self.by_id: dict[str, Part] = {}
        #: For each part, the `seq` of the customer's latest message when the part began, or 0 if there was
        #: none.
        self.follows: dict[str, int] = {}
        #: How the latest turn ended, if it has.
        self.status = ""
        self._latest_message = 0
        #: For each run of tokens that may still grow, the id of its text.
        self._open_texts: dict[str, str] = {}
        #: For each trace that continues an approval, the id of that call.
        self._continued: dict[str, str] = {}
        #: The approved calls for which no trace has come yet.
        self._approved: list[str] = []
        #: The approvals that came with a form's fields.
        self._with_fields: set[str] = set()
        self._repeats = Repeats()
        self._latest_token = 0
        for frame in frames:
            self.add(frame)

    def add(self, frame: Frame) -> list[Part]:
        """The parts that the frame began or changed."""
        changed = [part for part in self._read(frame) if part != self.by_id.get(part.id)]
        is_token_or_update = is_token(frame) or all(part.id in self.by_id for part in changed)
        if frame["type"] == "run" or frame.get("done") or not is_token_or_update:
            changed = [*self._close_texts(), *changed]
        if frame["type"] == "run" and self.status == "interrupted":
            self._repeats.next_pass()
        elif frame["type"] == "run" and self.status:
            self._repeats = Repeats()
        for part in changed:
            self.by_id[part.id] = part
            self.follows.setdefault(part.id, self._latest_message)
        return changed

    def calls(self) -> list[Call]:
        return [part for part in self.by_id.values() if isinstance(part, Call)]

    @property
    def error(self) -> str:
        """Why the latest turn failed. The engine says that in the turn's last text, after a warning sign."""
        said = [part.text for part in self.by_id.values() if isinstance(part, Text)]
        return said[-1].removeprefix("\u26a0\ufe0f ") if said else "the turn failed"

    def _read(self, frame: Frame) -> Iterator[Part]:
        if frame["type"] == "run":
            yield from self._run(frame["data"]["status"])
            return
        kind, key = place_of(frame) or ("", "")
        own_id, chunk = f"part-{frame['seq']}", frame.get("chunk", {})
        if chunk:
            self._repeats.enter(frame["streamId"])
        if kind == "user":
            self._latest_message, self.status = frame["seq"], ""
            names = ", ".join(file["name"] for file in files_in(frame))
            yield Text(frame["id"], "user", frame["data"]["text"] or names)
        elif kind == "bot" and chunk:
            yield from self._token(key, frame["seq"], str(chunk.get("content", "")))
        elif kind == "bot":
            # A node may return as its reply the text that it has streamed.
            if frame.get("posted") or frame["data"]["text"].strip() != self._repeats.streamed.strip():
                yield Text(own_id, "assistant", frame["data"]["text"], frame.get("author", ""))
        elif kind == "tool":
            yield from self._trace(key, frame["data"])
        elif frame["type"] == "interrupt":
            yield from self._asked(Question(frame["id"], frame["data"]))
        elif frame["type"] == "interrupt_resolved":
            yield from self._resolved(frame["id"], frame["data"])
        elif kind == "card" and chunk:
            # A numeric id is unique only within its stream. A string id names one card for the whole turn.
            key = f"component {chunk['id']}" if isinstance(chunk["id"], str) else key
            content = {"component": chunk.get("component"), "props": chunk.get("props")}
            yield Data(self._repeats.card_id(key, content, own_id), "component", content)
        elif kind == "card":
            content = {"type": frame["type"], "data": frame["data"]}
            yield Data(
                self._repeats.card_id(f"message {frame.get('id')}", content, own_id), "message", content
            )
        elif kind == "note" and chunk.get("name") != ACCEPTED:
            yield Data(own_id, "event", {"name": chunk.get("name"), "payload": chunk.get("payload")})

    def _token(self, key: str, seq: int, token: str) -> Iterator[Text]:
        self._repeats.streamed += token
        self._latest_token = seq
        if key not in self._open_texts:
            repeated, token = self._repeats.without_repeats(token)
            # If the repeated text is still open, a crash cut it short, and the new tokens continue it.
            if repeated in self._open_texts.values():
                self._open_texts[key] = repeated
        if token:
            text = self.by_id.get(id := self._open_texts.setdefault(key, f"part-{seq}"))
            whole = text.text + token if isinstance(text, Text) else token
            self._repeats.note(id, whole)
            yield Text(id, "assistant", whole, is_open=True)

    def _close_texts(self) -> list[Part]:
        texts = [self.by_id[id] for id in dict.fromkeys(self._open_texts.values())]
        self._open_texts.clear()
        if held := self._repeats.release():
            texts.append(Text(f"part-{self._latest_token}", "assistant", held))
            self._repeats.note(texts[-1].id, held)
        return [replace(text, is_open=False) for text in texts if isinstance(text, Text)]

    def _trace(self, id: str, trace: Frame) -> Iterator[Call]:
        call = self.by_id.get(self._continued.get(id, id))
        if not isinstance(call, Call):
            call = Call(id, str(trace.get("name") or "tool"), trace.get("params") or {}, "running")
            approved = (each for each in self.calls() if each.id in self._approved)
            if same := next((e for e in approved if (e.name, e.input) == (call.name, call.input)), None):
                self._approved.remove(same.id)
                self._continued[id], call = same.id, same
        # A node that resumes sends its earlier traces again, so a "running" trace must not reopen an ended
        # call.
        if trace.get("status") == "completed":
            call = replace(call, state="completed", output=trace.get("result"))
        elif trace.get("status") == "error":
            call = replace(call, state="failed", output=str(trace.get("error", "")))
        yield call

    def _asked(self, question: Question) -> Iterator[Part]:
        payload = question.payload
        if question.shown.get("event") == ASK_EVENT and question.title:
            yield Text(question.id, "assistant", question.title)
        elif tool := question.shown.get("tool"):
            running = [each for each in self.calls() if each.state == "running" and not each.client_pause]
            name, input = tool.get("name"), tool.get("params") or {}
            traced = (each for each in running if (each.name, each.input) == (name, input))
            yield replace(next(traced, Call(question.id, name, input, "running")), client_pause=question.id)
        elif not question.is_yes_or_no:
            yield question
        elif isinstance(name := payload.get("tool"), str):
            # LangChain's approval middleware calls the parameters `args`.
            input = payload.get("params", payload.get("args")) or {}
            yield Call(question.id, name, input, "asking", approval=question)
        else:
            yield Call(question.id, "", payload, "asking", approval=question)

    def _resolved(self, id: str, data: Frame) -> Iterator[Part]:
        part, outcome = self.by_id.get(id), _outcome_of(data)
        if isinstance(part, Question):
            yield replace(part, outcome=outcome)
        elif isinstance(part, Call) and part.approval:
            part = replace(part, approval=replace(part.approval, outcome=outcome))
            if data.get("aborted") or not is_approved(data["answer"]):
                yield replace(part, state="denied")
            elif part.name:
                self._approved.append(id)
                if isinstance(data["answer"], Mapping) and data["answer"].get("data"):
                    self._with_fields.add(id)
                yield replace(part, state="running")
            else:
                yield replace(part, state="completed", output={"approved": True})

    def _run(self, status: str) -> Iterator[Call]:
        self.status = "" if status == "started" else status
        if status in ("started", "interrupted"):
            return
        for number, call in enumerate(calls := self.calls(), 1):
            # An approved call has no trace of its own if its arguments were edited, or if it is hidden.
            is_untraced = call.id in self._approved
            if is_untraced and call.id in self._with_fields and call.name in [c.name for c in calls[number:]]:
                yield replace(call, state="failed", output=EDITED)
            elif is_untraced and status == "finished":
                yield replace(call, state="completed", output={"approved": True})
            elif call.state == "running":
                yield replace(call, state="failed", output=NO_RESULT)
        self._approved.clear()


def _outcome_of(resolved: Frame) -> Outcome:
    if resolved.get("withdrawn") or resolved.get("aborted"):
        return "withdrawn"
    if resolved.get("timedOut"):
        return "timed_out"
    verdict = yes_or_no(resolved["answer"])
    return "answered" if verdict is None else "approved" if verdict else "rejected"
