import os
import threading
from unittest.mock import patch

import pytest
from django.db.backends.signals import connection_created

from mekik_django.app import _last_mounted
from mekik_django.engine.worker.serving import mounted

# Without this, importing the A2A client warns that its tracing is deprecated.
os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"

#: Slow packages go first and quick ones last, so that no worker is left alone with a slow test at the end.
PLACES = {
    "install": -2,
    "stores": -1,
    "fleet": -1,
    "isolation": -1,
    "engine": 1,
    "ilmek": 1,
    "mekik": 1,
    "protocol": 1,
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep a file on one worker, and also the tests of a package that share servers, which start slowly."""
    items.sort(key=lambda item: PLACES.get(item.path.parent.name, 0))
    for item in items:
        package, shares = item.path.parent.name, "site" in item.fixturenames
        item.add_marker(pytest.mark.xdist_group(package if shares else f"{package}.{item.path.stem}"))


@pytest.fixture(autouse=True)
def _unmount_apps_of_the_test():
    with patch.dict(mounted), patch.dict(_last_mounted, clear=True):
        yield


@pytest.fixture(scope="session", autouse=True)
def _close_in_memory_connections():
    """Django never closes those of threads that tests start, and Python 3.13 warns of dropped ones."""
    opened = []

    def keep(connection, **kwargs):
        if connection.vendor == "sqlite" and threading.current_thread().name.startswith("ThreadPoolExecutor"):
            opened.append(connection.connection)

    connection_created.connect(keep)
    yield
    for connection in opened:
        connection.close()
