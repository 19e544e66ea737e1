import pytest

from mekik_django import MekikApp
from mekik_django.engine.worker.serving import stop_workers
from tests.engine.conftest import ilmek_graph


@pytest.fixture
async def make_app():
    yield lambda *nodes, **options: MekikApp(ilmek_graph("desk", nodes), **options)
    await stop_workers(grace=0)
