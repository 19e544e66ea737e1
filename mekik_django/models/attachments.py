"""The files that customers upload. Their bytes are in one of Django's file storages."""

import logging
from typing import IO

from django.conf import settings
from django.core.files.storage import storages
from django.db import models
from django.utils import timezone

from mekik_django.models.conversations import Conversation
from mekik_django.protocol import attachments

logger = logging.getLogger("mekik_django")


def storage_alias() -> str:
    """The key of `STORAGES` under which new files go."""
    return "mekik" if "mekik" in settings.STORAGES else "default"


class AttachmentQuerySet(models.QuerySet["Attachment"]):
    def orphans(self) -> "AttachmentQuerySet":
        """Those that were discarded, or whose conversation is gone."""
        return self.exclude(models.Exists(Conversation.objects.filter(pk=models.OuterRef("conversation"))))

    def erase(self) -> int:
        """Delete the files and their rows, and return how many are gone."""
        return sum(row.erase() for row in self)


class Attachment(models.Model):
    """The row is made before its file and deleted after it, so no crash leaves a file that nothing names."""

    id = models.CharField(primary_key=True, max_length=64)
    # Without a constraint, because the row outlives its conversation until the file is deleted too.
    conversation = models.ForeignKey(
        Conversation, models.DO_NOTHING, null=True, related_name="attachments", db_constraint=False
    )
    name = models.CharField(max_length=255)
    content_type = models.CharField(max_length=255)
    size = models.BigIntegerField()
    created_at = models.DateTimeField(default=timezone.now)
    sent_at = models.DateTimeField(null=True, blank=True, db_index=True)
    #: `engine.rules.records.ConversationRecord.usage_key`, by which an owner's unsent files are counted.
    usage_key = models.CharField(max_length=64, db_index=True)
    storage = models.CharField(max_length=100)
    #: Random, told to no client and without an extension, in case a web server serves the storage.
    path = models.CharField(max_length=255)

    objects = AttachmentQuerySet.as_manager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.id

    @property
    def record(self) -> attachments.Attachment:
        return attachments.Attachment(self.id, self.name, self.content_type, self.size, self.open)

    def open(self) -> IO[bytes]:
        file: IO[bytes] = storages[self.storage].open(self.path, "rb")
        return file

    def erase(self) -> bool:
        """If the storage fails, the row stays, and `mekik_prune` tries again."""
        try:
            storages[self.storage].delete(self.path)
        except Exception:
            logger.exception("The attachment %s could not be deleted from its storage", self.id)
            return False
        Attachment.objects.using(self._state.db).filter(pk=self.pk).delete()
        return True
