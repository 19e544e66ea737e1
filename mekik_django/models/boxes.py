"""What waits to come into a conversation, and what waits to go out of it.

Neither foreign key has a constraint, because release 0.1.0 deletes a conversation without these rows.
"""

from functools import cached_property
from typing import cast

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from mekik_django.engine.rules.records import Delivery, Mail, MailKind
from mekik_django.ilmek import codec
from mekik_django.models.conversations import Conversation, cascade_unread


class MailboxEntry(models.Model):
    """`engine.rules.records.Mail` explains the fields."""

    conversation = models.ForeignKey(
        Conversation, cascade_unread, related_name="mailbox", db_index=False, db_constraint=False
    )
    mail_key = models.CharField(max_length=64, unique=True)
    kind = models.CharField(max_length=8)
    time = models.BigIntegerField()
    document = models.TextField()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["conversation", "kind"], name="mekik_mailbox_kind")]

    def __str__(self) -> str:
        return f"{self.conversation_id}, {self.kind}"

    @cached_property
    def record(self) -> Mail:
        return Mail(self.mail_key, cast(MailKind, self.kind), self.time, codec.loads(self.document))


class OutboxEntry(models.Model):
    """`engine.rules.records.Delivery` explains the fields."""

    conversation = models.ForeignKey(Conversation, cascade_unread, related_name="outbox", db_constraint=False)
    delivery_key = models.CharField(max_length=64, unique=True)
    target = models.CharField(max_length=255)
    event_id = models.CharField(max_length=64)
    name = models.CharField(max_length=32)
    document = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)
    due = models.BigIntegerField(null=True, blank=True)
    attempts = models.IntegerField(default=0)
    holder = models.CharField(max_length=64, blank=True)
    error = models.TextField(blank=True)

    class Meta:
        verbose_name = _("undelivered event")
        verbose_name_plural = _("undelivered events")
        default_permissions = ("view", "change")

    def __str__(self) -> str:
        return self.event_id

    @cached_property
    def record(self) -> Delivery:
        plain = ("conversation_id", "target", "event_id", "name", "due", "attempts", "holder", "error")
        fields = {name: getattr(self, name) for name in plain}
        return Delivery(self.delivery_key, data=codec.loads(self.document), **fields)
