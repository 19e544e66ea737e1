import httpx
import pytest

from demo_project.settings import INSTALLED_APPS, MIDDLEWARE
from tests.doors.callers import Caller
from tests.servers import Site, free_port


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    site = Site(
        tmp_path_factory.mktemp("doors"),
        "tests.doors.asgi:application",
        env={"PUSH_PORT": str(free_port())},
        ROOT_URLCONF="tests.doors.urls",
        DEBUG=False,
        # With the daphne app, which a site may keep under uvicorn.
        INSTALLED_APPS=INSTALLED_APPS,
        MEKIK={"LEASE_SECONDS": 3, "POLL_SECONDS": 0.1},
        MIDDLEWARE=[*MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"],
    )
    site.settings["DATABASES"]["default"]["ATOMIC_REQUESTS"] = True
    with site:
        yield site


@pytest.fixture(scope="package")
def server(site):
    return site.serve()


@pytest.fixture(scope="package")
def other_node(site):
    return site.serve("uvicorn")


@pytest.fixture
async def http():
    # No connection is kept, so a restarted server meets no stale one.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    async with httpx.AsyncClient(timeout=90, trust_env=False, verify=False, limits=limits) as client:
        yield client


@pytest.fixture
def caller_at(http, server):
    def make(prefix="open", token=None, node=server, **headers):
        bearer = {"Authorization": f"Bearer {token}"} if token else {}
        return Caller(http, f"{node.url}/{prefix}", bearer | headers)

    return make


@pytest.fixture
def caller(caller_at):
    return caller_at()
