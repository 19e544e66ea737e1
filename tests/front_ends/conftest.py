import pytest

from mekik_django.engine.worker.serving import stop_workers


@pytest.fixture
async def in_django(transactional_db, settings):
    settings.ROOT_URLCONF = "tests.front_ends.urls"
    yield
    await stop_workers(grace=0)
