"""The migrations since 0.1.0, on tables of a busy site's size. `pytest -s` shows how long they took."""

import json

import pytest

from tests.fleet.cluster import Fleet
from tests.servers import Site
from tests.services import MariaDB, Postgres

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

SETTINGS = {
    "INSTALLED_APPS": ["django.contrib.auth", "django.contrib.contenttypes", "mekik_django"],
    "MIDDLEWARE": [],
    "TEMPLATES": [],
    "ROOT_URLCONF": None,
}
#: Each conversation gets a turn, a batch of frames, a checkpoint and a pause.
FILL_AND_MIGRATE = """
import json, time
from django.core.management import call_command
from django.db import connection, transaction
from mekik_django.models import Checkpoint, Conversation, FrameBatch, Interrupt, Turn

call_command("migrate", "auth", verbosity=0)
call_command("migrate", "mekik_django", "0001", verbosity=0)
NOW = "'2026-01-01 00:00:00'"
ROWS = {
    "conversation": dict(
        id="id", app="'desk'", owner_kind="'asserted'", owner_id="id", title="'Refund'", state="'paused'",
        last_seq=2, created_at=NOW, updated_at=NOW, revision=2, turn_number=1, task_id="''", holder="''",
        attempts=0, writes=1, begun="TRUE", abort_requested="FALSE",
    ),
    "turn": dict(
        conversation_id="id", number=1, door="'socket'", request="'{}'", start_seq=0, start_revision=0,
        task_id="''", status="'interrupted'", error="''", notes="'{}'", started_at=NOW,
    ),
    "framebatch": dict(conversation_id="id", last_seq=2, revision=2, lines="id"),
    "checkpoint": dict(conversation_id="id", document="id"),
    "interrupt": dict(
        conversation_id="id", source_key="id", occurrence=1, turn_number=1, document="id", permission="''",
        state="'open'", opened_at=NOW, decision="''", door="''",
    ),
}
with connection.cursor() as cursor:
    cursor.execute("CREATE TABLE ids (id varchar(64))")
    with transaction.atomic():
        for first in range(0, 100_000, 500):
            values = ", ".join(f"('conv-{number:032}')" for number in range(first, first + 500))
            cursor.execute(f"INSERT INTO ids VALUES {values}")
    for table, row in ROWS.items():
        columns, values = ", ".join(map(connection.ops.quote_name, row)), ", ".join(map(str, row.values()))
        cursor.execute(f"INSERT INTO mekik_django_{table} ({columns}) SELECT {values} FROM ids")

began = time.monotonic()
call_command("migrate", verbosity=0)
seconds = time.monotonic() - began
kept = [
    Conversation.objects.filter(title="Refund", state="paused", tenant="", queued=0, read_seq=None),
    Turn.objects.filter(conversation__app="desk"),
    FrameBatch.objects.filter(conversation__app="desk"),
    Checkpoint.objects.filter(conversation__app="desk"),
    Interrupt.objects.filter(conversation__app="desk", state="open", is_wait=False, use=""),
]
print(json.dumps([seconds, [rows.count() for rows in kept]]))
"""


def fill_and_migrate(name, site):
    seconds, counts = json.loads(site.python(FILL_AND_MIGRATE))
    print(f"{name}: {seconds:.1f} seconds")
    return counts


def test_100_000_conversations_are_migrated_on_sqlite(tmp_path):
    assert fill_and_migrate("SQLite", Site(tmp_path, **SETTINGS)) == [100_000] * 5


@pytest.mark.parametrize("service", [Postgres, MariaDB])
def test_100_000_conversations_are_migrated_on(tmp_path, service):
    with service() as server:
        assert fill_and_migrate(service.__name__, Fleet(tmp_path, server, **SETTINGS)) == [100_000] * 5
