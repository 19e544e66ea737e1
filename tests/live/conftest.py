import pytest

from tests.servers import Site


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    mekik = {"LEASE_SECONDS": 2, "RECHECK_SECONDS": 0.3}
    with Site(
        tmp_path_factory.mktemp("live"), "tests.live.asgi:application", DEBUG=False, MEKIK=mekik
    ) as site:
        yield site


@pytest.fixture(scope="package")
def server(site):
    return site.serve()
