"""The state of a conversation's graph: ilmek's checkpoints and journal, and what is stored for LangGraph.

A row of `DjangoSaver` points to its conversation, if its thread is one, and so is deleted with it.
"""

from django.db import models

from mekik_django.models.conversations import Conversation, cascade_unread


class Checkpoint(models.Model):
    """The latest is the one with the highest id, never the one with the latest time."""

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="checkpoints")
    document = models.TextField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.conversation_id}, checkpoint {self.pk}"


class CheckpointPiece(models.Model):
    """A few kilobytes of a large checkpoint, which its next versions share. `stores.cutting` explains it.

    The foreign key has no constraint, because release 0.1.0 deletes a conversation without these rows.
    """

    class Runtime(models.TextChoices):
        ILMEK = "ilmek", "ilmek"
        LANGGRAPH = "langgraph", "LangGraph"

    conversation = models.ForeignKey(
        Conversation, cascade_unread, related_name="+", db_index=False, db_constraint=False
    )
    runtime = models.CharField(max_length=16, choices=Runtime.choices)
    #: A digest of the runtime, the conversation's id and `data`.
    name = models.CharField(max_length=32)
    opening = models.BigIntegerField()
    size = models.IntegerField()
    data = models.BinaryField()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["conversation"], name="mekik_piece_conversation")]
        constraints = [models.UniqueConstraint(fields=["name"], name="mekik_piece_name")]

    def __str__(self) -> str:
        return self.name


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


class LangGraphCheckpoint(models.Model):
    """The latest is the one with the highest id, never the one with the latest time."""

    conversation = models.ForeignKey(Conversation, models.CASCADE, null=True, blank=True, related_name="+")
    #: Digests of the first one, two and three parts of `address`.
    thread = models.CharField(max_length=64)
    namespace = models.CharField(max_length=64)
    digest = models.CharField(max_length=64, unique=True)
    #: A JSON list: the thread id, the namespace, the checkpoint's id and its parent's.
    address = models.TextField()
    encoding = models.CharField(max_length=64)
    document = models.BinaryField()
    metadata_encoding = models.CharField(max_length=64)
    metadata = models.BinaryField()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["thread"], name="mekik_langgraph_thread"),
            models.Index(fields=["namespace", "id"], name="mekik_langgraph_latest"),
        ]

    def __str__(self) -> str:
        return self.address


class LangGraphWrite(models.Model):
    """What a task wrote in the superstep after a checkpoint. It may be stored before that checkpoint is."""

    conversation = models.ForeignKey(Conversation, models.CASCADE, null=True, blank=True, related_name="+")
    thread = models.CharField(max_length=64)
    #: The checkpoint's digest.
    checkpoint = models.CharField(max_length=64)
    #: Of the task id and the index.
    digest = models.CharField(max_length=64)
    #: A JSON list: the task's path, its id, the write's index and its channel.
    address = models.TextField()
    encoding = models.CharField(max_length=64)
    value = models.BinaryField()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["thread"], name="mekik_langgraph_write_thread")]
        constraints = [models.UniqueConstraint(fields=["checkpoint", "digest"], name="mekik_langgraph_write")]

    def __str__(self) -> str:
        return self.address


class LangGraphItem(models.Model):
    """An item of a `DjangoStore`. It belongs to no conversation."""

    #: Of the namespace's labels and the key.
    digest = models.CharField(max_length=64, unique=True)
    #: A short digest of each label in turn, for a search by prefix.
    path = models.CharField(max_length=160, db_index=True)
    #: These three are JSON.
    namespace = models.TextField()
    key = models.TextField()
    value = models.TextField()
    #: `stores.owner_ids.owner_key` of the owner whose id is in the namespace or the key, if there is one.
    owner_key = models.CharField(max_length=32, blank=True, db_index=True)
    created_at = models.DateTimeField()
    updated_at = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.namespace}, {self.key}"
