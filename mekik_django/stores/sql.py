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
from django.utils import timezone

#: The database's clock, in milliseconds since the epoch.
NOW = {
    "sqlite": "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
    "postgresql": "(extract(epoch FROM clock_timestamp()) * 1000)::bigint",
    "mysql": "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000",
}
#: Below every supported database's limits on parameters and on a statement's size.
ROWS_PER_INSERT = 200
CHARACTERS_PER_INSERT = 1_000_000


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

    def insert(self, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        """The last column is taken for the one that may be large."""
        first = size = 0
        for index, row in enumerate(rows, 1):
            size += len(row[-1])
            if index == len(rows) or index - first == ROWS_PER_INSERT or size > CHARACTERS_PER_INSERT:
                self._insert(columns, rows[first:index])
                first, size = index, 0

    def _insert(self, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        connection = self.connection
        names = ", ".join(map(connection.ops.quote_name, columns))
        values = ", ".join([f"({', '.join(['%s'] * len(columns))})"] * len(rows))
        with connection.cursor() as cursor:
            cursor.execute(f"INSERT INTO {self.name} ({names}) VALUES {values}", list(chain(*rows)))

    def update(self, columns: Sequence[str], keys: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        """Each row holds the new values of `columns`, then the values of `keys`."""
        if not rows:
            return
        connection = self.connection
        if len(rows) > 1 and connection.vendor == "postgresql":
            self._update_from_values(columns, keys, rows)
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

    def _update_from_values(
        self, columns: Sequence[str], keys: Sequence[str], rows: Sequence[Sequence[Any]]
    ) -> None:
        """`executemany` is a pipeline, and PostgreSQL never times out a client frozen inside one."""
        connection = self.connection
        names = [connection.ops.quote_name(name) for name in (*columns, *keys)]
        # The first row matches nothing. It gives each column its type, which a NULL or a string lacks.
        typed = ", ".join(f"(NULL::{self.name}).{name}" for name in names)
        values = f", ({', '.join(['%s'] * len(names))})" * len(rows)
        assignments = ", ".join(f"{name} = v.{name}" for name in names[: len(columns)])
        matching = " AND ".join(f"t.{name} = v.{name}" for name in names[len(columns) :])
        with connection.cursor() as cursor:
            cursor.execute(
                f"UPDATE {self.name} t SET {assignments}"
                f" FROM (VALUES ({typed}){values}) v ({', '.join(names)}) WHERE {matching}",
                list(chain(*rows)),
            )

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
            return f"{column} = ANY(%s)", [list(values)]
        if vendor == "sqlite":
            return f"{column} IN (SELECT value FROM json_each(%s))", [json.dumps(list(values))]
        return f"{column} IN ({', '.join(['%s'] * len(values))})", list(values)

    def clock(self) -> str:
        return NOW[self.connection.vendor]

    def timestamp(self) -> Any:
        """The present, as a parameter for a `DateTimeField`."""
        return self.connection.ops.adapt_datetimefield_value(timezone.now())
