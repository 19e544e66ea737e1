"""The admin, as the operator's console. It works from the tables alone, and never imports a graph."""

from mekik_django.admin.conversations import ConversationAdmin
from mekik_django.admin.inbox import InterruptAdmin
from mekik_django.admin.outbox import OutboxEntryAdmin
from mekik_django.admin.tasks import A2aTaskAdmin

__all__ = ["A2aTaskAdmin", "ConversationAdmin", "InterruptAdmin", "OutboxEntryAdmin"]
