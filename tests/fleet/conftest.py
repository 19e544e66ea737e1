from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.fleet.cluster import Fleet
from tests.services import CORE_LAYER, PUBSUB_LAYER, MariaDB, Postgres, Redis


@pytest.fixture(scope="package")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="package")
def mariadb():
    with MariaDB() as server:
        yield server


@pytest.fixture(scope="module")
def pairs(postgres, tmp_path_factory):
    """Two nodes for each channel layer. Each file has its own, so that none sees what another did to them."""
    pairs = {}
    with ExitStack() as stack:
        for name, backend in {"pubsub": PUBSUB_LAYER, "core": CORE_LAYER, "no layer": None}.items():
            redis = backend and stack.enter_context(Redis())
            settings = {"CHANNEL_LAYERS": redis.layers(backend)} if redis else {}
            mekik = {"JOIN_DELTAS": False, "LEASE_SECONDS": 15}
            fleet = stack.enter_context(
                Fleet(tmp_path_factory.mktemp("pair"), postgres, MEKIK=mekik, **settings)
            )
            a, b = fleet.nodes("daphne", "uvicorn")
            pairs[name] = SimpleNamespace(fleet=fleet, redis=redis, a=a, b=b)
        yield pairs


@pytest.fixture(params=["pubsub", "core", "no layer"])
def pair(request, pairs):
    return pairs[request.param]


@pytest.fixture(params=["pubsub", "core"])
def redis_pair(request, pairs):
    return pairs[request.param]


@pytest.fixture(scope="package", params=["postgres", pytest.param("mariadb", marks=pytest.mark.slow)])
def shared_fleet(request, tmp_path_factory):
    """On each database server, and with no channel layer."""
    with Fleet(tmp_path_factory.mktemp("fleet"), request.getfixturevalue(request.param)) as fleet:
        yield fleet


@pytest.fixture
def fleet(shared_fleet):
    yield shared_fleet
    for node in shared_fleet.servers:
        node.kill()
