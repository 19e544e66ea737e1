"""A pause for an answer, which stays as the record of who decided what."""

from functools import cached_property
from typing import Any

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from mekik_django.engine.rules.records import Decision, Pause, PauseRules
from mekik_django.ilmek import codec
from mekik_django.models.conversations import Conversation


class Interrupt(models.Model):
    class State(models.TextChoices):
        OPEN = "open", _("open")
        ANSWERED = "answered", _("answered, waiting for the others")
        CLOSED = "closed", _("closed")

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="interrupts", db_index=False)
    source_key = models.CharField(max_length=64)
    occurrence = models.IntegerField()
    turn_number = models.IntegerField()
    document = models.TextField()
    permission = models.CharField(max_length=255, blank=True)
    deadline = models.BigIntegerField(null=True, blank=True)
    state = models.CharField(max_length=8, choices=State.choices, default=State.OPEN)
    opened_at = models.DateTimeField(default=timezone.now)

    decision = models.TextField(blank=True)
    door = models.CharField(max_length=16, blank=True)
    answered_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+"
    )
    answered_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        verbose_name = _("interrupt")
        verbose_name_plural = _("interrupts")
        constraints = [
            models.UniqueConstraint(
                fields=["conversation", "source_key", "occurrence"], name="mekik_interrupt_id"
            )
        ]
        indexes = [
            models.Index(fields=["state", "opened_at"], name="mekik_interrupt_inbox"),
            models.Index(fields=["conversation", "state"], name="mekik_interrupt_open"),
        ]

    def __str__(self) -> str:
        return self.interrupt_id

    @cached_property
    def record(self) -> Pause:
        decision = None
        if self.decision:
            user_pk = None if self.answered_by_id is None else str(self.answered_by_id)
            decision = Decision(door=self.door, user_pk=user_pk, stored=True, **codec.loads(self.decision))
        document = codec.loads(self.document)
        return Pause(
            conversation_id=self.conversation_id,
            occurrence=self.occurrence,
            turn=self.turn_number,
            deadline=self.deadline,
            decision=decision,
            closed=self.state == self.State.CLOSED,
            source_id=document["source_id"],
            data=document["data"],
            rules=PauseRules.from_stored(document["rules"]),
        )

    @property
    def interrupt_id(self) -> str:
        """The id on the wire, and the key of its answer in `MekikApp.answer`."""
        return self.record.id

    @property
    def payload(self) -> Any:
        return self.record.data.get("payload")

    @property
    def answer(self) -> Any:
        return self.record.decision.answer if self.record.decision else None
