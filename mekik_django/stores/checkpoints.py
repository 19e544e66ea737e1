"""Checkpoints and the journal."""

import json
from collections.abc import Sequence

from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.records import digest
from mekik_django.ilmek.checkpoint import Entry
from mekik_django.models import Checkpoint, JournalEntry
from mekik_django.stores.sql import Table


class OrmCheckpointStore:
    def __init__(self, alias: str) -> None:
        self._alias = alias
        self._checkpoints = Table(Checkpoint, alias)
        self._journal = Table(JournalEntry, alias)

    def latest(self, conversation_id: str) -> str | None:
        rows = self._checkpoints.select(
            f"SELECT document FROM {self._checkpoints.name} WHERE id ="
            f" (SELECT MAX(id) FROM {self._checkpoints.name} WHERE conversation_id = %s)",
            [conversation_id],
        )
        return str(rows[0][0]) if rows else None

    def journal(self, conversation_id: str) -> list[Entry]:
        rows = JournalEntry.objects.using(self._alias).filter(conversation_id=conversation_id).order_by("id")
        named = ((json.loads(name), value) for name, value in rows.values_list("name", "value"))
        return [Entry(task_id, key, value) for (task_id, key), value in named]

    def save(self, drafts: Sequence[Draft]) -> None:
        replaced = [d.conversation.id for d in drafts if d.checkpoints and not d.keep_checkpoints]
        self._checkpoints.delete("conversation_id", replaced)
        self._checkpoints.insert(
            ("conversation_id", "document"),
            [(d.conversation.id, text) for d in drafts for text in d.checkpoints],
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
