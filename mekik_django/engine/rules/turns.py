"""Every change of a turn's state, as functions over a draft.

    idle or failed --say, start, retry--> running --end--> idle, paused or failed
    paused --pauses.answer--> running
    paused --pauses.withdraw--> running or idle

A worker may run a turn only while it holds the turn's lease. A turn begins without a holder, and `claim`
gives it one. That happens in the same commit when the process that begins the turn can also run it.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from mekik_django.engine.errors import LeaseLost
from mekik_django.engine.rules import mailbox
from mekik_django.engine.rules.draft import Draft, Grant
from mekik_django.engine.rules.records import (
    ConversationRecord,
    Cursor,
    State,
    Status,
    TurnRecord,
    TurnRequest,
    one_line,
)
from mekik_django.protocol.attachments import files_in
from mekik_django.protocol.errors import BadRequest, Busy, Interrupted
from mekik_django.protocol.frames import Frame, Handling, run_frame, text_frame
from mekik_django.protocol.ids import mint
from mekik_django.protocol.wire import encode

MAX_ATTEMPTS = 3
TITLE_LENGTH = 120

_STATE_AFTER: Mapping[Status, State] = {
    "finished": "idle",
    "aborted": "idle",
    "interrupted": "paused",
    "error": "failed",
}


def say(
    draft: Draft,
    frame: Frame,
    meta: Mapping[str, Any],
    *,
    door: str,
    client_key: str | None = None,
    task_id: str = "",
) -> None:
    """Store a user's `text` frame and begin its turn."""
    before = draft.conversation.cursor
    _require_free(draft.conversation)
    store_text(draft, frame)
    request = TurnRequest(meta, text=frame["data"]["text"], files=files_in(frame) or None)
    begin_afresh(draft, request, door=door, start=before, client_key=client_key, task_id=task_id)


def store_text(draft: Draft, frame: Frame, handling: Handling | None = None) -> None:
    """Add a user's `text` frame to the transcript."""
    conversation = draft.conversation
    words = frame["data"]["text"].strip() or ", ".join(file["name"] for file in files_in(frame))
    conversation.title = conversation.title or one_line(words, TITLE_LENGTH)
    post(draft, [{**frame, "handling": handling} if handling else frame])


def start(draft: Draft, input: Any, meta: Mapping[str, Any], *, door: str) -> None:
    """Begin a turn on a graph input, with no user `text`."""
    _require_free(draft.conversation)
    begin_afresh(draft, TurnRequest(meta, input=input), door=door, start=draft.conversation.cursor)


def retry(draft: Draft, *, door: str, only: int | None = None) -> None:
    """Run a failed turn again. Its checkpoint and journal still stand, so no recorded step repeats."""
    conversation = draft.conversation
    if only not in (None, conversation.turn):
        raise BadRequest("another turn has started since")
    if conversation.state != "failed":
        raise BadRequest("only a failed turn can be retried, and only until the next one starts")
    # The caller of a task was told that it failed, so the retry is no part of that task.
    conversation.task_id = ""
    begun = conversation.begun
    begin(draft, draft.latest_turn().request, door=door, start=conversation.cursor)
    conversation.begun = begun


def require_no_staff(conversation: ConversationRecord) -> None:
    if conversation.is_with_staff:
        raise Busy("the conversation is with a member of staff")


def _require_free(conversation: ConversationRecord) -> None:
    if conversation.state == "paused":
        raise Interrupted()
    require_no_staff(conversation)
    if conversation.state == "running" or conversation.queued:
        raise Busy()


def begin_afresh(
    draft: Draft, request: TurnRequest, *, task_id: str = "", overtaken: bool = False, **details: Any
) -> None:
    """Begin a turn that does not continue a paused or failed one. `details` are passed on to `begin`."""
    conversation = draft.conversation
    draft.drop_journal = conversation.state == "failed"
    conversation.task_id = task_id
    if request.text is not None and (missed := mailbox.take_missed(draft, overtaken=overtaken)):
        request = replace(request, missed=missed)
    begin(draft, request, **details)


def begin(
    draft: Draft,
    request: TurnRequest,
    *,
    door: str,
    start: Cursor,
    client_key: str | None = None,
    message_id: str | None = None,
) -> None:
    """Add the turn, and leave it waiting for a worker. `message_id` names its message if that was queued."""
    conversation = draft.conversation
    conversation.turn += 1
    conversation.state = "running"
    conversation.due = draft.now
    conversation.attempts = 0
    conversation.begun = False
    if request.cause != draft.cause:
        request = replace(request, cause=draft.cause)
    draft.new_turn = TurnRecord(
        conversation.id, conversation.turn, door, request, start, client_key, conversation.task_id
    )
    draft.wake = True
    _report(draft, "started", message_id)


def claim(draft: Draft, lease_seconds: float) -> None:
    """Take the lease on a turn that has no holder, or whose holder let it run out."""
    conversation = draft.conversation
    if conversation.state != "running" or conversation.due is None or conversation.due > draft.now:
        return
    if conversation.abort:
        end(draft, "aborted")
        return
    if conversation.holder:
        if conversation.attempts >= MAX_ATTEMPTS:
            reason = f"the turn was cut off, and {MAX_ATTEMPTS} attempts to finish it were too"
            draft.append([encode(warning(reason, draft.now))])
            end(draft, "error", error=reason)
            return
        conversation.attempts += 1
    conversation.holder = mint("lease")
    conversation.writes = 0
    conversation.due = draft.now + int(lease_seconds * 1000)
    turn = draft.latest_turn()
    has_journal = conversation.begun or turn.request.answers is not None
    journal = draft.storage.checkpoints.journal(conversation.id) if has_journal else []
    draft.grant = Grant(conversation.copy(), turn, journal)
    draft.wake = False


def fence(draft: Draft, holder: str, lease_seconds: float) -> None:
    """Raise `LeaseLost` unless `holder` has the lease, and renew the lease once a fifth of it is used up."""
    conversation = draft.conversation
    if conversation.holder != holder:
        raise LeaseLost(f"the turn of {conversation.id} is no longer this worker's")
    lease = int(lease_seconds * 1000)
    # Not every write renews the lease, because `due` is indexed, which makes changing it costly.
    if conversation.due is None or conversation.due - draft.now < lease * 0.8:
        conversation.due = draft.now + lease


def hand_over(draft: Draft) -> None:
    """Give the lease up, so that another worker continues at once. It does not count as an attempt."""
    draft.conversation.holder = ""
    draft.conversation.due = draft.now
    draft.wake = True


def abort(draft: Draft, only: int | None = None) -> None:
    """Ask the holder to stop, or end a turn that has none. `only` names the turn that must be running."""
    conversation = draft.conversation
    if only is not None and (conversation.turn, conversation.state) != (only, "running"):
        raise BadRequest("that turn has ended")
    if conversation.state != "running":
        return
    if conversation.holder:
        conversation.abort = draft.wake = True
    else:
        end(draft, "aborted")


def end(draft: Draft, status: Status, *, error: str = "") -> None:
    """End the turn and its lease.

    Both are in the commit that carries the last `run` frame, so a client that has seen that frame is never
    told that the turn is still running.
    """
    conversation = draft.conversation
    conversation.state = _STATE_AFTER[status]
    conversation.holder = ""
    conversation.due = None
    conversation.abort = False
    draft.turn_changes.update(status=status, error=error)
    if status == "aborted":
        draft.drop_journal, draft.entries = True, []
    _report(draft, status)
    draft.notify("turn_ended", turn=conversation.turn, status=status)


def post(draft: Draft, frames: Iterable[Frame]) -> None:
    """Add frames to the transcript, whatever state the conversation is in."""
    draft.append(encode(frame) for frame in frames)
    draft.active = True


def warning(text: str, now: int) -> Frame:
    return text_frame(mint("msg"), "bot", f"\u26a0\ufe0f {text}", now)


def _report(draft: Draft, status: str, message_id: str | None = None) -> None:
    draft.append_transient(run_frame(status, message_id))
    draft.active = True
