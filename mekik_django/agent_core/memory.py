"""What an agent remembers between turns.

The history is a list of exchanges, `{task, turn, messages}`, in a state channel. It grows and shrinks by
whole exchanges, so every tool call in it has its result. It holds only text, so a file is kept as its label.
A model's thinking is left out, because it is valid only with the same system prompt and earlier exchanges,
which the next turn may not have.

A turn that fails or is aborted writes no state, though its tools may have moved money. This module calls such
a turn *lost*. So that the agent still knows of it, each input and each call is also stored as a *note* of its
turn as it happens, and `look_back` adds the notes of lost turns to the history.
"""

import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mekik_django.agent_core.attachments import labelled
from mekik_django.agent_core.blocks import Content, Input, as_content, in_words
from mekik_django.agent_core.text import as_text
from mekik_django.engine.rules.records import TurnRecord
from mekik_django.engine.scope import TurnScope, current_turn
from mekik_django.ilmek import idempotency_key
from mekik_django.mekik.context import Context
from mekik_django.protocol.attachments import described
from mekik_django.protocol.history import Said

#: Plain text and calls, which any provider takes. `from_user`, `from_assistant` and `from_tool` make them.
Message = dict[str, Any]
Exchange = dict[str, Any]
#: What an earlier turn stored, or what `mekik.history` gives.
History = Sequence[Exchange] | Sequence[Said]

MAX_EXCHANGES = 20
MAX_CHARACTERS = 60_000
#: The most characters in one remembered message, in one remembered tool result, and in one value of a note.
MAX_TEXT, MAX_REMEMBERED_RESULT, MAX_NOTED = 8_000, 2_000, 500
#: How far `look_back` looks for turns that were cut off.
MAX_TURNS = 50

NO_RESULT = "No result was recorded. The call may have taken effect: check before you try it again."
CUT_OFF = "[This turn was cut off here, so the user may not know how any calls above ended.]"
#: Some providers refuse a conversation in which the assistant speaks first, as it does after a post.
OPENING = "(The conversation begins.)"
DECLINED = "[A message is left out here, because the model declined to go on.]"
#: What stands in for a call's result after a refusal, by the call's status.
WITHHELD = {
    "success": "The call ran and succeeded: do not repeat it. Its result and some arguments are left out.",
    "error": "The call failed, but may have taken effect. Its error and some arguments are left out.",
}
_NUMBER_OR_ID = re.compile(r"(?=.*\d)[\w.-]{1,40}")


@dataclass(frozen=True)
class Past:
    """The conversation so far, and the new input."""

    earlier: list[Exchange]
    task: str
    turn: int
    input: Content

    @property
    def messages(self) -> list[Message]:
        """The messages before the input."""
        earlier = [message for exchange in self.earlier for message in exchange["messages"]]
        return [from_user(OPENING), *earlier] if earlier and earlier[0]["role"] == "assistant" else earlier

    def followed_by(self, replies: Iterable[Message], max_exchanges: int = MAX_EXCHANGES) -> list[Exchange]:
        """The value for the state channel."""
        exchange = _exchange(self.task, self.turn, [from_user(in_words(self.input)), *replies])
        return _bounded([*self.earlier, exchange], max_exchanges)


async def look_back(
    ctx: Context, history: History | None, input: Input, key: str = "", *, files: bool = True
) -> Past:
    """One step, which joins the history, the turns that were cut off since, and what the agent missed.

    With `files`, the input gets the labels of what the customer attached.
    """
    content = as_content(input)
    stored = exchanges_in(history or (), input)

    async def read() -> dict[str, Any]:
        found: dict[str, Any] = {"lost": [], "turn": 0}
        attached: Sequence[Mapping[str, Any]] = ()
        if scope := current_turn.get():
            attached = await scope.files() if files else ()
            _note(ctx, input=as_text(in_words(labelled(content, attached)), MAX_NOTED), key=key)
            if history is None:
                found["lost"] = _missed_in(await _turns_of_this_run(scope), ctx.task_id)
            elif history and isinstance(history[0], Said):
                found = await _beside_what_was_said(scope, ctx.task_id, key)
            else:
                found = await _since(stored, scope, ctx.task_id, key)
        # A text is recorded, because a replay must give the model the same one. Blocks are not, since they
        # may be large, or hold an address that expires.
        if isinstance(content, str):
            return {**found, "input": labelled(content, attached)}
        return {**found, "files": attached} if attached else found

    found = await ctx.step(f"{key}:recall" if key else "recall", read)
    if refused := found.get("refused"):
        stored = exchanges_in(history or (), input, refused)
    earlier = [*stored, *found["lost"]]
    content = found.get("input") or labelled(content, found.get("files", ()))
    return Past(_bounded(earlier, len(earlier)), ctx.task_id, found["turn"], content)


def exchanges_in(history: History, input: Input, refused: Collection[str] = ()) -> list[Exchange]:
    """The history as exchanges, whichever of its two forms it has.

    What `mekik.history` gives ends with the turn's own message, which is left out here. A message whose text
    is in `refused` is replaced by a note that says so.
    """
    stored = [each for each in history if isinstance(each, Mapping) and "task" in each]
    said = [each for each in history if isinstance(each, Said)]
    if len(history) not in (len(stored), len(said)):
        raise TypeError(
            "history takes what an earlier turn's `result.history` was, `mekik.history`, or an empty list"
        )
    if said and (said[-1].role, said[-1].text) == ("user", input):
        said.pop()
    for each in said:
        if each.role == "user" or not stored:
            stored.append(_exchange("", 0, ()))
        text = text_of({"text": each.text, "files": map(described, each.files)})
        noted = {as_text(form, MAX_NOTED) for form in (text, each.text)}
        is_refused = each.role == "user" and not noted.isdisjoint(refused)
        stored[-1]["messages"] += _heard(each.role, each.author, DECLINED if is_refused else text)
    return stored


def from_user(text: str) -> Message:
    return {"role": "user", "content": as_text(text, MAX_TEXT)}


def from_assistant(text: str, calls: Sequence[Mapping[str, Any]] = ()) -> Message:
    return {
        "role": "assistant",
        "content": "" if calls and not text.strip() else as_text(text, MAX_TEXT),
        "tool_calls": [{"id": call["id"], "name": call["name"], "args": call["args"]} for call in calls],
    }


def from_tool(call: Mapping[str, Any], text: str, status: str) -> Message:
    about = {"tool_call_id": call["id"], "name": call["name"], "status": status}
    return {"role": "tool", "content": as_text(text, MAX_REMEMBERED_RESULT), **about}


def text_of(said: Mapping[str, Any]) -> str:
    """The text of a message that the agent missed, with the labels of its files."""
    return in_words(labelled(said["text"], said.get("files", ())))


def words_of(author: str, text: str) -> str:
    """The text, marked with its author if a member of staff wrote it.

    It is sent in the assistant's role. In the user's role, a customer could type the same mark.
    """
    return f"[{author}, a member of staff, wrote:] {text}" if author else text


def note_call(
    ctx: Context, id: str, name: str, arguments: Mapping[str, Any], ended: tuple[str, str] | None = None
) -> None:
    """Note that a call began, and later under the same `id` the text and the status with which it `ended`."""
    short = {
        key: value if len(as_text(value)) <= MAX_NOTED else as_text(value, MAX_NOTED)
        for key, value in arguments.items()
    }
    end = {} if ended is None else {"text": as_text(ended[0], MAX_NOTED), "status": ended[1]}
    _note(ctx, id, name=name, args=short, **end)


def note_refusal(ctx: Context) -> None:
    """Note that a provider or a guardrail refused, so that later turns do not recall the cause.

    Call it inside a step.
    """
    _note(ctx, refused=True)


def _note(ctx: Context, id: str = "", **fields: Any) -> None:
    if scope := current_turn.get():
        name = f"agent:{(id or idempotency_key())[:24]}"
        scope.note(name, {"task": ctx.task_id, "at": time.time(), **fields})


async def _since(history: Sequence[Exchange], scope: TurnScope, task: str, key: str) -> dict[str, Any]:
    """What a stored history lacks: the lost turns since its last exchange, and what the agent missed."""
    last_turn = history[-1]["turn"] if history else 0
    turns = await scope.turns(since=last_turn, limit=MAX_TURNS)
    remembered = {task, *(exchange["task"] for exchange in history)}
    missed = _missed_in([turn for turn in turns if turn.number > last_turn], task)
    return {"lost": _lost_in(turns, remembered, key) + missed, "turn": turns[-1].number}


async def _beside_what_was_said(scope: TurnScope, task: str, key: str) -> dict[str, Any]:
    """What a history from `mekik.history` needs: the calls of lost turns, and which inputs to leave out.

    That history comes from the transcript, so it has every message, even refused ones, but no tool call.
    """
    turns = await scope.turns(since=1, limit=MAX_TURNS)
    notes = _notes_of_lost(turns)
    refused_tasks = {note["task"] for note in notes if "refused" in note}
    finished = max((index for index, turn in enumerate(turns) if turn.status == "finished"), default=0)
    return {
        "lost": _lost_in(turns[finished:], {task}, key),
        "turn": turns[-1].number,
        "refused": [note["input"] for note in notes if "input" in note and note["task"] in refused_tasks],
    }


def _notes_of_lost(turns: Sequence[TurnRecord]) -> list[dict[str, Any]]:
    """The agents' notes in the turns that wrote no state, the oldest first."""
    notes: dict[str, Any] = {}
    is_lost = False
    for turn in reversed(turns):
        if turn.status != "interrupted":  # A paused turn shares the fate of the one that resumed it.
            is_lost = turn.status in ("error", "aborted")
        if is_lost:
            notes = {**turn.notes, **notes}
    ours = [{**note, "id": id[6:]} for id, note in notes.items() if id.startswith("agent:")]
    return sorted(ours, key=lambda note: note["at"])


def _lost_in(turns: Sequence[TurnRecord], remembered: set[str], key: str) -> list[Exchange]:
    """An exchange for each task of the lost turns that is not `remembered`, if it was the agent `key`'s."""
    notes = _notes_of_lost(turns)
    # Whatever a refused request held may be the cause, and would get every later request refused too.
    refused_at = max((note["at"] for note in notes if "refused" in note), default=0)
    tasks: dict[str, list[dict[str, Any]]] = {}
    for note in notes:
        if note["task"] not in remembered:
            told = _without_words(note) if note["at"] <= refused_at else note
            tasks.setdefault(note["task"], []).append(told)
    return [
        _exchange(task, turns[-1].number, _retold(noted))
        for task, noted in tasks.items()
        if key in ({note["key"] for note in noted if "key" in note} or {key})
    ]


async def _turns_of_this_run(scope: TurnScope) -> list[TurnRecord]:
    """This turn, and those before it back to the one that its pauses came from."""
    turns = await scope.turns(since=1, limit=1)
    if turns[0].request.answers is not None:
        turns = await scope.turns(since=1, limit=MAX_TURNS)
    first = max((index for index, turn in enumerate(turns) if turn.request.answers is None), default=0)
    return turns[first:]


def _missed_in(turns: Sequence[TurnRecord], task: str) -> list[Exchange]:
    """What was said before these turns without the agent hearing it, as one exchange or none."""
    # A retry has the request of the turn that failed, so the same entry may come twice.
    missed = {said["id"]: said for turn in turns for said in turn.request.missed or ()}
    messages = [
        each for said in missed.values() for each in _heard(said["role"], said["author"], text_of(said))
    ]
    return [_exchange(task, turns[-1].number, messages)] if missed else []


def _heard(role: str, author: str, text: str) -> list[Message]:
    # Some providers refuse a message without text.
    if not (words := words_of(author, text)).strip():
        return []
    return [from_user(words) if role == "user" else from_assistant(words)]


def _without_words(note: dict[str, Any]) -> dict[str, Any]:
    """The note without any text that may have caused a refusal.

    A call keeps only what stops the model from repeating it: its name, its numbers and ids, and its status.
    """
    if "input" in note:
        return {**note, "input": DECLINED}
    args = {key: each for key, each in note.get("args", {}).items() if _NUMBER_OR_ID.fullmatch(as_text(each))}
    ended = {"text": WITHHELD[note["status"]]} if "text" in note else {}
    return {**note, "args": args, **ended}


def _retold(notes: Sequence[Mapping[str, Any]]) -> Iterator[Message]:
    """The notes of one task as the messages that the agent would have remembered."""
    yield from_user(next((note["input"] for note in notes if "input" in note), "(continue)"))
    for note in notes:
        if "name" in note:
            call = {**note, "id": f"call_{note['id']}"}
            yield from_assistant("", [call])
            yield from_tool(call, note.get("text", NO_RESULT), note.get("status", "error"))
    yield from_assistant(CUT_OFF)


def _exchange(task: str, turn: int, messages: Iterable[Message]) -> Exchange:
    return {"task": task, "turn": turn, "messages": list(messages)}


def _bounded(history: Sequence[Exchange], max_exchanges: int) -> list[Exchange]:
    kept: list[Exchange] = []
    size = 0
    for exchange in reversed(history):
        size += len(as_text(exchange))
        if len(kept) >= max_exchanges or (kept and size > MAX_CHARACTERS):
            break
        kept.insert(0, exchange)
    return kept
