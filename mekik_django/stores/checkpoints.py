"""Checkpoints and the journal."""

import json
from collections.abc import Collection, Sequence

from mekik_django.engine.rules.draft import LARGE_CHECKPOINT, Draft
from mekik_django.engine.rules.records import digest
from mekik_django.ilmek.checkpoint import Entry
from mekik_django.models import Checkpoint, JournalEntry
from mekik_django.stores.pieces import IN_PIECES, MissingPiece, Pieces
from mekik_django.stores.sql import Table


class OrmCheckpointStore:
    def __init__(self, alias: str) -> None:
        self._alias = alias
        self._checkpoints = Table(Checkpoint, alias)
        self._journal = Table(JournalEntry, alias)

    def latest(self, conversation_id: str) -> str | None:
        document = self._latest_document(conversation_id)
        while document:
            try:
                return self._whole(conversation_id, document)
            except MissingPiece:
                before, document = document, self._latest_document(conversation_id)
                if document == before:
                    raise
        return None

    def journal(self, conversation_id: str) -> list[Entry]:
        rows = JournalEntry.objects.using(self._alias).filter(conversation_id=conversation_id).order_by("id")
        named = ((json.loads(name), value) for name, value in rows.values_list("name", "value"))
        return [Entry(task_id, key, value) for (task_id, key), value in named]

    def save(self, drafts: Sequence[Draft]) -> None:
        if grants := {draft.conversation.id: draft.grant for draft in drafts if draft.grant}:
            for id, document, count in self._latest_rows(grants):
                grants[id].checkpoint = self._whole(id, document)
                grants[id].has_earlier_checkpoints = count > 1
        replaced = [d.conversation.id for d in drafts if d.checkpoints and not d.keep_checkpoints]
        self._checkpoints.delete("conversation_id", replaced)
        self._checkpoints.insert(
            ("conversation_id", "document"),
            [(d.conversation.id, text) for d in drafts if d.checkpoints for text in self._documents(d)],
        )
        self._journal.delete("conversation_id", [d.conversation.id for d in drafts if d.drop_journal])
        rows = []
        for draft in drafts:
            entries = {digest(entry.task_id, entry.key): entry for entry in draft.entries}
            if draft.replaces_entries:
                journal = JournalEntry.objects.using(self._alias)
                journal.filter(conversation_id=draft.conversation.id, digest__in=list(entries)).delete()
            rows += [
                (draft.conversation.id, key, json.dumps([entry.task_id, entry.key]), entry.value)
                for key, entry in entries.items()
                if entry.value is not None
            ]
        self._journal.insert(("conversation_id", "digest", "name", "value"), rows)

    def _latest_document(self, conversation_id: str) -> str | None:
        return next((document for _, document, _ in self._latest_rows([conversation_id])), None)

    def _latest_rows(self, conversation_ids: Collection[str]) -> list[tuple[str, str, int]]:
        """Each conversation's id, the document of its latest checkpoint, and how many checkpoints it has."""
        table = self._checkpoints
        condition, params = table.among("conversation_id", conversation_ids)
        latest = (
            f"SELECT MAX(id) AS id, COUNT(*) AS n FROM {table.name} WHERE {condition}"
            " GROUP BY conversation_id"
        )
        query = f"SELECT conversation_id, document, n FROM ({latest}) l JOIN {table.name} c ON c.id = l.id"
        return table.select(query, params)

    def _whole(self, conversation_id: str, document: str) -> str:
        if not document.startswith(IN_PIECES):
            return document
        return self._pieces(conversation_id).join(document[len(IN_PIECES) :].encode()).decode()

    def _documents(self, draft: Draft) -> list[str]:
        """Bring the pieces up to date, and return what the rows of the draft's checkpoints hold."""
        if not draft.replaces_pieces and max(map(len, draft.checkpoints)) <= LARGE_CHECKPOINT:
            return draft.checkpoints
        pieces = self._pieces(draft.conversation.id)
        documents = [
            IN_PIECES + pieces.store(text.encode("ascii")).decode() if len(text) > LARGE_CHECKPOINT else text
            for text in draft.checkpoints
        ]
        if not draft.keep_checkpoints:
            pieces.sweep()
        return documents

    def _pieces(self, conversation_id: str) -> Pieces:
        return Pieces(self._alias, conversation_id, "ilmek")
