"""The files of a customer's message: sending them, and finding them again for a turn."""

from collections.abc import Sequence

from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.reading import Stores, frames_since
from mekik_django.engine.rules.records import TurnRecord
from mekik_django.protocol.attachments import files_in
from mekik_django.protocol.errors import InvalidFiles
from mekik_django.protocol.frames import Frame


def send(draft: Draft, frame: Frame) -> None:
    """Mark the message's files as sent, or raise `InvalidFiles`.

    The door has checked them, but not under the lock. Since then a file may have been discarded, or sent with
    another message.
    """
    if ids := [file["id"] for file in files_in(frame)]:
        unsent = draft.storage.attachments.find(draft.conversation.id, ids, unsent=True)
        if missing := [id for id in ids if id not in unsent]:
            raise InvalidFiles.missing(missing)
        draft.sent_files += ids


def of_latest_message(storage: Stores, turn: TurnRecord) -> Sequence[Frame]:
    """The files of the latest typed answer in the turn's run, or else of the message that began the run.

    A run spans several turns if it has paused.
    """
    first = turn
    while first.request.answers is not None:
        first = storage.conversations.turn(turn.conversation_id, first.number - 1)
    # The commit that began this turn is read too, because a typed answer is stored in it.
    frames = () if first is turn else frames_since(storage.history, first, turn.start.revision + 1)
    answers = [frame for frame in frames if frame.get("handling") == "answer"]
    return files_in(answers[-1]) if answers else first.request.files or ()
