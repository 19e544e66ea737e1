"""Tools that let a model query a SQLite file of invented sales. SQLite itself enforces every limit."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from django.conf import settings

from mekik_django import mekik
from mekik_django.agents import Policy, Tool

PROMPT = (
    "You answer questions about the shop's sales by writing SQLite queries. Read the schema first. "
    "The user sees each result as a table, so sum it up in a sentence instead of repeating it. "
    "List days and months in their order."
)
MONEY = "_eur"
MAX_ROWS = 50
MAX_SECONDS = 1
MAX_COLUMNS = 20
MAX_VALUE_BYTES = 10_000

READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
SAMPLE = """
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, category TEXT, price REAL);
CREATE TABLE sales (id INTEGER PRIMARY KEY, product_id INTEGER REFERENCES products, day TEXT, units INTEGER);
INSERT INTO products (name, category, price) VALUES
    ('Espresso grinder', 'Coffee', 249.9), ('Linen apron', 'Textiles', 34),
    ('Cast-iron pan', 'Cookware', 79.5), ('Copper kettle', 'Coffee', 119), ('Stand mixer', 'Baking', 649);
WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 179)
INSERT INTO sales (product_id, day, units)
    SELECT 1 + i % 5, date('2025-01-01', i || ' days'), 1 + i * i % 7 FROM n;
"""


def describe_schema() -> list[str]:
    """The CREATE statements of the sales database."""
    with closing(connect()) as connection:
        return [sql for (sql,) in connection.execute("SELECT sql FROM sqlite_master WHERE type = 'table'")]


def run_query(sql: str, title: str, ctx: mekik.Context) -> dict[str, Any]:
    """Run one SELECT, and show its first 50 rows to the user as a table with this title.

    Prices are in euros. End the name of each column that holds money in `_eur`, and it is shown as such.
    """
    with closing(connect()) as connection:
        try:
            cursor = connection.execute(sql)
            rows = cursor.fetchmany(MAX_ROWS + 1)
        except sqlite3.Error as error:
            # SQLite's error is safe to show, since it is about the model's own query. The model needs it to
            # try again.
            is_late = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT
            reason = f"it ran for more than {MAX_SECONDS} s" if is_late else error
            raise mekik.UserError(f"SQLite refused the query: {reason}") from error
        table = {"columns": [column[0] for column in cursor.description or ()], "rows": rows[:MAX_ROWS]}
    has_more = len(rows) > MAX_ROWS
    shown = {
        "title": f"{title} (first {MAX_ROWS} rows)" if has_more else title,
        "columns": [name.removesuffix(MONEY) for name in table["columns"]],
        "rows": [list(map(as_shown, table["columns"], row)) for row in table["rows"]],
    }
    mekik.ui(ctx, "data-table", shown)
    return {**table, "has_more_rows": has_more}


def as_shown(column: str, value: Any) -> Any:
    if not (column.endswith(MONEY) and isinstance(value, int | float)):
        return value
    return f"{'-' if value < 0 else ''}€{abs(value):,.2f}"


def connect() -> sqlite3.Connection:
    connection = sqlite3.connect(f"{database().as_uri()}?mode=ro", uri=True)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
    connection.setlimit(sqlite3.SQLITE_LIMIT_COLUMN, MAX_COLUMNS)
    # A read-only connection could still ATTACH another file, such as the shop's own, or VACUUM INTO one.
    connection.set_authorizer(
        lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY
    )
    deadline = time.monotonic() + MAX_SECONDS
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
    return connection


def database() -> Path:
    path = Path(settings.SALES_DATABASE).absolute()
    if not path.exists():
        # The file is built in a temporary folder and then moved into place, so that no query sees half of it.
        with TemporaryDirectory(dir=path.parent) as folder:
            with closing(sqlite3.connect(draft := Path(folder, path.name))) as connection:
                connection.executescript(SAMPLE)
            draft.replace(path)
    return path


TOOLS = [Tool(describe_schema, Policy(show=False)), Tool(run_query)]
