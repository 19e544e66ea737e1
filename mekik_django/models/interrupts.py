"""A pause for an answer, which stays with its votes as the record of who decided what."""

import re
from functools import cached_property
from typing import Any, cast

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from mekik_django.engine.rules import questions
from mekik_django.engine.rules.questions import Pause, PauseRules
from mekik_django.engine.rules.records import digest
from mekik_django.ilmek import codec
from mekik_django.integration.forms import with_primary_keys
from mekik_django.models.conversations import Conversation


class InterruptQuerySet(models.QuerySet["Interrupt"]):
    def find(self, conversation_id: str, interrupt_id: str) -> "Interrupt":
        """The one with this id on the wire, also if it outlived its conversation. Raises `DoesNotExist`."""
        repeated = re.fullmatch(r"(.*)~([1-9][0-9]{0,8})", interrupt_id, re.DOTALL)
        source_id, occurrence = (repeated[1], int(repeated[2])) if repeated else (interrupt_id, 1)
        rows = self.filter(source_key=digest(source_id), occurrence=occurrence)
        kept = rows.filter(conversation=None, former_conversation_id=conversation_id)
        return rows.filter(conversation=conversation_id).first() or kept.get()


class Interrupt(models.Model):
    class State(models.TextChoices):
        OPEN = "open", _("open")
        ANSWERED = "answered", _("answered, waiting for the others")
        CLOSED = "closed", _("closed")

    class Use(models.TextChoices):
        USED = "used", _("used")
        NOT_USED = "not_used", _("not used, because the question had changed")
        CHANGED = "changed", _("used, though the question changed")
        DROPPED = "dropped", _("not used, because the request was withdrawn")

    #: `deletion.py` deletes the row with its conversation, or keeps it and fills the `former_` fields.
    conversation = models.ForeignKey(
        Conversation, models.DO_NOTHING, null=True, related_name="interrupts", db_index=False
    )
    source_key = models.CharField(max_length=64)
    occurrence = models.IntegerField()
    turn_number = models.IntegerField()
    document = models.TextField()
    permission = models.CharField(max_length=255, blank=True)
    object_model = models.CharField(max_length=255, blank=True, default="", db_default="")
    object_pk = models.CharField(max_length=255, blank=True, default="", db_default="")
    #: A `wait_for` or a `sleep`, which asks nobody anything.
    is_wait = models.BooleanField(default=False, db_default=False)
    deadline = models.BigIntegerField(null=True, blank=True)
    state = models.CharField(max_length=8, choices=State.choices, default=State.OPEN)
    opened_at = models.DateTimeField(default=timezone.now)

    decision = models.TextField(blank=True)
    door = models.CharField(max_length=16, blank=True)
    answered_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+"
    )
    answered_at = models.DateTimeField(null=True, blank=True)
    use = models.CharField(max_length=8, choices=Use.choices, blank=True, default="", db_default="")

    former_conversation_id = models.CharField(max_length=64, blank=True, default="", db_default="")
    former_app = models.CharField(max_length=100, blank=True, default="", db_default="")
    former_tenant = models.CharField(max_length=200, blank=True, default="", db_default="")

    objects = InterruptQuerySet.as_manager()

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
        """Without its votes, which take a query."""
        decision = None
        if self.decision:
            user_pk = None if self.answered_by_id is None else str(self.answered_by_id)
            given = codec.loads(self.decision)
            decision = questions.Vote(door=self.door, user_pk=user_pk, stored=True, **given)
        document = codec.loads(self.document)
        return Pause(
            conversation_id=self.conversation_id or self.former_conversation_id,
            occurrence=self.occurrence,
            turn=self.turn_number,
            deadline=self.deadline,
            decision=decision,
            closed=self.state == self.State.CLOSED,
            source_id=document["source_id"],
            data=document["data"],
            rules=PauseRules.from_stored(document["rules"]),
            use=cast(questions.Use, self.use),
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


class Vote(models.Model):
    """One person's answer to an interrupt, or the server's. A deadline casts none."""

    # Neither key has a constraint, because release 0.1.0 deletes interrupts and users without their votes.
    interrupt = models.ForeignKey(Interrupt, models.CASCADE, related_name="votes", db_constraint=False)
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="+",
        db_constraint=False,
    )
    by_customer = models.BooleanField(default=False)
    door = models.CharField(max_length=16)
    created_at = models.DateTimeField(default=timezone.now)
    approved = models.BooleanField(null=True, blank=True)
    #: A NUL in it is replaced, so that it can be searched. `document` has it as it was typed.
    reason = models.TextField(blank=True)
    void = models.BooleanField(default=False)
    document = models.TextField()

    class Meta:
        default_permissions = ()
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"vote {self.pk}"

    @cached_property
    def record(self) -> questions.Vote:
        document = codec.loads(self.document)
        return questions.Vote(
            **{name: document[name] for name in ("answer", "reason", "data", "labels")},
            value=None,  # Only the deciding vote's reaches the node, and its interrupt keeps that.
            door=self.door,
            user_pk=None if self.user_id is None else str(self.user_id),
            final=not self.by_customer,
            approved=self.approved,
            void=self.void,
            stored=True,
        )

    @property
    def answer(self) -> Any:
        return self.record.answer

    @property
    def data(self) -> dict[str, Any]:
        """The form's cleaned values, with a primary key in place of each model instance."""
        return with_primary_keys(self.record.data)
