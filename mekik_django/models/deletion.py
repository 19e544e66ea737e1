"""What goes with a conversation or a user, and what stays."""

from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef, Q
from django.db.models.signals import pre_delete
from django.dispatch import receiver

from mekik_django.conf import mekik_settings
from mekik_django.models.attachments import Attachment
from mekik_django.models.conversations import Conversation
from mekik_django.models.graph import LangGraphItem
from mekik_django.models.interrupts import Interrupt, Vote
from mekik_django.stores.owner_ids import owner_for, owner_key


def decided_by_staff() -> Q:
    """The interrupts that `KEEP_DECISIONS` keeps. One vote is enough, though it made no quorum."""
    voted = Q(Exists(Vote.objects.filter(interrupt=OuterRef("pk"))))
    return (~Q(permission="") & (voted | ~Q(decision=""))) | Q(door="admin")


@receiver(pre_delete, sender=Conversation)
def _delete_interrupts(instance: Conversation, using: str, **kwargs: Any) -> None:
    """A cascade would choose its rows before the lock is taken, and miss a decision made in between."""
    # The lock also keeps the writer from adding a row between the deletion of the others and this one's.
    # An update, because SQLite has no row locks and waits for its write lock only before the first read.
    Conversation.objects.using(using).filter(pk=instance.pk).update(holder="")
    interrupts = Interrupt.objects.using(using).filter(conversation=instance.pk)
    if mekik_settings().keep_decisions:
        interrupts.filter(decided_by_staff()).update(
            conversation=None,
            state=Interrupt.State.CLOSED,
            former_conversation_id=instance.pk,
            former_app=instance.app,
            former_tenant=instance.tenant,
        )
    interrupts.only("pk").delete()


@receiver(pre_delete, sender=Conversation)
def _delete_attachments(instance: Conversation, using: str, **kwargs: Any) -> None:
    """Only after the commit, since no rollback would bring a file back."""
    attachments = Attachment.objects.using(using).filter(conversation=instance.pk)
    transaction.on_commit(attachments.orphans().erase, using=using, robust=True)


def forget_user(instance: Any, using: str, **kwargs: Any) -> None:
    """For `post_delete`. By then the user's conversations are gone, so no turn can file anything more."""
    LangGraphItem.objects.using(using).filter(owner_key=owner_key(owner_for(instance.pk))).delete()
