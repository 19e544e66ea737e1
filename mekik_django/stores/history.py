"""The transcript."""

from collections.abc import Sequence

from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.records import Batch, Cursor
from mekik_django.models import FrameBatch
from mekik_django.stores.sql import Table


class OrmHistoryStore:
    def __init__(self, alias: str) -> None:
        self._table = Table(FrameBatch, alias)

    def after(self, conversation_id: str, cursor: Cursor, limit: int) -> list[Batch]:
        lines = self._table.connection.ops.quote_name("lines")
        rows = self._table.select(
            f"SELECT revision, last_seq, {lines} FROM {self._table.name}"
            " WHERE conversation_id = %s AND last_seq >= %s AND revision > %s"
            " ORDER BY last_seq, revision LIMIT %s",
            [conversation_id, cursor.seq, cursor.revision, limit],
        )
        return [Batch(revision, last_seq, tuple(text.split("\n"))) for revision, last_seq, text in rows]

    def save(self, drafts: Sequence[Draft]) -> None:
        self.add([(draft.conversation.id, batch) for draft in drafts for batch in draft.batches])

    def add(self, batches: Sequence[tuple[str, Batch]]) -> None:
        """Each with its conversation's id."""
        self._table.insert(
            ("conversation_id", "revision", "last_seq", "lines"),
            [(id, revision, last_seq, "\n".join(lines)) for id, (revision, last_seq, lines) in batches],
        )
