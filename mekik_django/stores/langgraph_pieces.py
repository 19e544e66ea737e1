"""LangGraph's large checkpoints and writes, as manifests. All those of a conversation share their pieces.

Release 0.1.0 raises on such a row's encoding. That would fail the turn, and leave an approved call undone
until someone retried it. But that release first loads the conversation's ilmek checkpoint, whatever the
graph. So a conversation with pieces gets an empty one of `IN_PIECES`, and its turn waits for a later release.
"""

from typing import Any, Final

from django.apps import apps
from django.db.models import QuerySet

from mekik_django.engine.rules.draft import LARGE_CHECKPOINT
from mekik_django.stores.pieces import IN_PIECES, Pieces

#: It goes before the encoding of a row that holds a manifest.
PREFIX: Final = "pieces:"


class LangGraphPieces:
    """It lasts for one transaction or one read. `store` and `sweep` need the conversation's lock."""

    def __init__(self, alias: str) -> None:
        self._alias = alias
        self._storing: dict[str, Pieces] = {}

    def join(self, conversation_id: str, encoding: str, data: bytes) -> tuple[str, bytes]:
        """The encoding and the bytes that `store` was given."""
        if not encoding.startswith(PREFIX):
            return encoding, data
        return encoding.removeprefix(PREFIX), self._pieces(conversation_id).join(bytes(data))

    def store(self, conversation_id: str, encoding: str, data: bytes) -> tuple[str, bytes]:
        """Add the pieces of a large value. Returns what its row holds."""
        # A `+` is followed by the name of a cipher. Two encrypted versions have nothing in common.
        if len(data) <= LARGE_CHECKPOINT or "+" in encoding:
            return encoding, data
        if conversation_id not in self._storing:
            self._storing[conversation_id] = pieces = self._pieces(conversation_id)
            checkpoints = self._rows("Checkpoint", conversation_id)
            if pieces.are_first and not checkpoints.exists():
                checkpoints.create(conversation_id=conversation_id, document=IN_PIECES)
        return PREFIX + encoding, self._storing[conversation_id].store(data)

    def sweep(self, conversation_id: str) -> None:
        """Delete the pieces that none of the conversation's rows needs."""
        checkpoints, writes = (
            self._rows(model, conversation_id).filter(encoding__startswith=PREFIX)
            for model in ("LangGraphCheckpoint", "LangGraphWrite")
        )
        rows = checkpoints.values_list("document").union(writes.values_list("value"), all=True)
        manifests = [bytes(manifest) for (manifest,) in rows]
        self._pieces(conversation_id).sweep(manifests)
        if not manifests:
            self._rows("Checkpoint", conversation_id).filter(document=IN_PIECES).delete()

    def _pieces(self, conversation_id: str) -> Pieces:
        return Pieces(self._alias, conversation_id, "langgraph")

    def _rows(self, model: str, conversation_id: str) -> "QuerySet[Any]":
        rows: QuerySet[Any] = apps.get_model("mekik_django", model).objects.using(self._alias)
        return rows.filter(conversation_id=conversation_id)
