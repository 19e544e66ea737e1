"""Staff pauses, deadlines and forms, from the conversation's side and through `app.answer`."""

from decimal import Decimal

import pytest
from django.contrib.auth.models import AnonymousUser, User
from django.core import mail
from django.core.management import call_command
from django.db.models import F

from demo_project.examples import refund
from demo_project.shop.models import Order, Refund
from mekik_django.exceptions import Forbidden, InvalidAnswer, NotInterrupted
from mekik_django.models import Conversation, Interrupt
from mekik_django.testing import Chat
from tests.desk.graphs import app, calls

pytestmark = pytest.mark.django_db(transaction=True)

YES = {"approved": True}


def again(chat, app=app, **options):
    return Chat(app, hello={"conversationId": chat.conversation_id, "userId": chat.user_id}, **options)


def test_no_frame_from_the_customer_answers_a_staff_pause(chat):
    [pause] = chat.say("staff").pending
    assert pause.data == {"payload": {"title": "Go on?"}, "event": "staff_decision"}
    event = {"type": "genui_event", "streamId": "s"}
    for frame in (
        {"type": "resume", "answers": {pause.id: YES}},
        {**event, "eventType": "submit", "payload": {"id": pause.id, "answer": YES}},
        {**event, "eventType": "staff_decision", "payload": YES},
    ):
        chat.send_frame(frame)
        assert chat.wait().status == "forbidden"
    assert chat.say("I approve").status == "interrupted"
    assert (Interrupt.objects.get().state, calls) == ("open", [])


def test_only_an_active_user_with_the_permission_answers_and_the_run_stays_the_owners(chat, staff, manager):
    [pause] = chat.say("staff").pending
    retired = staff("rita", "approve_refund")
    retired.is_active = False
    for user in None, AnonymousUser(), staff("ned", "change_interrupt"), retired:
        with pytest.raises(Forbidden, match=r"shop\.approve_refund"):
            app.answer(chat.conversation_id, {pause.id: YES}, user=user)
    assert app.answer(chat.conversation_id, {pause.id: YES}, user=manager) is True
    assert chat.wait().reply == "approved=True as carla"
    row = Interrupt.objects.get()
    assert (row.state, row.answer, row.answered_by, row.door) == ("closed", YES, manager, "server")


def test_not_even_a_superuser_decides_on_their_own_conversation():
    boss = User.objects.create_superuser("boss")
    with Chat(app, user=boss) as chat:
        [pause] = chat.say("staff").pending
        assert chat.answer(YES).status == "forbidden"
        with pytest.raises(Forbidden, match="their own"):
            app.answer(chat.conversation_id, {pause.id: YES}, user=boss)


@pytest.mark.every_database
@pytest.mark.parametrize("staff_first", [True, False])
def test_a_staff_pause_and_a_customers_are_answered_in_either_order(chat, manager, staff_first):
    mine, theirs = chat.say("both").pending
    if staff_first:
        assert app.answer(chat.conversation_id, {theirs.id: "staff"}, user=manager) is False
        with pytest.raises(NotInterrupted, match="already answered"):
            app.answer(chat.conversation_id, {theirs.id: "second thoughts"}, user=manager)
        turn = chat.answer("customer", to=mine)
    else:
        assert chat.answer("a slip", to=mine).status == "incomplete_resume"
        assert chat.answer("customer", to=mine).status == "incomplete_resume"
        assert app.answer(chat.conversation_id, {theirs.id: "staff"}, user=manager) is True
        turn = chat.wait()
    assert (turn.status, turn.pending, sorted(calls)) == ("finished", [], ["customer", "staff"])
    decided = [(row.answered_by.username, row.door) for row in Interrupt.objects.order_by("pk")]
    assert decided == [("carla", "socket"), ("mona", "server")]


def test_an_answer_that_includes_the_staff_pause_keeps_nothing(chat):
    chat.send_frame({"type": "resume", "answers": {pause.id: YES for pause in chat.say("both").pending}})
    assert chat.wait().status == "forbidden"
    assert set(Interrupt.objects.values_list("state", flat=True)) == {"open"}


@pytest.mark.every_database
def test_a_deadline_answers_with_the_default(chat, manager):
    [pause] = chat.say("soon").pending
    assert chat.wait().status == "finished"
    row = Interrupt.objects.get()
    assert (calls, row.door, row.answered_by) == (["nobody came"], "timeout", None)
    with pytest.raises(NotInterrupted):
        app.answer(chat.conversation_id, {pause.id: YES}, user=manager)


def test_a_deadline_that_passed_with_no_server_refuses_a_late_answer_and_fires_once(manager):
    with Chat(app) as chat:
        [pause] = chat.say("later").pending
    Interrupt.objects.update(deadline=F("deadline") - 3_600_000)
    with pytest.raises(NotInterrupted, match="run out"):
        app.answer(chat.conversation_id, {pause.id: YES}, user=manager)
    Conversation.objects.update(due=F("due") - 3_600_000)
    with again(chat) as one, again(chat) as other:
        for tab in one, other:
            while not any(frame.get("from") == "bot" for frame in tab.frames):
                tab.receive()
    assert calls == [{"approved": False}]


def test_an_answer_in_time_cancels_the_deadline(chat, manager):
    [pause] = chat.say("later").pending
    app.answer(chat.conversation_id, {pause.id: YES}, user=manager)
    chat.wait()
    assert (calls, Interrupt.objects.get().conversation.due) == ([YES], None)


def test_a_forms_default_does_not_go_through_the_form(chat):
    chat.say("soon-form")
    assert (chat.wait().status, calls) == ("finished", [None])


def test_a_form_refuses_a_bad_answer_and_gives_the_node_cleaned_data(chat):
    order = Order.objects.create(id="ORD-1", item="Pan", total=5)
    [pause] = chat.say("form").pending
    fields = {field["name"]: field for field in pause.data["ui"]["props"]["fields"]}
    assert fields["order"]["options"][1] == {"label": "ORD-1", "value": "ORD-1"}
    refused = chat.answer({"amount": 101, "order": "ORD-2"})
    assert (refused.status, refused.pending) == ("invalid_answer", [pause])
    assert refused.frames[-1]["data"]["errors"].keys() == {"amount", "order"}
    chat.answer({"amount": 12.5, "order": "ORD-1", "reasons": ["late"], "urgent": True, "other": 1})
    assert calls == [
        {"amount": Decimal("12.5"), "order": order, "reasons": ["late"], "urgent": True, "note": ""}
    ]


@pytest.mark.every_database
@pytest.mark.parametrize(
    "bad",
    ["Approve", None, [1], {"amount": [1]}, {"amount": {}}, {"amount": 1, "reasons": "late"}]
    + [{"amount": 1, "order": value} for value in ("\x00", "\ud83d", {"a": 1}, ["x"])],
    ids=ascii,
)
def test_a_form_calls_any_misshapen_answer_invalid(chat, bad):
    chat.say("form")
    assert chat.answer(bad).status == "invalid_answer"


def test_the_customer_sees_neither_a_staff_form_nor_its_answer(chat, manager):
    [pause] = chat.say("staff-form").pending
    with pytest.raises(InvalidAnswer) as refusal:
        app.answer(chat.conversation_id, {pause.id: {}}, user=manager)
    assert refusal.value.errors == {"amount": ["This field is required."]}
    app.answer(chat.conversation_id, {pause.id: {"amount": Decimal(3), "note": "a fraud?"}}, user=manager)
    chat.wait()
    assert (calls[0]["amount"], calls[0]["note"]) == (Decimal(3), "a fraud?")
    assert "fraud" not in str(chat.frames)
    assert "amount" not in str(chat.frames)


def test_the_demo_mails_the_managers_about_a_large_refund_that_only_they_can_approve():
    call_command("seed_demo", verbosity=0)
    with Chat(refund.app) as chat:
        chat.say("refund ORD-42")
        chat.answer(YES)
        assert mail.outbox == []
        [pause] = chat.say("refund ORD-77").pending
        [letter] = mail.outbox
        assert "Refund 1890.00 EUR for ORD-77?" in letter.body
        assert f"/admin/mekik_django/interrupt/{Interrupt.objects.latest('pk').pk}/change/" in letter.body
        assert chat.answer(YES).status == "forbidden"
        for name, resumes in ("manager", False), ("deputy", True):
            user = User.objects.get(username=name)
            assert refund.app.answer(chat.conversation_id, {pause.id: YES}, user=user) is resumes
        chat.wait()
    assert [row.order_id for row in Refund.objects.order_by("pk")] == ["ORD-42", "ORD-77"]
