"""`MEKIK["EVENT_HANDLERS"]`: each event at least once, and in order."""

import asyncio
import threading
from datetime import timedelta

import pytest
from django.core import checks
from django.db import transaction

from mekik_django import MekikApp
from mekik_django.engine.rules.outbox import MAX_ATTEMPTS
from mekik_django.engine.rules.records import Due
from mekik_django.engine.worker.serving import stop_workers
from mekik_django.models import OutboxEntry
from mekik_django.stores import InMemoryStorage
from mekik_django.testing import Chat
from tests.desk.graphs import app, graph
from tests.desk.pages import latest, url, words
from tests.internals import worker_of

pytestmark = pytest.mark.django_db(transaction=True)

heard, tried, down = [], [], set()
go_on = threading.Event()


async def listen(event):
    heard.append(event)


def flaky(event):
    tried.append(event)
    if event.name in down:
        raise ConnectionError("Slack is <down>\0")


def slow(event):
    tried.append(event)
    go_on.wait(30)


@pytest.fixture(autouse=True)
def handlers(_fresh_desk, settings):
    for each in heard, tried, down, go_on:
        each.clear()

    def use(*names, **others):
        settings.MEKIK = {
            **settings.MEKIK,
            "EVENT_HANDLERS": [f"{__name__}.{name}" for name in names],
            **others,
        }

    use("listen", "flaky")
    return use


def names(events):
    return [event.name for event in events]


def test_a_handler_hears_every_event_in_order(chat, customer, manager):
    chat.say("staff")
    app.answer(chat.conversation_id, {chat.pending[0].id: True}, user=manager)
    chat.wait()
    chat.send_frame({"type": "survey", "rating": 5})
    chat.say("person please")
    chat.deliver_events()
    assert names(heard) == [
        "conversation_started",
        "interrupt_opened",
        "turn_ended",
        "interrupt_resolved",
        "turn_ended",
        "survey_received",
        "turn_ended",
        "handed_off",
    ]
    assert (heard == tried, len({event.id for event in heard})) == (True, 8)
    assert {event.conversation_id for event in heard} == {chat.conversation_id}
    assert heard[1].data["admin_url"] == url("interrupt_change", latest().pk)
    page = url("conversation_change", chat.conversation_id)
    assert heard[-1].data == {"app": "desk", "reason": "please", "admin_url": page}
    assert not OutboxEntry.objects.exists()


@pytest.mark.every_database
@pytest.mark.parametrize("storage", [None, InMemoryStorage], ids=["orm", "memory"])
def test_a_failure_holds_back_only_that_handlers_later_events_in_that_conversation(storage):
    down.add("interrupt_opened")
    desk = MekikApp(graph, storage=storage and storage())
    with Chat(desk) as chat, Chat(desk) as other:
        chat.say("ask")
        other.say("hello")
        chat.deliver_events()
        other.deliver_events()
        assert len(heard) == 5
        assert [event.conversation_id for event in tried if event.name == "turn_ended"] == [
            other.conversation_id
        ]
        down.clear()
        chat.advance(timedelta(minutes=1))
        chat.deliver_events()
    own = [event for event in tried if event.conversation_id == chat.conversation_id]
    assert (names(own[-2:]), own[-2]) == (["interrupt_opened", "turn_ended"], own[1])


def test_the_waits_between_attempts_grow_until_it_is_given_up_and_staff_can_retry(chat, staff):
    down.add("turn_ended")
    chat.say("one")
    chat.say("two")
    for _ in range(MAX_ATTEMPTS + 2):
        chat.deliver_events()
        chat.advance(timedelta(hours=1))
    first, second = OutboxEntry.objects.order_by("pk")
    assert [(first.attempts, first.due), second.attempts] == [(MAX_ATTEMPTS, None), 0]

    viewer, operator = (
        staff("vera", "view_outboxentry"),
        staff("otto", "change_outboxentry", "view_interrupt"),
    )
    assert "1 event could not be delivered." in words(operator.browser.get(url("interrupt_changelist")))
    listed = words(operator.browser.get(url("outboxentry_changelist") + "?show=failing"))
    assert f"flaky Given up {MAX_ATTEMPTS} ConnectionError: Slack is <down>" in listed
    assert "Retry" in words(operator.browser.get(url("outboxentry_change", first.pk)))
    assert viewer.browser.post(url("outboxentry_retry", first.pk)).status_code == 403
    down.clear()
    operator.browser.post(url("outboxentry_retry", first.pk))
    chat.deliver_events()
    assert [event.data["turn"] for event in tried[-2:]] == [1, 2]
    assert not OutboxEntry.objects.exists()


def test_an_attempt_waits_longer_after_each_failure(chat):
    down.add("turn_ended")
    chat.say("one")
    for _ in range(9):
        chat.deliver_events()
        attempts = OutboxEntry.objects.get().attempts
        chat.advance(timedelta(seconds=2 ** (attempts - 1)))
    chat.deliver_events()
    attempts = OutboxEntry.objects.get().attempts
    chat.advance(timedelta(seconds=2 ** (attempts - 2)))
    chat.deliver_events()
    assert OutboxEntry.objects.get().attempts == attempts >= 10


def test_discarding_an_event_lets_the_next_one_through(chat, admin_client):
    down.add("interrupt_opened")
    chat.say("ask")
    for _ in range(9):
        chat.advance(timedelta(hours=1))
        chat.deliver_events()
    admin_client.post(url("outboxentry_discard", OutboxEntry.objects.exclude(error="").get().pk))
    chat.deliver_events()
    assert (names(tried)[-1], OutboxEntry.objects.count()) == ("turn_ended", 0)


def test_an_events_page_does_not_give_an_anonymous_customers_id_away(admin_client):
    down.add("conversation_started")
    with Chat(app) as chat:
        chat.deliver_events()
    page = words(admin_client.get(url("outboxentry_change", OutboxEntry.objects.get().pk)))
    assert (chat.conversation_id in page, chat.user_id in page) == (True, False)


def test_a_slow_handler_keeps_its_lease_and_delays_no_turn(handlers):
    handlers("slow", LEASE_SECONDS=0.9)
    with Chat(app) as chat:
        assert chat.say("hello").reply == "echo hello"
        go_on.wait(1.5)
        go_on.set()
        chat.deliver_events()
    assert names(tried) == ["conversation_started", "turn_ended"]


def test_an_event_stands_or_falls_with_its_commit_and_without_a_handler_none_is_written(customer, handlers):
    with transaction.atomic():
        app.start(user=customer)
        assert OutboxEntry.objects.count() == 2
        transaction.set_rollback(True)
    handlers()
    app.start(user=customer)
    assert not OutboxEntry.objects.exists()


@pytest.mark.parametrize(("value", "id"), [(["no.such.function"], "mekik.E013"), ("a.string", "mekik.E003")])
def test_a_handler_that_cannot_be_used_fails_the_checks(settings, value, id):
    settings.MEKIK = {"EVENT_HANDLERS": value}
    assert [problem.id for problem in checks.run_checks(tags=["mekik"])] == [id]


async def test_a_conversation_whose_row_is_locked_takes_up_one_place_however_often_it_is_found(monkeypatch):
    storage = InMemoryStorage()
    monkeypatch.setattr(storage, "commit", lambda *arguments, **options: asyncio.Future())
    courier = worker_of(MekikApp(graph, storage=storage)).courier
    for _ in range(20):
        courier.visit(Due("locked", "desk", "outbox_due"))
        await asyncio.sleep(0)
    assert len(courier.tasks) == 1
    await stop_workers(grace=0)
