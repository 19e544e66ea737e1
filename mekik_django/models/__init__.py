"""The tables. Read them freely; write only through `MekikApp`, which keeps them consistent.

Columns that may hold users' text keep it as ASCII JSON in a text column: PostgreSQL's `jsonb` and `text`
refuse NUL, and people paste it. Columns that must match exactly hold a digest, which no collation can fold.
"""

from mekik_django.models import deletion  # noqa: F401 (connects its receiver)
from mekik_django.models.a2a import A2aTask
from mekik_django.models.attachments import Attachment
from mekik_django.models.boxes import MailboxEntry, OutboxEntry
from mekik_django.models.conversations import Conversation, FrameBatch, Turn
from mekik_django.models.graph import (
    Checkpoint,
    CheckpointPiece,
    JournalEntry,
    LangGraphCheckpoint,
    LangGraphItem,
    LangGraphWrite,
)
from mekik_django.models.interrupts import Interrupt, Vote
from mekik_django.models.usage import TokenUsage

__all__ = [
    "A2aTask",
    "Attachment",
    "Checkpoint",
    "CheckpointPiece",
    "Conversation",
    "FrameBatch",
    "Interrupt",
    "JournalEntry",
    "LangGraphCheckpoint",
    "LangGraphItem",
    "LangGraphWrite",
    "MailboxEntry",
    "OutboxEntry",
    "TokenUsage",
    "Turn",
    "Vote",
]
