"""The tests that depend on the database, again on PostgreSQL and MariaDB."""

import pytest

from tests.doors import test_a2a, test_guards
from tests.doors.callers import Caller
from tests.servers import Site
from tests.services import MariaDB, Postgres


@pytest.fixture(scope="module", params=[Postgres, pytest.param(MariaDB, marks=pytest.mark.slow)])
def database_server(request, tmp_path_factory):
    with (
        request.param() as service,
        Site(
            tmp_path_factory.mktemp("doors-database"),
            "tests.doors.asgi:application",
            ROOT_URLCONF="tests.doors.urls",
            DATABASES={"default": service.database(ATOMIC_REQUESTS=True)},
        ) as site,
    ):
        yield site.serve()


async def test_text_ids_lists_and_cancellation_are_as_on_sqlite(database_server, http):
    def caller_at(prefix="open", token=""):
        return Caller(http, f"{database_server.url}/{prefix}", {"Authorization": f"Bearer {token}".strip()})

    for text in test_guards.AWKWARD.values():
        await test_guards.test_awkward_text_comes_back_as_it_was_sent(caller_at(), text)
    await test_guards.test_an_id_that_is_nearly_right_opens_nothing(caller_at)
    await test_a2a.test_tasks_are_listed_newest_first_in_pages(caller_at, "token")
    await test_a2a.test_a_canceled_task_stays_canceled_and_its_conversation_paused(
        caller_at(), database_server
    )
