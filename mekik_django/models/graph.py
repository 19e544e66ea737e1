"""The state of an ilmek graph: its checkpoints, and the journal of the superstep under way."""

from django.db import models

from mekik_django.models.conversations import Conversation


class Checkpoint(models.Model):
    """The latest is the one with the highest id, never the one with the latest time."""

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="checkpoints")
    document = models.TextField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.conversation_id}, checkpoint {self.pk}"


class JournalEntry(models.Model):
    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="journal", db_index=False)
    #: Of the task id and the key, which `name` holds as a JSON pair.
    digest = models.CharField(max_length=64)
    name = models.TextField()
    value = models.TextField()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["conversation", "digest"], name="mekik_journal_key")]

    def __str__(self) -> str:
        return self.name
