"""A task of the A2A door."""

from django.db import models

from mekik_django.models.conversations import Conversation


class A2aTask(models.Model):
    id = models.CharField(primary_key=True, max_length=64)
    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="tasks")
    app = models.CharField(max_length=100)
    owner_key = models.CharField(max_length=64)
    status = models.CharField(max_length=16)
    #: Milliseconds since the epoch, by the database's clock.
    updated = models.BigIntegerField()
    document = models.TextField()

    class Meta:
        verbose_name = "A2A task"
        indexes = [models.Index(fields=["owner_key", "updated"], name="mekik_task_list")]

    def __str__(self) -> str:
        return self.id
