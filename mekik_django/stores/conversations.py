"""Conversations, with their lease and their turns."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import Case, Q, When

from mekik_django.engine.rules.draft import Append, Draft
from mekik_django.engine.rules.records import (
    DUE_FIELDS,
    Batch,
    ConversationRecord,
    Cursor,
    Due,
    Head,
    Owner,
    Revisions,
    TurnRecord,
    TurnRequest,
    mail_key,
)
from mekik_django.ilmek import codec
from mekik_django.models import Conversation, MailboxEntry, Turn
from mekik_django.stores.pauses import OrmPauseStore
from mekik_django.stores.sql import JSON_PAIRS, Table
from mekik_django.stores.text import is_one_of
from mekik_django.stores.transactions import freeze_guard

#: The columns that say whose conversation it is. Of these, only an empty `tenant` ever changes.
IDENTITY = ("id", "app", "owner_kind", "owner_id", "user_id", "tenant")
#: Every other field of the record, in order, with its column.
FIELDS = {
    field.name: field.metadata.get("column", field.name)
    for field in fields(ConversationRecord)
    if field.name not in ("id", "app", "owner")
}
#: These change only in a draft that is `active`.
ACTIVITY = {"state", "turn", "task_id", "title", "queued", "has_missed", "pushes"}
ACTIVITY |= {"takeover", "takeover_reason", "takeover_since", "staff_pk"}
#: The fields that any other draft may change, such as a running turn's write. Its UPDATE sets only these.
PROGRESS = {name: FIELDS[name] for name in FIELDS if name not in ACTIVITY}
#: SQLite and MariaDB give these back as 0 and 1.
BOOLEANS = [field.name for field in fields(ConversationRecord) if field.type is bool]
COLUMNS = ", ".join((*IDENTITY, *FIELDS.values()))
TURN = ("conversation_id", "number", "door", "start_seq", "start_revision", "client_key", "task_id")
#: `ConversationRecord.next_attempt` in SQL.
NEXT_ATTEMPT = (
    "CASE WHEN state <> 'running' OR abort_requested THEN 0"
    " WHEN holder = '' THEN attempts ELSE attempts + 1 END"
)

_values, _progress = attrgetter(*FIELDS), attrgetter(*PROGRESS)


class OrmConversationStore(OrmPauseStore):
    def __init__(self, alias: str) -> None:
        super().__init__(alias)
        self._table = Table(Conversation, alias)
        self._turns = Table(Turn, alias)

    def get(self, conversation_id: str) -> ConversationRecord | None:
        rows = self._table.select(
            f"SELECT {COLUMNS} FROM {self._table.name} WHERE id = %s", [conversation_id]
        )
        # MariaDB's `=` ignores case and trailing spaces.
        return _record(rows[0]) if rows and rows[0][0] == conversation_id else None

    def listed(
        self, app: str, owner: Owner, among: Collection[str] | None, limit: int
    ) -> list[tuple[ConversationRecord, int]]:
        rows = Conversation.objects.using(self._alias).filter(
            owned_by(owner, self._alias), is_one_of("app", [app], self._alias)
        )
        if among is not None:
            rows = rows.filter(id__in=among)
        waiting = Case(When(Q(state="paused") | Q(takeover__in=["wanted", "held"]), then=0), default=1)
        rows = rows.exclude(title="", turn_number=0, posted_seq=None).order_by(waiting, "-updated_at")
        return [
            (_record(row), int(updated.timestamp() * 1000))
            for *row, updated in rows.values_list(*IDENTITY, *FIELDS.values(), "updated_at")[:limit]
        ]

    def lock(
        self, conversation_ids: Collection[str], *, wait: bool, guard: bool
    ) -> dict[str, tuple[ConversationRecord, int]]:
        """Lock these rows until the transaction ends, and read them with the database's clock.

        Without `wait`, rows that someone else has locked are left out. With `guard`, the database ends the
        transaction if this process freezes while it holds the locks.
        """
        rows = self._lock(f"{COLUMNS}, {self._table.clock()}", conversation_ids, wait=wait, guard=guard)
        return {row[0]: (_record(row), now) for *row, now, _ in rows}

    def advance(self, appends: Sequence[Append]) -> list[Batch | None]:
        """Lock the rows, and move them on by a batch each. `None` for an append that has to be left out."""
        ids = [append.conversation_id for append in appends]
        columns = "id, holder, abort_requested, last_seq, revision"
        rows = {row[0]: row for row in self._lock(columns, ids, wait=False, guard=True)}
        batches: list[Batch | None] = []
        changes = []
        for append in appends:
            row, batch = rows.get(append.conversation_id), None
            if row and append.allowed(row[1], row[2]):
                del rows[row[0]]
                batch = append.batch(row[3], row[4])
                changes.append((batch.last_seq, batch.revision, append.number, row[0]))
            batches.append(batch)
        self._table.update(("last_seq", "revision", "writes"), ["id"], changes)
        return batches

    def _lock(self, columns: str, ids: Collection[str], *, wait: bool, guard: bool) -> list[tuple[Any, ...]]:
        """Each row ends with one more value, the result of `freeze_guard`, which callers ignore."""
        table = self._table
        connection = table.connection
        features = connection.features
        condition, params = table.among("id", ids)
        locking = ""
        if features.has_select_for_update:
            locking = connection.ops.for_update_sql(
                skip_locked=not wait and features.has_select_for_update_skip_locked,
                no_key=features.has_select_for_no_key_update,
            )
        guarding = freeze_guard(connection) if guard else "0"
        query = f"SELECT {columns}, {guarding} FROM {table.name} WHERE {condition} {locking}"
        if not wait and getattr(connection, "mysql_is_mariadb", False):
            # Under the writer's timeout of 0, MariaDB fails at a locked row instead of skipping it.
            query = f"SET STATEMENT innodb_lock_wait_timeout = 1 FOR {query}"
        return table.select(query, params)

    def now(self, *, guard: bool) -> int:
        """The database's clock, for a transaction that has locked no row. `guard` is as for `lock`."""
        guarding = freeze_guard(self._table.connection) if guard else "0"
        return int(self._table.select(f"SELECT {self._table.clock()}, {guarding}", [])[0][0])

    def heads(self, conversation_ids: Collection[str]) -> dict[str, Head]:
        condition, params = self._table.among("id", conversation_ids)
        columns = "id, revision, holder, abort_requested, state = 'running' OR queued > 0"
        rows = self._table.select(f"SELECT {columns} FROM {self._table.name} WHERE {condition}", params)
        return {
            id: Head(revision, holder, bool(abort), bool(busy)) for id, revision, holder, abort, busy in rows
        }

    def moved(self, revisions: Revisions) -> dict[str, int | None]:
        # Compared in the database: fetching a row for each idle socket would be most of what it costs.
        pairs = JSON_PAIRS.get(self._table.connection.vendor)
        if pairs is None:
            return revisions.passed_by(self.heads(revisions))
        rows = self._table.select(
            f"SELECT k.key, c.revision FROM {pairs} k LEFT JOIN {self._table.name} c ON c.id = k.key"
            " WHERE c.revision IS NULL OR c.revision > CAST(k.value AS BIGINT)",
            [revisions.as_json],
        )
        return dict(rows)

    def due(self, apps: Collection[str], limit: int) -> list[Due]:
        table = self._table
        condition, params = table.among("app", apps)
        selects = [
            f"SELECT * FROM (SELECT id, app, '{column}' AS reason,"
            f" {NEXT_ATTEMPT if column == 'due' else 0} AS attempt FROM {table.name}"
            f" WHERE {column} <= (SELECT {table.clock()}) AND {condition} ORDER BY {column} LIMIT %s) AS t"
            for column in DUE_FIELDS
        ]
        rows = table.select(" UNION ALL ".join(selects), [*params, limit] * len(selects))
        return [due for due in map(Due._make, rows) if due.app in apps]

    def turn(self, conversation_id: str, number: int) -> TurnRecord:
        row = Turn.objects.using(self._alias).get(conversation_id=conversation_id, number=number)
        request = TurnRequest.from_stored(codec.loads(row.request))
        start, notes = Cursor(row.start_seq, row.start_revision), codec.loads(row.notes)
        plain = {name: getattr(row, name) for name in ("door", "client_key", "task_id", "status", "error")}
        return TurnRecord(conversation_id, number, request=request, start=start, notes=notes, **plain)

    def accepted(self, conversation_id: str, client_key: str) -> bool:
        sql = (
            f"SELECT 1 FROM {self._turns.name} WHERE conversation_id = %s AND client_key = %s"
            f" UNION ALL SELECT 1 FROM {MailboxEntry._meta.db_table} WHERE mail_key = %s"
        )
        keys = [conversation_id, client_key, mail_key(conversation_id, "message", client_key)]
        return bool(self._turns.select(sql, keys))

    def not_accepted(self, client_keys: Mapping[str, str]) -> dict[str, str]:
        """Of these keys, each by its conversation's id, those for which `accepted` is false."""
        pairs = JSON_PAIRS.get(self._table.connection.vendor)
        if pairs is None or len(client_keys) < 2:
            return {id: key for id, key in client_keys.items() if not self.accepted(id, key)}
        in_the_mailbox, mail_keys = self._table.among(
            "mail_key", [mail_key(id, "message", key) for id, key in client_keys.items()]
        )
        # This subquery always uses the index. For a join, PostgreSQL may choose to read the whole table.
        rows = self._turns.select(
            f"SELECT k.key FROM {pairs} k WHERE 1 ="
            f" (SELECT 1 FROM {self._turns.name} WHERE conversation_id = k.key AND client_key = k.value)"
            f" UNION ALL SELECT conversation_id FROM {MailboxEntry._meta.db_table} WHERE {in_the_mailbox}",
            [json.dumps(client_keys), *mail_keys],
        )
        accepted = {id for (id,) in rows}
        return {id: key for id, key in client_keys.items() if id not in accepted}

    def save(self, drafts: Sequence[Draft]) -> None:
        self._save_conversations(drafts)
        self._save_turns(drafts)
        self._save_pauses(drafts)

    def _save_conversations(self, drafts: Sequence[Draft]) -> None:
        created, active, progressed = [], [], []
        now = self._table.timestamp() if any(draft.active or draft.created for draft in drafts) else None
        for draft in drafts:
            c = draft.conversation
            if draft.created:
                user = get_user_model()._meta.pk.get_db_prep_value(c.owner.user_pk, self._table.connection)
                identity = c.id, c.app, c.owner.kind, c.owner.id, user, c.owner.tenant
                created.append((*_values(c), now, now, *identity))
            elif draft.active:
                active.append((*_values(c), now, c.owner.tenant, c.id))
            else:
                progressed.append((*_progress(c), c.id))
        self._table.insert((*FIELDS.values(), "created_at", "updated_at", *IDENTITY), created)
        self._table.update((*FIELDS.values(), "updated_at", "tenant"), ["id"], active)
        self._table.update([*PROGRESS.values()], ["id"], progressed)

    def _save_turns(self, drafts: Sequence[Draft]) -> None:
        new = [draft.new_turn for draft in drafts if draft.new_turn]
        changed = [draft for draft in drafts if draft.turn_changes]
        if not new and not changed:
            return
        now = self._turns.timestamp()
        rows = []
        for turn in new:
            place = turn.conversation_id, turn.number, turn.door, *turn.start, turn.client_key, turn.task_id
            rows.append((*place, turn.status, turn.error, "{}", now, codec.dumps(turn.request.as_stored())))
        self._turns.insert((*TURN, "status", "error", "notes", "started_at", "request"), rows)
        updates = defaultdict(list)
        for draft in changed:
            values = dict(draft.turn_changes)
            if "request" in values:
                values["request"] = codec.dumps(values["request"].as_stored())
            if "notes" in values:
                values["notes"] = codec.dumps(values["notes"])
            if "status" in values:
                values["ended_at"] = now
            updates[tuple(values)].append((*values.values(), draft.conversation.id, draft.conversation.turn))
        for columns, changes in updates.items():
            self._turns.update(columns, ["conversation_id", "number"], changes)


def owned_by(owner: Owner, alias: str) -> Q:
    """`Owner.owns` as a filter on conversations."""
    in_tenant = is_one_of("tenant", owner.tenants, alias)
    if owner.user_pk is not None:
        return in_tenant & Q(user=owner.user_pk)
    return in_tenant & Q(owner_kind=owner.kind) & is_one_of("owner_id", [owner.id], alias)


def _record(row: Sequence[Any]) -> ConversationRecord:
    """From the values of `COLUMNS`."""
    id, app, kind, owner_id, user, tenant, *rest = row
    user_pk = None if user is None else str(get_user_model()._meta.pk.to_python(user))
    record = ConversationRecord(id, app, Owner(kind, owner_id, user_pk, tenant), *rest)
    for name in BOOLEANS:
        setattr(record, name, bool(getattr(record, name)))
    return record
