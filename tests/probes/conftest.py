"""The demo under daphne, with no API key: only the model's decisions and the outside HTTP are scripted.

The probes share one database, so each makes the orders that it refunds.
"""

import pytest

from tests.servers import Site


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probes")
    with Site(folder, DEBUG=False, SALES_DATABASE=str(folder / "sales.sqlite3")) as site:
        yield site


@pytest.fixture(scope="package")
def server(site):
    return site.serve()
