import pytest

from mekik_django.engine.worker.serving import stop_workers
from tests.isolation.support import Troubled
from tests.services import MariaDB, Postgres


@pytest.fixture(scope="package")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="package")
def mariadb():
    with MariaDB() as server:
        yield server


@pytest.fixture(scope="package")
def on_postgres(postgres, tmp_path_factory):
    with Troubled(tmp_path_factory.mktemp("isolation"), postgres) as fleet:
        yield fleet


@pytest.fixture(scope="package")
def on_mariadb(mariadb, tmp_path_factory):
    with Troubled(tmp_path_factory.mktemp("isolation"), mariadb) as fleet:
        yield fleet


@pytest.fixture
def site(request):
    """On PostgreSQL, unless a parameter says otherwise. No test's unfinished turns reach the next."""
    fleet = request.getfixturevalue(f"on_{getattr(request, 'param', 'postgres')}")
    yield fleet
    for node in fleet.servers:
        node.kill()
    fleet.sql("UPDATE mekik_django_conversation SET due = NULL")


@pytest.fixture
async def stopped_workers():
    yield
    await stop_workers(grace=0)
