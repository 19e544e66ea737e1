"""The files of a customer's message: sending them, and finding them again for a turn."""

from collections.abc import Sequence

from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.reading import Stores, frames_since
from mekik_django.engine.rules.records import TurnRecord
from mekik_django.protocol.attachments import files_in
from mekik_django.protocol.errors import InvalidFiles
from mekik_django.protocol.frames import Frame


def send(draft: Draft, frame: Frame) -> None:
    """Mark the message's files as sent. Each goes with one message, and may have been discarded by now."""
    if ids := [file["id"] for file in files_in(frame)]:
        unsent = draft.storage.attachments.find(draft.conversation.id, ids, unsent=True)
        if missing := [id for id in ids if id not in unsent]:
            raise InvalidFiles.missing(missing)
        draft.sent_files += ids


def of_latest_message(storage: Stores, turn: TurnRecord) -> Sequence[Frame]:
    """Those of the message that began the turn's run, or of the last typed answer that the run has had."""
    first = turn
    while first.request.answers is not None:
        first = storage.conversations.turn(turn.conversation_id, first.number - 1)
    # The commit that began this turn may hold the answer.
    frames = () if first is turn else frames_since(storage.history, first, turn.start.revision + 1)
    answers = [frame for frame in frames if frame.get("handling") == "answer"]
    return files_in(answers[-1]) if answers else first.request.files or ()
