import subprocess

import pytest

from tests.install.conftest import ENV, install, run

pytestmark = pytest.mark.slow

SHIPPED = [
    "py.typed",
    "migrations/0001_initial.py",
    "templates/mekik/chat.html",
    "static/mekik/chat.js",
    "fixtures/conformance",
]
MANAGE = """
import django
from django.conf import settings
from django.core.management import call_command

settings.configure(
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "mekik_django"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
)
django.setup()
call_command("migrate")
call_command("mekik_replay_fixtures")
"""


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_it_installs_whole_and_alone(distributions, tmp_path, kind):
    python = install(tmp_path, distributions[kind])
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    assert [name for name in SHIPPED if not (packages / "mekik_django" / name).exists()] == []
    [record] = packages.glob("mekik_django-*.dist-info/RECORD")
    assert {line.split("/")[0] for line in record.read_text().splitlines()} == {
        "mekik_django",
        record.parent.name,
    }
    assert "Applying mekik_django.0001_initial... OK" in run(python, "-c", MANAGE, cwd=tmp_path)

    for extra in "agents", "langgraph":
        attempt = subprocess.run(
            [python, "-c", f"import mekik_django.{extra}"],
            env=ENV,
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert f"mekik-django[{extra}]" in attempt.stderr.splitlines()[-1]
