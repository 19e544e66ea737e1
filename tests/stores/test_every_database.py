"""Runs the tests marked `every_database` again, on PostgreSQL and on MariaDB."""

import json
import os
import subprocess
import sys

import pytest

from tests.servers import ROOT
from tests.services import MariaDB, Postgres

MARK = "every_database"


def marked_modules(folder):
    """Named one by one, since importing every test module takes longer than running these."""
    if chosen := os.environ.get("MEKIK_TEST_MODULES"):
        return chosen.split()
    paths = sorted((ROOT / folder).rglob("test_*.py"))
    return [str(path) for path in paths if f"mark.{MARK}" in path.read_text(encoding="utf-8")]


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("service", "folder"),
    [
        (Postgres, "tests/stores"),
        pytest.param(Postgres, "tests", marks=pytest.mark.slow),
        pytest.param(MariaDB, "tests", marks=pytest.mark.slow),
    ],
)
def test_the_marked_tests_pass_on(service, folder):
    with service() as server:
        settings = {"DATABASES": {"default": server.database()}}
        options = "-q", "--tb=short", "-pno:cacheprovider", "-m", MARK
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *options, *marked_modules(folder)],
            env={**os.environ, "MEKIK_TEST_SETTINGS": json.dumps(settings), "PYTEST_ADDOPTS": ""},
            cwd=ROOT,
            capture_output=True,
            text=True,
        )
    if done.returncode:
        pytest.fail(done.stdout + done.stderr, pytrace=False)
