"""Decisions in the inbox, and the record that they leave."""

import json
import re
import sys
from datetime import timedelta
from decimal import Decimal
from io import StringIO
from types import ModuleType

import pytest
from django import forms
from django.core.management import call_command
from django.test import Client
from django.utils import timezone

from demo_project.shop.models import Order
from mekik_django import mekik
from mekik_django.models import Conversation, Interrupt, Vote
from mekik_django.testing import Chat
from tests.desk.graphs import DECISIONS, PERMISSION, app, broken, calls
from tests.desk.pages import answer, latest, url, words
from tests.servers import ROOT

pytestmark = pytest.mark.django_db(transaction=True)

INBOX = "/admin/mekik_django/interrupt/"
APPROVE, REJECT = 0, 1


@pytest.fixture
def deputy(staff):
    return staff("dora", "approve_refund", "view_interrupt")


def record(user, row=None):
    return words(user.browser.get(url("interrupt_change", (row or latest()).pk)))


def test_one_form_holds_the_fields_a_reason_and_the_buttons(chat, manager):
    chat.say("decide")
    [form] = [each for each in manager.browser.get(INBOX).text.split("<form") if "mekik-answer" in each]
    for part in 'name="amount" value="60"', 'name="_reason"', ">Approve</button>", ">Reject</button>":
        assert part in form.partition("</form>")[0]
    refused = answer(manager.browser, _button=APPROVE, amount="101", _reason="Half of it")
    assert "less than or equal to 100" in words(refused)
    assert "Half of it" in words(refused)
    answer(manager.browser, _button=APPROVE, amount="30", _reason=" Half\r\nof it\r\n")
    chat.wait()
    assert (calls[0].data["amount"], calls[0].reason, calls[0].by) == (30, "Half\nof it", [manager])


@pytest.mark.parametrize(("verb", "got"), [("decide", mekik.Decision), ("buttons", str)])
def test_reject_needs_no_valid_form(chat, manager, verb, got):
    chat.say(verb)
    answer(manager.browser, _button=REJECT, amount="", _reason="Used <b>twice</b>")
    chat.wait()
    assert isinstance(calls[0], got)
    assert not mekik.is_approved(calls[0]) and "refund" not in calls
    assert "Reject Used <b>twice</b> Decided by mona" in record(manager)


def test_a_record_shows_labels_and_times_with_their_zone(chat, manager, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    Order.objects.create(id="ORD-1", item="Pan", total=5)
    chat.say("decide")
    answer(manager.browser, _button=APPROVE, amount="30", order="ORD-1", reasons=["late"])
    chat.wait()
    assert "Approve Amount 30 Order ORD-1 Reasons Late Urgent no Decided by mona" in record(manager)
    assert "JST · via admin" in record(manager)


def test_the_second_of_a_quorum_starts_from_what_the_first_approved(chat, manager, deputy):
    chat.say("quorum")
    answer(manager.browser, _button=APPROVE, amount="40")
    assert "1 of 2 approvals. Yours is in" in record(manager)
    assert "waits for someone else" in words(answer(manager.browser, _button=APPROVE, amount="40"))
    assert [
        len(user.browser.get(INBOX, {"show": "mine"}).context["cards"]) for user in (manager, deputy)
    ] == [0, 1]
    assert 'name="amount" value="40"' in deputy.browser.get(INBOX).text
    assert "1 of 2 approvals" in words(answer(deputy.browser, _button=APPROVE, amount="35"))
    assert "void, since other values were approved afterwards" in record(manager)
    answer(manager.browser, _button=APPROVE, amount="35")
    chat.wait()
    assert (calls[0].data["amount"], calls[0].by) == (35, [deputy, manager])


def test_an_approval_by_a_user_who_has_been_deleted_no_longer_counts(chat, manager, deputy):
    chat.say("quorum")
    answer(deputy.browser, _button=APPROVE, amount="60")
    deputy.delete()
    assert "1 of 2 approvals" in words(answer(manager.browser, _button=APPROVE, amount="60"))


def test_the_inbox_asks_about_the_object_too(chat, manager, deputy, admin_user, settings, monkeypatch):
    keepers = "tests.engine.test_decisions.OrderKeepers"
    settings.AUTHENTICATION_BACKENDS = [*settings.AUTHENTICATION_BACKENDS, keepers]
    order = Order.objects.create(id="ORD-1", item="dora", total=5)
    monkeypatch.setitem(DECISIONS, "confirm", {"permission": PERMISSION, "obj": order})
    chat.say("confirm")
    assert [
        len(user.browser.get(INBOX, {"show": "mine"}).context["cards"]) for user in (manager, deputy)
    ] == [0, 1]
    assert "shop.approve_refund on shop.Order ORD-1" in record(manager)
    assert answer(manager.browser, _button=APPROVE).status_code == 403
    Order.objects.all().delete()
    assert "which has been deleted" in record(deputy)
    assert app.answer(chat.conversation_id, {latest().interrupt_id: False}, admin_user) is True


def test_a_decided_card_keeps_its_place_and_says_what_came_of_it(manager):
    with Chat(app) as first, Chat(app) as second:
        first.say("decide 1")
        row = latest()
        second.say("decide 2")
        broken.add("refund")
        back = manager.browser.post(url("interrupt_answer", row.pk), {"_button": APPROVE, "amount": 60}).url
        first.wait()
    page = manager.browser.get(back)
    assert [question.title for question, _ in page.context["cards"]] == ["Refund? 1", "Refund? 2"]
    assert "The turn after this answer failed. act: ValueError: the secret of refund" in words(page)


@pytest.mark.every_database
@pytest.mark.parametrize("retry_works", [False, True])
def test_a_decision_whose_turn_failed_is_listed_until_a_retry_works(chat, manager, admin_client, retry_works):
    broken.add("refund")
    chat.say("decide")
    answer(manager.browser, _button=APPROVE, amount=60)
    chat.wait()
    if retry_works:
        broken.clear()
    admin_client.post(url("conversation_retry", chat.conversation_id), {"turn": 2})
    chat.wait()
    chat.say("confirm")
    chat.answer(False)
    text = words(manager.browser.get(INBOX, {"show": "failed"}))
    for part in "1 decision of the last 7 days failed", "can no longer be retried":
        assert (part in text) is not retry_works


class CentsForm(forms.Form):
    amount = forms.DecimalField()
    order = forms.ModelChoiceField(Order.objects.all())

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.fields["amount"].help_text = f"At most {self.initial['order'].total}."

    def clean_amount(self):
        return int(self.cleaned_data["amount"] * 100)


@pytest.fixture
def in_cents(chat, monkeypatch):
    initial = {"amount": 60, "order": Order.objects.create(id="ORD-1", total=60)}
    monkeypatch.setitem(DECISIONS, "quorum", {**DECISIONS["quorum"], "form": CentsForm, "initial": initial})
    chat.say("quorum")


def test_the_second_of_a_quorum_sees_what_was_typed_and_not_what_the_form_made_of_it(
    in_cents, manager, deputy
):
    answer(manager.browser, _button=APPROVE, amount="40", order="ORD-1")
    assert 'name="amount" value="40"' in deputy.browser.get(INBOX).text


def test_a_form_that_raises_spoils_only_its_own_card_which_can_still_be_rejected(in_cents, manager, caplog):
    Order.objects.all().delete()
    assert "CentsForm cannot be imported or shown" in words(manager.browser.get(INBOX))
    assert "AttributeError" in caplog.text
    assert answer(manager.browser, _button=APPROVE).status_code == 400
    answer(manager.browser, _button=REJECT)
    assert latest().answer == {"approved": False}


def test_a_form_keeps_its_submit_beside_buttons_that_cannot_carry_its_fields(chat, manager):
    chat.say("buttons")
    assert "Submit Approve Reject" in words(manager.browser.get(INBOX))
    answer(manager.browser, _submit="", amount="5")
    chat.wait()
    assert calls[0]["amount"] == 5


def test_the_record_of_an_answer_that_was_not_used_says_so(chat, manager, monkeypatch):
    chat.say("decide")
    row = latest()
    monkeypatch.setitem(DECISIONS["decide"], "initial", {"amount": 90})
    answer(manager.browser, _button=APPROVE, amount=60)
    assert (chat.wait().status, calls) == ("interrupted", [])
    assert "This answer was not used: the question had changed" in record(manager, row)


def test_an_answer_after_the_session_has_expired_leads_back_to_the_open_question(chat, manager):
    chat.say("decide")
    manager.set_password("secret")
    manager.save()
    browser = Client()
    login = browser.post(url("interrupt_answer", latest().pk), {"_button": APPROVE, "amount": 60}).url
    page = browser.post(login, {"username": "mona", "password": "secret"}, follow=True)
    assert (page.status_code, latest().state) == (200, "open")
    assert "Nothing was done." in words(page)
    assert "Approve Reject" in words(page)


@pytest.mark.parametrize(("verb", "warned"), [("misspelt", True), ("staff", False)])
def test_a_permission_that_no_model_declares_draws_a_warning(chat, manager, caplog, verb, warned):
    chat.say(verb)
    warning = "No model declares the permission shop.aprove_refund"
    for text in caplog.text, words(manager.browser.get(INBOX)):
        assert (warning in text, "Was shop.approve_refund meant?" in text) == (warned, warned)


@pytest.mark.every_database
def test_each_vote_can_be_queried(chat, manager, deputy):
    [pause] = chat.say("quorum").pending
    answer(manager.browser, _button=APPROVE, amount="40", _reason="Scratched")
    app.answer(chat.conversation_id, {pause.id: {"approved": True, "reason": "nul \x00"}}, deputy)
    votes = Interrupt.objects.find(chat.conversation_id, pause.id).votes.all()
    assert [(v.user, v.door, v.approved, v.reason, v.data["amount"], v.void) for v in votes] == [
        (manager, "admin", True, "Scratched", Decimal(40), True),
        (deputy, "server", True, "nul \ufffd", Decimal(60), False),
    ]
    recent = Vote.objects.filter(created_at__gt=timezone.now() - timedelta(minutes=5))
    assert recent.get(reason__icontains="scratch").user == manager
    call_command("mekik_export", chat.conversation_id, stdout=(out := StringIO()))
    [exported] = json.loads(out.getvalue())["interrupts"]
    assert [(vote["user"], vote["data"]["amount"]) for vote in exported["votes"]] == [
        ("mona", "40"),
        ("dora", "60"),
    ]


def test_an_interrupt_is_found_by_its_id_on_the_wire(chat):
    ids = []
    for _ in range(2):
        ids.append(chat.say("confirm").pending[0].id)
        chat.answer(False)
    assert [Interrupt.objects.find(chat.conversation_id, id).interrupt_id for id in ids] == ids
    for conversation, id in (chat.conversation_id, f"{ids[0]}~3"), ("conv-other", ids[0]):
        with pytest.raises(Interrupt.DoesNotExist):
            Interrupt.objects.find(conversation, id)


@pytest.mark.every_database
@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("way", ["api", "user", "prune"])
def test_keep_decisions_keeps_those_of_staff_and_nothing_else(customer, manager, client, settings, keep, way):
    settings.MEKIK = {**settings.MEKIK, "KEEP_DECISIONS": keep}
    with Chat(app, user=customer) as chat:
        chat.say("confirm")
        chat.answer(True)
        [pause] = chat.say("decide this").pending
        answer(manager.browser, _button=APPROVE, amount=40, _reason="Scratched")
        chat.wait()
    if way == "api":
        client.force_login(customer)
        client.delete(f"/api/conversations/{chat.conversation_id}/")
    elif way == "user":
        customer.delete()
    else:
        Conversation.objects.update(updated_at=timezone.now() - timedelta(days=9))
        call_command("mekik_prune", "--days", "1", stdout=StringIO())
    assert (Conversation.objects.count(), Interrupt.objects.count(), Vote.objects.count()) == (0, keep, keep)
    if keep:
        row = Interrupt.objects.find(chat.conversation_id, pause.id)
        assert (row.payload, row.votes.get().user) == ({"title": "Refund? this"}, manager)
        for text in record(manager, row), words(manager.browser.get(INBOX, {"show": "decided"})):
            assert "Refund? this Approve Amount 40 Urgent no Scratched Decided by mona" in text


def test_the_manuals_first_example_pays_what_two_managers_agree_on(manager, deputy, monkeypatch):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/approvals.md").read_text(), re.DOTALL)[1]
    monkeypatch.setitem(sys.modules, "manual", manual := ModuleType("manual"))
    manual.amount_owed, manual.pay = lambda invoice: 2000, lambda *payment: calls.append(payment)
    exec(code, vars(manual))
    with Chat(manual.credit) as chat:
        chat.say("INV-1")
        assert "You can only lower the amount." in words(
            answer(manager.browser, _button=APPROVE, amount=2001)
        )
        for user in manager, deputy:
            answer(user.browser, _button=APPROVE, amount="1800.50")
        assert chat.wait().reply == "Credited 1800.50 EUR."
    assert calls == [("INV-1", Decimal("1800.50"))]


def test_a_kept_decision_that_was_short_of_its_quorum_cannot_be_completed(chat, manager, deputy, settings):
    settings.MEKIK = {**settings.MEKIK, "KEEP_DECISIONS": True}
    chat.say("quorum")
    answer(manager.browser, _button=APPROVE, amount=60)
    Conversation.objects.get().delete()
    assert "The conversation was deleted." in words(answer(deputy.browser, _button=APPROVE, amount=60))
    assert "The conversation was deleted before this was decided." in record(manager)
    assert Vote.objects.count() == 1
