import pytest

from mekik_django.engine.host import stop_hosts


@pytest.fixture
async def hosts():
    yield
    await stop_hosts(grace=0)
