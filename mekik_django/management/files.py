"""The part of `mekik_prune` that deletes the files which are in no message."""

from datetime import timedelta

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from mekik_django.management.selection import in_batches
from mekik_django.models import Attachment, Conversation
from mekik_django.stores.attachments import OrmAttachmentStore

#: An upload that is still unsent after so long is deleted, whatever `--days` says.
UNSENT_FOR = timedelta(days=1)


def prune_files(conversations: QuerySet[Conversation], batch_size: int, *, dry_run: bool) -> int:
    """Delete the old unsent files of these conversations, and all orphans. Returns how many.

    Orphans are left by release 0.1.0, by a crash, and by a storage that failed to delete them.
    """
    files, store = Attachment.objects.using(conversations.db), OrmAttachmentStore(conversations.db)
    unsent = files.filter(
        Exists(conversations.filter(pk=OuterRef("conversation"))),
        sent_at=None,
        created_at__lt=timezone.now() - UNSENT_FOR,
    )
    orphans = files.orphans()
    if dry_run:
        return unsent.count() + orphans.count()
    deleted = 0
    for ids in in_batches(orphans, batch_size):
        deleted += orphans.filter(id__in=ids).erase()
    for ids in in_batches(unsent, batch_size):
        deleted += sum(store.discard(row.conversation_id or "", row.id) for row in unsent.filter(id__in=ids))
    return deleted
