"""LangGraph's checkpoints and its tasks' writes, as rows of bytes. It imports nothing of LangGraph's.

A turn's rows come in its drafts. A `DjangoSaver` that is used alone calls `write` itself.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from django.apps import apps

from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.records import digest
from mekik_django.protocol.wire import clean_id
from mekik_django.stores.langgraph_pieces import LangGraphPieces
from mekik_django.stores.pieces import MissingPiece
from mekik_django.stores.sql import Table


class CheckpointRow(NamedTuple):
    """After `thread_id`, the fields are columns of `LangGraphCheckpoint`. It replaces one with its digest."""

    thread_id: str
    namespace: str
    digest: str
    address: str
    metadata_encoding: str
    metadata: bytes
    encoding: str
    document: bytes


class WriteRow(NamedTuple):
    """After `replaces`, the fields are columns of `LangGraphWrite`."""

    thread_id: str
    #: Otherwise it is left out if the checkpoint already has a write with its digest.
    replaces: bool
    checkpoint: str
    digest: str
    address: str
    encoding: str
    value: bytes


class Summary(NamedTuple):
    """A checkpoint without its state."""

    digest: str
    address: str
    metadata_encoding: str
    metadata: bytes


class Prune(NamedTuple):
    """Deletes a thread's checkpoints and writes, but for those that are needed. No row of it may follow."""

    thread_id: str
    #: Given the thread's checkpoints, the oldest first, it returns the digests of those that stay.
    needed: Callable[[Sequence[Summary]], Collection[str]]


class Stored(NamedTuple):
    """A checkpoint, its metadata or a write, as it is read."""

    address: str
    encoding: str
    data: bytes


class Loaded(NamedTuple):
    checkpoint: Stored
    metadata: Stored
    writes: list[Stored]


Row = CheckpointRow | WriteRow | Prune

_OWNER = ("conversation_id", "thread")
_CHECKPOINT, _WRITE = CheckpointRow._fields[1:], WriteRow._fields[2:]


class OrmLangGraphStore:
    def __init__(self, alias: str) -> None:
        self._alias = alias
        # The models are looked up here, because graphs are often compiled before Django is set up.
        self._checkpoints = Table(apps.get_model("mekik_django", "LangGraphCheckpoint"), alias)
        self._writes = Table(apps.get_model("mekik_django", "LangGraphWrite"), alias)
        self._conversations = Table(apps.get_model("mekik_django", "Conversation"), alias)
        self._pieces = Table(apps.get_model("mekik_django", "CheckpointPiece"), alias)

    def load(self, column: str, value: str) -> Loaded | None:
        """The latest checkpoint with this `digest` or `namespace`, and its writes."""
        loaded = self._select(column, value)
        while loaded:
            try:
                return self._joined(loaded)
            except MissingPiece:
                before, loaded = loaded, self._select(column, value)
                if loaded == before:
                    raise
        return None

    def _joined(self, loaded: Loaded) -> Loaded:
        pieces, thread_id = LangGraphPieces(self._alias), json.loads(loaded.checkpoint.address)[0]
        checkpoint, *writes = (
            Stored(each.address, *pieces.join(thread_id, each.encoding, each.data))
            for each in (loaded.checkpoint, *loaded.writes)
        )
        return Loaded(checkpoint, loaded.metadata, writes)

    def _select(self, column: str, value: str) -> Loaded | None:
        name = self._checkpoints.name
        is_it = f"c.id = (SELECT MAX(id) FROM {name} WHERE {column} = %s)"
        rows = self._checkpoints.select(
            f"SELECT address, encoding, document, metadata_encoding, metadata FROM {name} c WHERE {is_it}"
            " UNION ALL SELECT w.address, w.encoding, w.value, NULL, NULL"
            f" FROM {name} c JOIN {self._writes.name} w ON w.checkpoint = c.digest WHERE {is_it}",
            [value, value],
        )
        writes = [Stored(*row[:3]) for row in rows if row[3] is None]
        found = (Loaded(Stored(*r[:3]), Stored(r[0], *r[3:]), writes) for r in rows if r[3] is not None)
        return next(found, None)

    def save(self, drafts: Sequence[Draft]) -> None:
        if rows := [row for draft in drafts for row in draft.langgraph_rows]:
            self.write(rows, conversations={draft.conversation.id for draft in drafts})

    def write(self, rows: Sequence[Row], conversations: Collection[str] = ()) -> None:
        """Call it in a transaction. The `conversations` are locked, and only their rows go into pieces."""
        checkpoints: dict[str, CheckpointRow] = {}
        writes: dict[tuple[str, str], WriteRow] = {}
        prunes = []
        for row in rows:
            if isinstance(row, Prune):
                prunes.append(row)
            elif isinstance(row, CheckpointRow):
                checkpoints[row.digest] = row
            elif row.replaces or (row.checkpoint, row.digest) not in writes:
                writes[row.checkpoint, row.digest] = row
        with_pieces: set[str] = set()
        if prunes:
            # What would be deleted at once is not inserted.
            kept, with_pieces = self._prune(prunes, checkpoints.values(), conversations)
            pruned = {each.thread_id for each in prunes}
            checkpoints = {k: c for k, c in checkpoints.items() if c.thread_id not in pruned or k in kept}
            writes = {k: w for k, w in writes.items() if w.thread_id not in pruned or w.checkpoint in kept}
        owners = self._owners({r.thread_id for r in rows if not isinstance(r, Prune)}, conversations)
        pieces = LangGraphPieces(self._alias)

        def value(thread_id: str, encoding: str, data: bytes) -> tuple[str, bytes]:
            return pieces.store(thread_id, encoding, data) if thread_id in conversations else (encoding, data)

        self._checkpoints.insert(
            (*_OWNER, *_CHECKPOINT),
            [
                (*owners[c.thread_id], *c[1:-2], *value(c.thread_id, c.encoding, c.document))
                for c in checkpoints.values()
            ],
            unique=["digest"],
            replacing=["address", "metadata_encoding", "metadata", "encoding", "document"],
        )
        for replaces in (False, True):
            self._writes.insert(
                (*_OWNER, *_WRITE),
                [
                    (*owners[w.thread_id], *w[2:-2], *value(w.thread_id, w.encoding, w.value))
                    for w in writes.values()
                    if w.replaces is replaces
                ],
                unique=["checkpoint", "digest"],
                replacing=["address", "encoding", "value"] if replaces else [],
            )
        for conversation_id in with_pieces:
            pieces.sweep(conversation_id)

    def _owners(self, thread_ids: set[str], known: Collection[str]) -> dict[str, tuple[str | None, str]]:
        """The values of `_OWNER` for each thread."""
        if unknown := [id for id in thread_ids if id not in known and clean_id(id)]:
            condition, params = self._conversations.among("id", unknown)
            query = f"SELECT id FROM {self._conversations.name} WHERE {condition}"
            known = {*known, *(id for (id,) in self._conversations.select(query, params))}
        return {id: (id if id in known else None, digest(id)) for id in thread_ids}

    def _prune(
        self, prunes: Sequence[Prune], new: Collection[CheckpointRow], locked: Collection[str]
    ) -> tuple[set[str], set[str]]:
        """Returns the digests of the checkpoints that stay, among which may be some of the `new`.

        It also returns the ids of the conversations that have pieces, which it has then locked.
        """
        threads = {digest(each.thread_id): each for each in prunes}
        condition, params = self._checkpoints.among("thread", threads)
        ids = [each.thread_id if clean_id(each.thread_id) else "" for each in prunes]
        is_theirs, id_params = self._pieces.among("conversation_id", ids)
        # A write may have been stored without its checkpoint, so the writes' checkpoints are listed too.
        # They have 0 for an id. A conversation that has pieces is listed with -1, which saves a query.
        stored = self._checkpoints.select(
            f"SELECT id, thread, {', '.join(Summary._fields)} FROM {self._checkpoints.name} WHERE {condition}"
            f" UNION ALL SELECT 0, thread, checkpoint, NULL, NULL, NULL FROM {self._writes.name}"
            f" WHERE {condition} UNION ALL SELECT -1, conversation_id, NULL, NULL, NULL, NULL"
            f" FROM {self._pieces.name} WHERE {is_theirs} AND runtime = 'langgraph'"
            " GROUP BY conversation_id ORDER BY 1",
            params * 2 + id_params,
        )
        with_pieces = {conversation_id for id, conversation_id, *_ in stored if id < 0}
        stored = [row for row in stored if row[0] >= 0]
        if others := with_pieces.difference(locked):
            # A turn may be about to name a piece that would otherwise look unused.
            conversations = apps.get_model("mekik_django", "Conversation").objects.using(self._alias)
            list(conversations.filter(id__in=others).select_for_update().values_list("id"))
        summaries: dict[str, dict[str, Summary]] = defaultdict(dict)
        for id, thread, *summary in stored:
            if id:
                summaries[threads[thread].thread_id][summary[0]] = Summary(*summary)
        for row in new:
            summaries[row.thread_id][row.digest] = Summary(*row[2:6])
        kept = {key for each in prunes for key in each.needed([*summaries[each.thread_id].values()])}
        self._writes.delete("checkpoint", {key for id, _, key, *_ in stored if not id} - kept)
        self._checkpoints.delete("digest", {key for id, _, key, *_ in stored if id} - kept)
        return kept, with_pieces
