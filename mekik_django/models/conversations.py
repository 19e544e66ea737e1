"""A conversation, its turns and its transcript."""

import json
from typing import Any

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _


def cascade_unread(collector: Any, field: Any, sub_objs: Any, using: str) -> None:
    """`CASCADE` as one statement that runs under the conversation's lock, and never loads the rows.

    The admin would otherwise list every one of them on the page that deletes a user.
    """
    collector.fast_deletes.append(sub_objs)


cascade_unread.lazy_sub_objs = True  # type: ignore[attr-defined]


class Conversation(models.Model):
    class State(models.TextChoices):
        IDLE = "idle", _("idle")
        RUNNING = "running", _("running")
        PAUSED = "paused", _("paused")
        FAILED = "failed", _("failed")

    class OwnerKind(models.TextChoices):
        USER = "user", _("Django user")
        VERIFIED = "verified", _("verified id")
        ASSERTED = "asserted", _("anonymous")

    class Takeover(models.TextChoices):
        ASKED = "asked", _("wants a person after this turn")
        WANTED = "wanted", _("wants a person")
        HELD = "held", _("with staff")

    id = models.CharField(primary_key=True, max_length=64)
    app = models.CharField(max_length=100)
    owner_kind = models.CharField(max_length=8, choices=OwnerKind.choices)
    owner_id = models.CharField(max_length=200)
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, null=True, blank=True, related_name="mekik_conversations"
    )
    tenant = models.CharField(_("tenant"), max_length=200, blank=True, default="", db_default="")
    title = models.CharField(max_length=120, blank=True)
    state = models.CharField(max_length=8, choices=State.choices, default=State.IDLE)
    last_seq = models.BigIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now)
    updated_at = models.DateTimeField(_("last activity"), default=timezone.now, db_index=True)

    # The engine's own state. `engine.rules.records.ConversationRecord` explains each field.
    revision = models.BigIntegerField(default=0)
    turn_number = models.IntegerField(default=0)
    task_id = models.CharField(max_length=64, blank=True)
    holder = models.CharField(max_length=64, blank=True)
    due = models.BigIntegerField(null=True, blank=True, db_index=True)
    attempts = models.IntegerField(default=0)
    writes = models.BigIntegerField(default=0)
    begun = models.BooleanField(default=False)
    abort_requested = models.BooleanField(default=False)
    queued = models.IntegerField(default=0, db_default=0)
    has_missed = models.BooleanField(default=False, db_default=False)
    mailbox_due = models.BigIntegerField(null=True, blank=True, db_index=True)
    outbox_due = models.BigIntegerField(null=True, blank=True, db_index=True)
    pushes = models.BooleanField(default=False, db_default=False)
    takeover = models.CharField(max_length=8, choices=Takeover.choices, blank=True, default="", db_default="")
    takeover_reason = models.CharField(max_length=200, blank=True, default="", db_default="")
    takeover_since = models.BigIntegerField(null=True, blank=True, db_index=True)
    staff_pk = models.CharField(max_length=255, blank=True, default="", db_default="")
    read_seq = models.BigIntegerField(null=True, blank=True)
    posted_seq = models.BigIntegerField(null=True, blank=True)

    class Meta:
        verbose_name = _("conversation")
        verbose_name_plural = _("conversations")
        indexes = [models.Index(fields=["owner_id"], name="mekik_conversation_owner")]

    def __str__(self) -> str:
        # Not the title: the admin's log keeps this text after the conversation is deleted.
        return self.id

    @property
    def owner_name(self) -> str:
        if self.user:
            return self.user.get_username()
        # An asserted id is all that guards its conversations, so staff see only its end.
        id = self.owner_id[-8:] if self.owner_kind == self.OwnerKind.ASSERTED else self.owner_id
        return f"{self.get_owner_kind_display()} ({id})"


class Turn(models.Model):
    """One run of the graph: on a message, a component event, the answers to a pause, or a retry."""

    conversation = models.ForeignKey(Conversation, cascade_unread, related_name="turns", db_index=False)
    number = models.IntegerField()
    door = models.CharField(max_length=16)
    request = models.TextField()
    start_seq = models.BigIntegerField()
    start_revision = models.BigIntegerField()
    client_key = models.CharField(max_length=64, null=True, blank=True)  # noqa: DJ001 (NULLs do not collide)
    task_id = models.CharField(max_length=64, blank=True)
    status = models.CharField(max_length=12, default="running")
    error = models.TextField(blank=True)
    notes = models.TextField(default="{}")
    started_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["conversation", "number"], name="mekik_turn_number"),
            models.UniqueConstraint(fields=["conversation", "client_key"], name="mekik_turn_client_key"),
        ]

    def __str__(self) -> str:
        return f"{self.conversation_id}, turn {self.number}"


class FrameBatch(models.Model):
    """The frames of one commit, one JSON text a line. A row per frame would cost four times the CPU."""

    conversation = models.ForeignKey(Conversation, cascade_unread, related_name="batches", db_index=False)
    last_seq = models.BigIntegerField()
    revision = models.BigIntegerField()
    lines = models.TextField()

    class Meta:
        default_permissions = ()
        constraints = [
            # The two grow together, so this one index serves both a watermark and a live cursor.
            models.UniqueConstraint(fields=["conversation", "last_seq", "revision"], name="mekik_batch_place")
        ]

    def __str__(self) -> str:
        return f"{self.conversation_id}, up to {self.last_seq}"

    @property
    def frames(self) -> list[dict[str, Any]]:
        """The persistent frames. The `run` frames between them are left out."""
        return [frame for frame in map(json.loads, self.lines.split("\n")) if "seq" in frame]
