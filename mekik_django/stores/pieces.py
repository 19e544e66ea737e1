"""The pieces of a conversation's large checkpoints, each stored once. `cutting.py` makes them.

They are added and deleted only under the conversation's lock, in the transaction that adds or deletes the
rows whose manifests name them. So a stored manifest never lacks a piece.
"""

from collections.abc import Collection, Iterable
from functools import cached_property

from mekik_django.engine.errors import StorageError
from mekik_django.models import CheckpointPiece
from mekik_django.stores import cutting
from mekik_django.stores.cutting import Cutter, Label
from mekik_django.stores.sql import ROWS_PER_INSERT, Table


class MissingPiece(StorageError):
    """A reader without the lock gets this if its manifest was replaced meanwhile. It should read again."""


class Pieces:
    """Those of one conversation and one runtime, for the length of one transaction or one read."""

    def __init__(self, alias: str, conversation_id: str, runtime: CheckpointPiece.Runtime) -> None:
        self._alias = alias
        self._conversation_id = conversation_id
        self._runtime = runtime.value
        self._table = Table(CheckpointPiece, alias)

    def join(self, manifest: bytes) -> bytes:
        """The document that `store` was given."""
        return cutting.join(manifest, self._fetch)

    def store(self, document: bytes) -> bytes:
        """Add the pieces of a document that are not stored yet, and return its manifest."""
        manifest, new = self._cutter.manifest(document), self._cutter.new
        if new:
            owner = {"conversation_id": self._conversation_id, "runtime": self._runtime}
            rows = [CheckpointPiece(**owner, **label._asdict(), data=data) for label, data in new.items()]
            CheckpointPiece.objects.using(self._alias).bulk_create(rows, ROWS_PER_INSERT)
            new.clear()
        return manifest

    def sweep(self, manifests: Iterable[bytes] = ()) -> None:
        """Delete all pieces but those that these manifests need, and those that `store` has just returned."""
        needed = self._cutter.needed.union(*(cutting.names_in(each, self._fetch) for each in manifests))
        self._table.delete("name", [label.name for label in self._stored if label.name not in needed])

    @cached_property
    def _stored(self) -> list[Label]:
        rows = self._table.select(
            f"SELECT name, opening, size FROM {self._table.name} WHERE conversation_id = %s AND runtime = %s",
            [self._conversation_id, self._runtime],
        )
        return list(map(Label._make, rows))

    @cached_property
    def _cutter(self) -> Cutter:
        return Cutter(f"{self._runtime} {self._conversation_id} ", self._stored)

    def _fetch(self, names: Collection[str]) -> dict[str, bytes]:
        condition, params = self._table.among("name", names)
        found = dict(
            self._table.select(f"SELECT name, data FROM {self._table.name} WHERE {condition}", params)
        )
        if len(found) < len(names):
            raise MissingPiece(f"a checkpoint of {self._conversation_id} names a piece that is not stored")
        return found
