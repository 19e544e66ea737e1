"""The few statements that run for every commit, written out.

Building a query with the ORM costs several times what running it does, and these run once per token at
worst. Everything that runs less often uses the ORM. Values always go as parameters.
"""

import json
from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any

from django.db import connections, models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.constants import OnConflict
from django.utils import timezone

#: The database's clock, in milliseconds since the epoch.
NOW = {
    "sqlite": "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
    "postgresql": "(extract(epoch FROM clock_timestamp()) * 1000)::bigint",
    "mysql": "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000",
}
#: A parameter that holds a JSON object, as a table of `key` and `value`.
JSON_PAIRS = {"sqlite": "json_each(%s)", "postgresql": "json_each_text(%s)"}
#: Below every supported database's limits on parameters and on a statement's size.
ROWS_PER_INSERT = 200
CHARACTERS_PER_INSERT = 1_000_000
#: Above so many characters, escaping a row's text as JSON costs more than its parameters do.
SMALL_ROW = 1000


class Table:
    def __init__(self, model: type[models.Model], alias: str) -> None:
        self.name = model._meta.db_table
        self._alias = alias

    @property
    def connection(self) -> BaseDatabaseWrapper:
        return connections[self._alias]

    def select(self, sql: str, params: Sequence[Any]) -> list[tuple[Any, ...]]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall())

    def insert(
        self,
        columns: Sequence[str],
        rows: Sequence[Sequence[Any]],
        *,
        unique: Sequence[str] = (),
        replacing: Sequence[str] = (),
    ) -> None:
        """Put the column that may be large last: only its size counts towards a statement's limit.

        A row that is like a stored one in the columns `unique` only sets that one's columns `replacing`.
        """
        first = size = 0
        for index, row in enumerate(rows, 1):
            size += len(row[-1] if isinstance(row[-1], bytes) else str(row[-1]))
            if index == len(rows) or index - first == ROWS_PER_INSERT or size > CHARACTERS_PER_INSERT:
                self._insert(columns, rows[first:index], size, self._on_conflict(unique, replacing))
                first, size = index, 0

    def _on_conflict(self, unique: Sequence[str], replacing: Sequence[str]) -> str:
        if not unique:
            return ""
        if not replacing and self.connection.vendor != "mysql":
            return "ON CONFLICT DO NOTHING"
        # For MySQL, setting a column to the value that it has is the way to do nothing.
        ops: Any = self.connection.ops
        return str(ops.on_conflict_suffix_sql([], OnConflict.UPDATE, replacing or unique[:1], unique))

    def _insert(
        self, columns: Sequence[str], rows: Sequence[Sequence[Any]], size: int, on_conflict: str
    ) -> None:
        connection = self.connection
        names = ", ".join(map(connection.ops.quote_name, columns))
        if len(rows) > 1 and size < len(rows) * SMALL_ROW and connection.vendor == "postgresql":
            source, params = self._as_json(columns, rows)
            values = f"SELECT {names} FROM {source}"
        else:
            values = "VALUES " + ", ".join([f"({', '.join(['%s'] * len(columns))})"] * len(rows))
            params = list(chain(*rows))
        with connection.cursor() as cursor:
            cursor.execute(f"INSERT INTO {self.name} ({names}) {values} {on_conflict}", params)

    def update(self, columns: Sequence[str], keys: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        """Each row holds the new values of `columns`, then the values of `keys`."""
        if not rows:
            return
        connection = self.connection
        if len(rows) > 1 and connection.vendor == "postgresql":
            self._update_from_json(columns, keys, rows)
            return
        quote = connection.ops.quote_name
        assignments = ", ".join(f"{quote(column)} = %s" for column in columns)
        sql = f"UPDATE {self.name} SET {assignments} WHERE " + " AND ".join(
            f"{quote(key)} = %s" for key in keys
        )
        with connection.cursor() as cursor:
            if len(rows) == 1:
                cursor.execute(sql, rows[0])
            else:
                cursor.executemany(sql, rows)

    def _update_from_json(
        self, columns: Sequence[str], keys: Sequence[str], rows: Sequence[Sequence[Any]]
    ) -> None:
        """Update many rows in one statement.

        `executemany` would use a pipeline, and PostgreSQL never times out a client that freezes inside one.
        """
        assignments = ", ".join(f'"{column}" = v."{column}"' for column in columns)
        matching = " AND ".join(f't."{key}" = v."{key}"' for key in keys)
        source, params = self._as_json((*columns, *keys), rows)
        with self.connection.cursor() as cursor:
            cursor.execute(f"UPDATE {self.name} t SET {assignments} FROM {source} v WHERE {matching}", params)

    def _as_json(self, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> tuple[str, list[str]]:
        """Rows for PostgreSQL as one parameter. psycopg spends more on each parameter than JSON on a row."""
        records = [dict(zip(columns, row, strict=True)) for row in rows]
        document = json.dumps(records, default=_as_text, ensure_ascii=False, separators=(",", ":"))
        return f"json_populate_recordset(NULL::{self.name}, %s)", [document]

    def delete(self, column: str, values: Collection[str]) -> None:
        if not values:
            return
        condition, params = self.among(column, values)
        with self.connection.cursor() as cursor:
            if self.connection.vendor == "mysql":
                # InnoDB waits for every locked row that it passes, and it scans a small table whole.
                ids = self.select(f"SELECT id FROM {self.name} WHERE {condition}", params)
                cursor.executemany(f"DELETE FROM {self.name} WHERE id = %s", ids)
            else:
                cursor.execute(f"DELETE FROM {self.name} WHERE {condition}", params)

    def among(self, column: str, values: Collection[str]) -> tuple[str, list[Any]]:
        """`column IN values`, for any number of values."""
        if len(values) == 1:
            return f"{column} = %s", list(values)
        vendor = self.connection.vendor
        if vendor == "postgresql":
            return f"{column} = ANY(ARRAY(SELECT json_array_elements_text(%s)))", [json.dumps(list(values))]
        if vendor == "sqlite":
            return f"{column} IN (SELECT value FROM json_each(%s))", [json.dumps(list(values))]
        return f"{column} IN ({', '.join(['%s'] * len(values))})", list(values)

    def clock(self) -> str:
        return NOW[self.connection.vendor]

    def timestamp(self) -> Any:
        """The present, as a parameter for a `DateTimeField`."""
        return self.connection.ops.adapt_datetimefield_value(timezone.now())


def _as_text(value: Any) -> str:
    """As PostgreSQL reads a value that JSON has no type for."""
    return rf"\x{value.hex()}" if isinstance(value, bytes) else str(value)
