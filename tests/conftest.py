import pytest

from mekik_django.engine.app import mounted


@pytest.fixture(autouse=True)
def _unmount_apps_of_the_test():
    before = dict(mounted)
    yield
    mounted.clear()
    mounted.update(before)
