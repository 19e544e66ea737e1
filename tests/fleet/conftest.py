import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from websockets.sync.client import connect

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


@pytest.fixture(scope="package")
def pairs(postgres, tmp_path_factory):
    """Two nodes for each channel layer. They last, so that a socket can idle while other tests run."""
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
            idle = stack.enter_context(
                connect(f"ws://127.0.0.1:{a.port}/ws/", proxy=None, ping_interval=None, open_timeout=60)
            )
            idle.send('{"type": "hello"}')
            welcome = idle.recv(60)
            pairs[name] = SimpleNamespace(
                fleet=fleet, redis=redis, a=a, b=b, idle=idle, welcome=welcome, idle_since=time.monotonic()
            )
        yield pairs


@pytest.fixture(params=["pubsub", "core", "no layer"])
def pair(request, pairs):
    return pairs[request.param]


@pytest.fixture(params=["pubsub", "core"])
def redis_pair(request, pairs):
    return pairs[request.param]


@pytest.fixture(scope="package", params=["postgres", "mariadb"])
def shared_fleet(request, tmp_path_factory):
    """On each database server, and with no channel layer."""
    with Fleet(tmp_path_factory.mktemp("fleet"), request.getfixturevalue(request.param)) as fleet:
        yield fleet


@pytest.fixture
def fleet(shared_fleet):
    yield shared_fleet
    for node in shared_fleet.servers:
        node.kill()
