import pytest

from mekik_django.engine.worker.serving import stop_workers


@pytest.fixture
async def workers():
    yield
    await stop_workers(grace=0)
