"""Taking an uploaded file into a conversation, within the app's limits."""

import time
from typing import Any

from django.core.files import File

from mekik_django.engine.app import App
from mekik_django.engine.rules.reading import AttachmentStore
from mekik_django.engine.rules.records import ConversationRecord, one_line
from mekik_django.engine.uploads import Uploads
from mekik_django.protocol.attachments import Attachment
from mekik_django.protocol.errors import BadRequest, RateLimited
from mekik_django.uploads.file_types import HEAD_BYTES, identify

#: An owner's unsent files are limited to this many times `max_files`, the limit for one message.
UNSENT_MESSAGES = 4
#: When that limit is reached, an unsent file of this age counts as forgotten, and is deleted to make room.
FORGOTTEN_SECONDS = 3600
MAX_NAME_LENGTH = 200


class FileTooLarge(BadRequest):
    code = "file_too_large"

    def __init__(self, uploads: Uploads) -> None:
        super().__init__(f"a file may have at most {uploads.max_bytes} bytes")


class FileEmpty(BadRequest):
    code = "file_empty"


class WrongFileType(BadRequest):
    code = "file_type"


class TooManyFiles(RateLimited):
    code = "too_many_files"


def limits_of(app: App) -> Uploads:
    if app.options.uploads is None:
        raise BadRequest("this app takes no files; give it uploads=Uploads(...)")
    return app.options.uploads


def take(app: App, conversation: ConversationRecord, file: "File[Any]") -> Attachment:
    """Store the file as unsent, or raise a `Refusal`. It blocks."""
    uploads, store = limits_of(app), app.storage.attachments
    if not file.size:
        raise FileEmpty("the file is empty")
    if file.size > uploads.max_bytes:
        raise FileTooLarge(uploads)
    file.seek(0)
    declared = (getattr(file, "content_type", None) or "").lower()
    found = identify(_name(file.name or ""), declared, file.read(HEAD_BYTES), uploads.types)
    if found is None:
        raise WrongFileType(f"the file is not one of these types: {', '.join(uploads.types)}")
    most = UNSENT_MESSAGES * uploads.max_files
    refusal = TooManyFiles(f"{most} files are uploaded and not sent; send or remove some, or try again later")
    if not _has_at_most(most - 1, store, conversation):
        raise refusal
    file.seek(0)
    attachment = store.add(conversation, *found, file.size, file)
    # We check again, because several uploads may have passed the first check at the same time.
    if not _has_at_most(most, store, conversation):
        store.discard(conversation.id, attachment.id)
        raise refusal
    return attachment


def _has_at_most(count: int, store: AttachmentStore, conversation: ConversationRecord) -> bool:
    """Whether the owner has at most `count` unsent files. It deletes forgotten ones to get down to that."""
    unsent = store.unsent(conversation.usage_key)
    for file in unsent[: max(0, len(unsent) - count)]:
        if file.uploaded > time.time() - FORGOTTEN_SECONDS:
            return False
        store.discard(file.conversation_id, file.id)
    return True


def _name(given: str) -> str:
    """The file's name, printable and without folders. A long one loses its middle, to keep its extension."""
    name = one_line(given.replace("\\", "/").rpartition("/")[2], len(given)).strip().rstrip(". ")
    return (
        name if len(name) <= MAX_NAME_LENGTH else f"{name[: MAX_NAME_LENGTH - 21]}…{name[-20:]}"
    ) or "file"
