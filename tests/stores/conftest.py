import threading

import pytest

from mekik_django.stores import OrmStorage


@pytest.fixture
def orm(transactional_db):
    before = set(threading.enumerate())
    storage = OrmStorage()
    yield storage
    storage.release()
    for thread in set(threading.enumerate()) - before:
        if thread.name in ("mekik-writer", "mekik-reader"):
            thread.join(60)
