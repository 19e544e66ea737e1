import pytest

from mekik_django.engine.worker.worker import stop_hosts


@pytest.fixture
async def hosts():
    yield
    await stop_hosts(grace=0)
