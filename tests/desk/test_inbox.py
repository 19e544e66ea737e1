import json
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from types import ModuleType

import pytest
from django.contrib import admin
from django.contrib.admin import AdminSite
from django.contrib.admin.models import LogEntry
from django.db import connections
from django.test import Client
from django.urls import path

from mekik_django.admin import ConversationAdmin, InterruptAdmin
from mekik_django.integration.answers import CHECKS
from mekik_django.models import Conversation, Interrupt
from mekik_django.testing import Chat
from tests.desk import graphs
from tests.desk.graphs import app, calls
from tests.desk.pages import answer, latest, url, words

pytestmark = pytest.mark.django_db(transaction=True)

INBOX = "/admin/mekik_django/interrupt/"


def titles(user, **query):
    return [question.title for question, _ in user.browser.get(INBOX, query).context["cards"]]


@pytest.mark.every_database
def test_the_inbox_lists_open_interrupts_oldest_first_and_filters_them(manager, customer):
    for text, user in ("staff 1", customer), ("ask 2", None), ("staff 3", manager), ("staff 4", None):
        with Chat(app, user=user) as chat:
            chat.say(text)
    answer(manager.browser, _button=0)
    assert titles(manager) == titles(manager, app="desk") == ["Go on? 1", "Go on? 2", "Go on? 3"]
    assert titles(manager, show="staff") == ["Go on? 1", "Go on? 3"]
    assert titles(manager, show="mine") == ["Go on? 1"]
    assert titles(manager, show="customer") == ["Go on? 2"]
    assert titles(manager, show="decided") == ["Go on? 4"]
    assert titles(manager, app="other") == []


def test_a_card_has_the_conversation_the_question_the_deadline_and_buttons(chat, manager):
    chat.say("my kettle leaks")
    chat.say("later")
    for page in INBOX, url("interrupt_change", latest().pk), url("conversation_change", chat.conversation_id):
        text = words(manager.browser.get(page))
        for part in "carla", "echo my kettle leaks", "Go on?", "the answer becomes Reject. Approve Reject":
            assert part in text
        assert text.count("Go on?") == 1


@pytest.mark.parametrize(("button", "label", "approved"), [(0, "Approve", True), (1, "Reject", False)])
def test_the_default_buttons_continue_the_chat_and_leave_a_record(chat, manager, button, label, approved):
    chat.say("staff")
    assert f"“Go on?” is answered: {label}. The conversation continues." in words(
        answer(manager.browser, _button=button)
    )
    assert chat.wait().reply == f"approved={approved} as carla"
    assert (latest().answered_by, latest().door) == (manager, "admin")
    text = words(manager.browser.get(url("conversation_change", chat.conversation_id)))
    assert f"{label} Decided by mona" in text
    assert "via admin" in text
    entry = LogEntry.objects.get()
    assert (entry.user, entry.object_id) == (manager, chat.conversation_id)
    assert entry.change_message == f"Answered act:interrupt#0: {label}."


def test_only_the_authors_buttons_can_be_pressed(chat, manager):
    chat.say("choice")
    for fields in {}, {"_button": 2}, {"_button": -1}, {"_button": "\x00"}, {"_json": "1000"}:
        assert answer(manager.browser, **fields).status_code == 400
    assert "is answered: All." in words(answer(manager.browser, _button=1))
    chat.wait()
    assert calls[0] is True


def test_an_answer_returns_to_where_it_was_given(chat, manager):
    for query, back in (
        ("?show=staff&p=2", INBOX + "?show=staff&p=2&keep={0}#case-{0}"),
        ("?from=conversation", url("conversation_change", chat.conversation_id)),
    ):
        chat.say("staff")
        answered = manager.browser.post(url("interrupt_answer", latest().pk) + query, {"_button": 0})
        assert answered.url == back.format(latest().pk)
        chat.wait()


def test_a_second_click_and_a_second_manager_are_told_what_stands(chat, manager, staff):
    chat.say("staff")
    first = latest()
    answer(manager.browser, _button=0)
    chat.wait()
    chat.say("staff")
    assert "You have answered “Go on?” already: Approve." in words(answer(manager.browser, first, _button=0))
    rival = staff("ralf", "approve_refund", "view_interrupt")
    assert "answered first by mona: Approve. Your answer was not used." in words(
        answer(rival.browser, first, _button=1)
    )
    assert (calls, latest().state, LogEntry.objects.count()) == ([{"approved": True}], "open", 1)


@pytest.mark.every_database
def test_racing_managers_make_one_decision(chat, staff):
    chat.say("staff")
    row, together = latest(), threading.Barrier(4)
    managers = [staff(f"m{number}", "approve_refund", "view_interrupt") for number in range(4)]

    def press(number):
        together.wait()
        try:
            return words(answer(managers[number].browser, row, _button=number % 2))
        finally:
            connections.close_all()

    with ThreadPoolExecutor(4) as pool:
        pages = list(pool.map(press, range(4)))
    chat.wait()
    winner = managers.index(latest().answered_by)
    assert ["The conversation continues" in page for page in pages] == [n == winner for n in range(4)]
    assert sum(f"answered first by m{winner}" in page for page in pages) == 3
    assert (calls, LogEntry.objects.count()) == ([{"approved": winner % 2 == 0}], 1)


def test_an_answer_after_the_deadline_is_not_used(chat, manager):
    chat.say("later")
    Interrupt.objects.update(deadline=1)
    assert "has run out" in words(answer(manager.browser, _button=0))
    assert latest().state == "open"


def test_a_form_keeps_what_was_typed_beside_its_errors_and_then_answers(chat, manager):
    chat.say("staff-form")
    assert 'name="amount"' in manager.browser.get(INBOX).text
    refused = answer(manager.browser, amount="101", note="my long note")
    assert "Ensure this value is less than or equal to 100." in words(refused)
    assert "my long note" in words(refused)
    answer(manager.browser, amount="9.50", reasons=["late", "broken"], urgent="on", note="private")
    chat.wait()
    assert calls == [
        {
            "amount": Decimal("9.50"),
            "order": None,
            "reasons": ["late", "broken"],
            "urgent": True,
            "note": "private",
        }
    ]
    assert "Reasons Late, Broken Urgent yes Note private" in words(
        manager.browser.get(url("interrupt_change", latest().pk))
    )
    assert "private" not in LogEntry.objects.get().change_message


def test_a_field_of_two_inputs(chat, manager):
    chat.say("pickup")
    answer(manager.browser, when_0="2030-01-02", when_1="10:30")
    chat.wait()
    assert f"{calls[0]['when']:%F %R}" == "2030-01-02 10:30"


def test_a_form_that_a_release_removed_is_named(chat, manager, monkeypatch):
    chat.say("staff-form")
    monkeypatch.delattr(graphs, "RefundForm")
    assert "The form tests.desk.graphs.RefundForm cannot be imported" in words(manager.browser.get(INBOX))
    assert answer(manager.browser, amount="1").status_code == 400


def test_answering_in_the_customers_place_needs_the_change_permission(chat, manager, staff):
    agent = staff("al", "change_interrupt")
    chat.say("ask")
    assert answer(manager.browser, _button=0).status_code == 403
    answer(agent.browser, _button=0)
    assert chat.wait().reply == "approved=True as carla"
    chat.say("event")
    assert "The answer is not JSON" in words(answer(agent.browser, _json="{stars"))
    answer(agent.browser, _json='{"stars": 5}\r\n')
    chat.wait()
    assert calls[-1] == {"stars": 5}


def test_a_staff_pause_is_closed_to_all_but_a_permitted_post(staff, manager):
    owner = staff("owen", "approve_refund", "view_interrupt")
    with Chat(app, user=owner) as chat:
        chat.say("my secret")
        chat.say("staff")
    clerk = staff("clerk", "change_interrupt")
    for user, told in (
        (owner, "your own conversation"),
        (clerk, "you need the permission shop.approve_refund"),
    ):
        for page in user.browser.get(INBOX), user.browser.get(url("interrupt_change", latest().pk)):
            assert told in words(page)
            assert "_button" not in page.text
            assert "my secret" not in page.text
        assert answer(user.browser, _button=0).status_code == 403
    outsider = staff("otto", "approve_refund")
    assert outsider.browser.get(INBOX).status_code == answer(outsider.browser, _button=0).status_code == 403
    target = url("interrupt_answer", latest().pk)
    assert "/login/" in Client().post(target, {"_button": 0}).url
    assert manager.browser.get(target, {"_button": 0}).url == url("interrupt_change", latest().pk)
    forged = Client(enforce_csrf_checks=True)
    forged.force_login(manager)
    assert forged.post(target, {"_button": 0}).status_code == 403
    assert latest().state == "open"


def test_the_record_of_a_decision_cannot_be_edited_or_deleted(chat, admin_client):
    chat.say("staff")
    page = url("interrupt_change", latest().pk)
    assert admin_client.post(page, {"state": "closed"}).status_code == 405
    admin_client.post(page.replace("change", "delete"), {"post": "yes"})
    admin_client.post(INBOX, {"action": "delete_selected", "_selected_action": latest().pk, "post": "yes"})
    assert latest().state == "open"


def test_a_pause_with_a_check_translates_a_buttons_answer_or_says_why_not(chat, manager, monkeypatch):
    monkeypatch.setitem(CHECKS, "share", "tests.desk.graphs.all_or_nothing")
    actions = [{"label": "Half", "value": 1}, {"label": "All", "value": True}]
    rules = {"permission": "shop.approve_refund", "check": "share"}
    chat.say("sealed " + json.dumps({"actions": actions, "rules": rules}))
    assert "Half is not on offer today." in words(answer(manager.browser, _button=0))
    answer(manager.browser, _button=1)
    chat.wait()
    assert calls == [{"share": "all"}]


def test_the_pages_work_on_a_site_of_the_projects_own(chat, manager, settings):
    site = AdminSite(name="desk")
    site.register(Conversation, ConversationAdmin)
    site.register(Interrupt, InterruptAdmin)
    settings.ROOT_URLCONF = urls = ModuleType("urls")
    urls.urlpatterns = [path("admin/", admin.site.urls), path("desk/", site.urls)]
    chat.say("staff")
    inbox = "/desk/mekik_django/interrupt/"
    for page in inbox, f"{inbox}{latest().pk}/change/":
        assert '="/admin/' not in manager.browser.get(page).text
    assert manager.browser.post(f"{inbox}{latest().pk}/answer/", {"_button": 0}).url.startswith(f"{inbox}?")


@pytest.mark.parametrize(
    "payload",
    [None, "Sure?", [1], {"title": 7}, {"$mekik": {"actions": ["Yes", {}]}}, {"$mekik": {"actions": 1}}],
)
def test_a_pause_written_by_hand_can_be_shown_and_answered(chat, admin_client, payload):
    chat.say(f"raw {json.dumps(payload)}")
    assert "Approve Cancel" in words(admin_client.get(INBOX))
    answer(admin_client, _button=0)
    assert (chat.wait().status, calls) == ("finished", ["Approve"])
