"""The SQL example's limits, against queries that a model might be talked into."""

import sqlite3
from contextlib import closing

import pytest

from demo_project.examples.shared import analytics
from mekik_django import mekik

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT COUNT(*) FROM n"


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("DELETE FROM sales", "not authorized"),
        ("WITH x AS (SELECT 1) UPDATE sales SET units = 0", "not authorized"),
        ("SELECT 1; DROP TABLE sales", "one statement"),
        ("ATTACH '{folder}/other.db' AS other", "not authorized"),
        ("VACUUM INTO '{folder}/other.db'", "authoriz"),
        ("PRAGMA query_only = OFF", "not authorized"),
        ("CREATE TEMP TABLE t (x)", "not authorized"),
        ("SELECT zeroblob(100000000)", "too big"),
        (ENDLESS, "ran for more than"),
    ],
)
def test_sqlite_refuses(settings, tmp_path, monkeypatch, sql, reason):
    settings.SALES_DATABASE = tmp_path / "sales.db"
    if sql == ENDLESS:
        monkeypatch.setattr(analytics, "MAX_SECONDS", 0.05)
    with pytest.raises(mekik.UserError, match=reason):
        analytics.run_query(sql.format(folder=tmp_path), "Title", None)
    assert [path.name for path in tmp_path.iterdir()] == ["sales.db"]
    with closing(sqlite3.connect(settings.SALES_DATABASE)) as connection:
        assert connection.execute("SELECT COUNT(*), MIN(units) FROM sales").fetchone() == (180, 1)
