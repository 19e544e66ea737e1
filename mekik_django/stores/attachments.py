"""Attachments: a row each, and the bytes in Django's file storage."""

import secrets
from collections.abc import Collection, Sequence
from typing import IO

from django.core.files import File
from django.core.files.storage import storages
from django.utils import timezone

from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.records import ConversationRecord, Unsent
from mekik_django.models import Attachment, Conversation
from mekik_django.models.attachments import storage_alias
from mekik_django.protocol import attachments
from mekik_django.protocol.errors import NotFound
from mekik_django.protocol.ids import mint
from mekik_django.stores.transactions import writing


class OrmAttachmentStore:
    def __init__(self, alias: str) -> None:
        self._alias = alias

    def find(
        self, conversation_id: str, ids: Collection[str], *, unsent: bool = False
    ) -> dict[str, attachments.Attachment]:
        rows = Attachment.objects.using(self._alias).filter(conversation=conversation_id, id__in=ids)
        # MariaDB's `=` ignores case.
        return {
            row.id: row.record for row in (rows.filter(sent_at=None) if unsent else rows) if row.id in ids
        }

    def unsent(self, usage_key: str) -> list[Unsent]:
        rows = Attachment.objects.using(self._alias).filter(usage_key=usage_key, sent_at=None)
        oldest_first = rows.exclude(conversation=None).order_by("created_at")
        return [Unsent(row.conversation_id or "", row.id, row.created_at.timestamp()) for row in oldest_first]

    def add(
        self, conversation: ConversationRecord, name: str, content_type: str, size: int, content: IO[bytes]
    ) -> attachments.Attachment:
        rows, secret = Attachment.objects.using(self._alias), secrets.token_hex(16)
        row = rows.create(
            id=mint("file"),
            conversation_id=conversation.id,
            name=name,
            content_type=content_type,
            size=size,
            usage_key=conversation.usage_key,
            storage=storage_alias(),
            path=f"mekik/{secret[:2]}/{secret}",
        )
        try:
            # A bare `File`, since cloud storages would serve an upload under the type that its client gave.
            row.path = storages[row.storage].save(row.path, File(content, secret))
            rows.filter(pk=row.pk).update(path=row.path)
            if not Conversation.objects.using(self._alias).filter(pk=conversation.id).exists():
                raise NotFound("no such conversation")
        except BaseException:
            rows.filter(pk=row.pk).update(conversation=None)
            row.erase()
            raise
        return row.record

    def discard(self, conversation_id: str, id: str) -> bool:
        rows = Attachment.objects.using(self._alias).filter(pk=id)
        with writing(self._alias):
            # Under the conversation's lock, so that it is either sent or discarded, and never both.
            list(Conversation.objects.using(self._alias).filter(pk=conversation_id).select_for_update())
            was_unsent = rows.filter(conversation=conversation_id, sent_at=None).update(conversation=None)
        if was_unsent:
            rows.erase()
        return bool(was_unsent)

    def save(self, drafts: Sequence[Draft]) -> None:
        if ids := [id for draft in drafts for id in draft.sent_files]:
            Attachment.objects.using(self._alias).filter(id__in=ids).update(sent_at=timezone.now())
