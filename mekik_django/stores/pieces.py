"""The pieces of a conversation's large checkpoints, each stored once. `cutting.py` makes them.

They are added and deleted only under the conversation's lock, in the transaction that adds or deletes the
rows whose manifests name them. So a stored manifest never lacks a piece.
"""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Literal

from django.apps import apps

from mekik_django.engine.errors import StorageError
from mekik_django.stores import cutting
from mekik_django.stores.cutting import Cutter, Label
from mekik_django.stores.sql import Table

#: The document of an ilmek checkpoint that begins so goes on with a manifest. Release 0.1.0 takes the words
#: for the name of a type, and raises a `KeyError` with them before it has run or changed anything. It keeps
#: the turn's lease until its process stops, and another process then runs the turn.
IN_PIECES = '[{"$ilmek":["this checkpoint is in pieces, and needs mekik-django 0.2 or later",0]},'


class MissingPiece(StorageError):
    """A reader without the lock gets this if its manifest was replaced meanwhile. It should read again."""


class Pieces:
    """Those of one conversation and one runtime, for the length of one transaction or one read."""

    def __init__(self, alias: str, conversation_id: str, runtime: Literal["ilmek", "langgraph"]) -> None:
        self._conversation_id = conversation_id
        self._runtime = runtime
        # Looked up late, because a `DjangoSaver` may be imported before Django is set up.
        self._table = Table(apps.get_model("mekik_django", "CheckpointPiece"), alias)

    @property
    def are_first(self) -> bool:
        """Whether none were stored when this object first looked."""
        return not self._stored

    def join(self, manifest: bytes) -> bytes:
        """The document that `store` was given."""
        return cutting.join(manifest, self._fetch)

    def store(self, document: bytes) -> bytes:
        """Add the pieces of a document that are not stored yet, and return its manifest."""
        manifest, new = self._cutter.manifest(document), self._cutter.new
        self._table.insert(
            ("conversation_id", "runtime", *Label._fields, "data"),
            [(self._conversation_id, self._runtime, *label, data) for label, data in new.items()],
        )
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
