import pytest

from mekik_django.engine.worker.serving import stop_workers
from tests.agents.conftest import provider  # noqa: F401


@pytest.fixture(autouse=True)
async def _engine(transactional_db):
    yield
    await stop_workers(grace=0)


@pytest.fixture
def refunded():
    return []


@pytest.fixture
def refund(refunded):
    def refund(amount: int) -> str:
        """Refund an amount."""
        refunded.append(amount)
        return f"refunded {amount}"

    return refund
