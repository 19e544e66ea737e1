import shutil

import pytest
import pytest_asyncio

from tests.firefox.driver import launch
from tests.servers import Site
from tests.services import missing


@pytest_asyncio.fixture(scope="package", loop_scope="session")
async def firefox(tmp_path_factory):
    program = (
        shutil.which("firefox-esr") or shutil.which("firefox") or missing("there is no firefox-esr on PATH")
    )
    async with launch(program, tmp_path_factory.mktemp("profile")) as firefox:
        yield firefox


@pytest.fixture(scope="package")
def site(firefox, tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="package")
def url(site):
    return site.serve().url


@pytest_asyncio.fixture(loop_scope="session")
async def window(firefox, url):
    """The demo's refund desk, as a new visitor finds it."""
    firefox.errors.clear()
    async with firefox.window() as window:
        await window.goto(url)
        await window.find(".status", "Online")
        yield window
    assert firefox.errors == []
