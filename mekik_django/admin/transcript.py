"""A transcript as the admin's templates show it: an excerpt, or one page with the turns that it covers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from heapq import merge
from itertools import accumulate
from typing import Any

from django.http import HttpRequest
from django.utils.safestring import SafeString

from mekik_django.admin.questions import Question
from mekik_django.admin.values import as_html, as_speech, as_time, whole_number
from mekik_django.admin.votes import votes_with_users
from mekik_django.engine.rules.records import MAX_QUEUED
from mekik_django.ilmek import codec
from mekik_django.models import Conversation, Turn
from mekik_django.protocol.attachments import files_in
from mekik_django.protocol.fold import Message, fold, is_token
from mekik_django.protocol.frames import Frame
from mekik_django.stores.transcript import frames_after, frames_before

PAGE_FRAMES = 5000
#: The most frames on a page, not counting streamed tokens: those are joined, and the rest take a line each.
PAGE_LINES = 300
BRIEF_LENGTH = 400
EXCERPT_LINES = 4
EXCERPT_FILES = 10


class Entry:
    def __init__(self, message: Message, question: Question | None = None) -> None:
        self.kind = message.kind
        self.seq: int = message.frames[0]["seq"]
        self.question = question
        self.name, self._data = _name_and_data(message)
        self.status = str(self._data.get("status", ""))
        #: "before" or "during", if the turn was stopped at this tool call. Such a call did not fail.
        self.stopped = self._data.get("stopped") if self.kind == "tool" else None
        self.author = message.author
        #: "queued" or "staff", if a customer's message waited or went to staff instead of starting a turn.
        self.handling = message.frames[0].get("handling")
        self.files = files_in(message.frames[0])
        self._message = message

    @property
    def time(self) -> datetime | None:
        first = self._message.frames[0]
        return as_time(first["timestamp"]) if "timestamp" in first else None

    @property
    def text(self) -> str:
        return as_speech(self._message.text) if self.kind == "bot" else self._message.text

    @property
    def brief(self) -> str:
        """The start of a customer's long message, or the end of the agent's, which has its question."""
        text = self._message.text
        if len(text) <= BRIEF_LENGTH:
            return self.text
        return as_speech(f"… {text[-BRIEF_LENGTH:]}") if self.kind == "bot" else f"{text[:BRIEF_LENGTH]} …"

    @property
    def details(self) -> SafeString | None:
        hidden = ["id", "name", "status"] if self.kind in ("tool", "skill") else []
        if self.stopped:
            hidden += ["stopped", "error"]
        shown = {key: value for key, value in self._data.items() if key not in hidden and value != {}}
        return as_html(shown) if shown else None


def entries_of(frames: Iterable[Frame], questions: Mapping[str, Question]) -> list[Entry]:
    """Interrupts that are not among `questions` are left out."""
    entries = []
    for message in fold(frames):
        if message.kind != "question":
            entries.append(Entry(message))
        elif question := questions.get(message.frames[0]["id"]):
            entries.append(Entry(message, question))
    return entries


@dataclass(frozen=True)
class Excerpt:
    lines: list[Entry]
    #: The latest of the files that are in none of the lines. A photo may come long before its request.
    other_files: list[Frame]


def excerpt(frames: Iterable[Frame], files: Iterable[Frame]) -> Excerpt:
    """The last few lines, and always the customer's last request with what they have written since."""
    entries = entries_of(frames, {})
    said = [entry for entry in entries if entry.kind == "user"]
    request = max((index for index, entry in enumerate(said) if not entry.handling), default=0)
    said = said[request:][-MAX_QUEUED - 1 :]
    tail = entries[-EXCERPT_LINES:]
    lines = [entry for entry in said if entry.seq < tail[0].seq] + tail
    shown = {file["id"] for line in lines for file in line.files}
    return Excerpt(lines, [file for file in files if file["id"] not in shown][-EXCERPT_FILES:])


def _name_and_data(message: Message) -> tuple[str, dict[str, Any]]:
    if message.kind in ("tool", "skill"):
        # The first frame of a call has its parameters, and the last its result.
        data = {key: value for frame in message.frames for key, value in frame["data"].items()}
        return data.get("name") or "", data
    if (type := message.frames[0]["type"]) != "genui":
        return type, message.latest
    name, key = ("component", "props") if message.kind == "card" else ("name", "payload")
    value = message.latest.get(key)
    data = value if isinstance(value, dict) else {} if value is None else {key: value}
    return message.latest.get(name, ""), data


@dataclass(frozen=True)
class Usage:
    models: frozenset[str] = frozenset()
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.models | other.models,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
        )

    def __bool__(self) -> bool:
        return bool(self.input_tokens or self.output_tokens)

    @property
    def model_names(self) -> str:
        return ", ".join(sorted(self.models - {""}))


@dataclass
class TurnLine:
    turn: Turn
    kind = "turn"

    @property
    def seq(self) -> float:
        return self.turn.start_seq + 0.5

    @cached_property
    def usage(self) -> Usage:
        calls = (note for key, note in codec.loads(self.turn.notes).items() if key.startswith("usage:"))
        return sum(map(_usage, calls), Usage())


class Transcript:
    """One page of a transcript: the last, or the one before or after the `seq` in `?before=` or `?after=`."""

    def __init__(
        self, request: HttpRequest, conversation: Conversation, *, before: int | None = None
    ) -> None:
        end, alias = conversation.last_seq, conversation._state.db
        after = whole_number(request.GET.get("after", ""))
        if after is not None and after < end:
            frames = _page(frames_after(conversation, after, PAGE_FRAMES), end)
        else:
            before = max(whole_number(request.GET.get("before", "")) or before or end + 1, 2)
            frames = _page(frames_before(conversation, before, PAGE_FRAMES)[::-1], 1)[::-1]
        self.first: int = frames[0]["seq"] if frames else 1
        self.last: int = frames[-1]["seq"] if frames else end
        self.has_earlier, self.has_later = self.first > 1, self.last < end

        turns = conversation.turns.using(alias).defer("request").order_by("number")
        # The last page includes a turn that has written nothing yet, such as a retry that has just begun.
        starts = self.first - 1, self.last - 1 if self.has_later else end
        self._turns = [TurnLine(turn) for turn in turns.filter(start_seq__range=starts)]
        under_way = turns.filter(start_seq__lt=starts[0]).values_list("number", flat=True).last() or 0
        # An answer's frame is in the turn after the one that asked, so we go back one turn for its pause.
        numbers = under_way - 1, self._turns[-1].turn.number if self._turns else under_way
        rows = (
            conversation.interrupts.using(alias)
            .filter(turn_number__range=numbers)
            .select_related("answered_by")
            .prefetch_related(votes_with_users(alias))
        )
        self._entries = entries_of(frames, {row.interrupt_id: Question(request, row) for row in rows})

    @property
    def lines(self) -> list[Entry | TurnLine]:
        lines: list[Sequence[Entry | TurnLine]] = [self._turns, self._entries]
        return list(merge(*lines, key=lambda line: line.seq))

    @property
    def usage(self) -> Usage:
        return sum((line.usage for line in self._turns), Usage())


def _page(frames: list[Frame], edge: int) -> list[Frame]:
    """As many of these frames as fit on a page, from the first. `edge` is the `seq` at which they run out.

    The page does not end inside a streamed message, unless that message fills the page alone.
    """
    lines = accumulate(not is_token(frame) for frame in frames)
    page = [frame for frame, count in zip(frames, lines, strict=True) if count <= PAGE_LINES]
    if not page or page[-1]["seq"] == edge:
        return page
    whole = max((index for index, frame in enumerate(page) if not is_token(frame)), default=len(page))
    return page[: whole + 1]


def _usage(call: Mapping[str, str | int | None]) -> Usage:
    tokens = (int(call.get(name) or 0) for name in ("input_tokens", "output_tokens"))
    return Usage(frozenset([str(call.get("model") or "")]), *tokens)
