"""The tokens of each call to a model."""

from django.conf import settings
from django.db import models
from django.utils import timezone

from mekik_django.models.conversations import Conversation, cascade_unread


class TokenUsage(models.Model):
    """It outlives its conversation, or a customer could start a budget afresh by deleting their chats."""

    app = models.CharField(max_length=100)
    owner_kind = models.CharField(max_length=8, choices=Conversation.OwnerKind.choices)
    owner_id = models.CharField(max_length=200)
    # Without a constraint, because release 0.1.0 deletes a user without these rows.
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        cascade_unread,
        null=True,
        blank=True,
        related_name="mekik_token_usage",
        db_constraint=False,
    )
    tenant = models.CharField(max_length=200, blank=True)
    conversation_id = models.CharField(max_length=64)
    turn_number = models.IntegerField()
    model = models.CharField(max_length=200, blank=True)
    input_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    is_estimate = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)
    #: The date of `created_at` in `TIME_ZONE`.
    day = models.DateField(db_index=True)
    #: `engine.rules.records.ConversationRecord.usage_key`
    usage_key = models.CharField(max_length=64)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["usage_key", "created_at"], name="mekik_usage_budget")]

    def __str__(self) -> str:
        return f"{self.conversation_id}, turn {self.turn_number}"
