"""The transcript: as batches for the engine, and as stretches of frames for the admin and the REST API."""

from collections.abc import Iterable, Sequence

from django.db.models import Q, QuerySet, Subquery
from django.db.models.functions import Length

from mekik_django.engine.rules.draft import Draft
from mekik_django.engine.rules.reading import PAGE_CHARACTERS, page_length
from mekik_django.engine.rules.records import Batch, Cursor
from mekik_django.models import Conversation, FrameBatch
from mekik_django.protocol.frames import Frame
from mekik_django.stores.sql import Table


class OrmHistoryStore:
    def __init__(self, alias: str) -> None:
        self._table = Table(FrameBatch, alias)

    def after(self, conversation_id: str, cursor: Cursor, limit: int) -> list[Batch]:
        later = "last_seq >= %s AND revision > %s ORDER BY last_seq, revision"
        return self._batches(conversation_id, later, cursor, limit)

    def up_to(self, conversation_id: str, cursor: Cursor, limit: int) -> list[Batch]:
        earlier = "last_seq <= %s AND revision <= %s ORDER BY last_seq DESC, revision DESC"
        return self._batches(conversation_id, earlier, cursor, limit)[::-1]

    def _batches(self, conversation_id: str, which: str, cursor: Cursor, limit: int) -> list[Batch]:
        connection = self._table.connection
        lines = connection.ops.quote_name("lines")
        # The text is ASCII, and PostgreSQL knows a value's length in bytes without reading it.
        size = f"{'octet_length' if connection.vendor == 'postgresql' else 'length'}({lines})"
        source = f"FROM {self._table.name} WHERE conversation_id = %s AND {which} LIMIT %s"
        place = [conversation_id, cursor.seq, cursor.revision]
        # Small batches come with their sizes, so that a page of those takes one query.
        if_small = f"CASE WHEN {size} <= {PAGE_CHARACTERS // limit} THEN {lines} END"
        rows = self._table.select(f"SELECT revision, last_seq, {if_small}, {size} {source}", [*place, limit])
        if any(text is None for _, _, text, _ in rows):
            count = page_length(row[3] for row in rows)
            rows = self._table.select(f"SELECT revision, last_seq, {lines} {source}", [*place, count])
        return [Batch(revision, last_seq, tuple(text.split("\n"))) for revision, last_seq, text, *_ in rows]

    def save(self, drafts: Sequence[Draft]) -> None:
        self.add([(draft.conversation.id, batch) for draft in drafts for batch in draft.batches])

    def add(self, batches: Sequence[tuple[str, Batch]]) -> None:
        """Insert batches, each given with its conversation's id."""
        self._table.insert(
            ("conversation_id", "revision", "last_seq", "lines"),
            [(id, revision, last_seq, "\n".join(lines)) for id, (revision, last_seq, lines) in batches],
        )


def frames_after(conversation: Conversation, seq: int, limit: int) -> list[Frame]:
    """The first frames above `seq`. There is at least one, unless the transcript ends at `seq`."""
    return _stretch(conversation, seq + 1, min(seq + limit, conversation.last_seq), "last_seq")


def frames_before(conversation: Conversation, seq: int, limit: int) -> list[Frame]:
    """The last frames below `seq`."""
    last = min(seq - 1, conversation.last_seq)
    return _stretch(conversation, max(last - limit + 1, 1), last, "-last_seq")


def tails(conversations: Iterable[Conversation], limit: int) -> dict[str, list[Frame]]:
    """About the last `limit` frames of each conversation, in one query."""
    found: dict[str, list[Frame]] = {}
    wanted, alias = Q(pk__in=[]), None
    for conversation in conversations:
        found[conversation.id], alias = [], conversation._state.db
        wanted |= Q(conversation=conversation, last_seq__gt=conversation.last_seq - limit)
    for batch in _in_order(FrameBatch.objects.using(alias).filter(wanted)) if found else ():
        found[batch.conversation_id] += batch.frames
    return found


def _stretch(conversation: Conversation, first: int, last: int, from_end: str) -> list[Frame]:
    """It takes two queries, and ends early once it holds a page of text."""
    if first > last:
        return []
    batches = conversation.batches.using(conversation._state.db)
    holding_last = batches.filter(last_seq__gte=last).order_by("last_seq").values("last_seq")[:1]
    sizes = batches.filter(last_seq__range=(first, Subquery(holding_last))).order_by(from_end)
    found = list(sizes.values_list("last_seq", Length("lines")))
    ends = [last_seq for last_seq, _ in found[: page_length(size for _, size in found)]]
    if not ends:
        return []
    rows = _in_order(batches.filter(last_seq__range=(min(ends), max(ends))))
    return [frame for batch in rows for frame in batch.frames if first <= frame["seq"] <= last]


def _in_order(batches: QuerySet[FrameBatch]) -> QuerySet[FrameBatch]:
    return batches.order_by("conversation_id", "last_seq", "revision")
