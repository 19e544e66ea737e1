"""Staff step into a conversation, and see what waits in it."""

import re
from datetime import timedelta

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import AnonymousUser
from django.db import transaction

from mekik_django.exceptions import BadRequest, Busy, Forbidden
from mekik_django.models import Conversation, Interrupt, MailboxEntry
from mekik_django.testing import Chat
from tests.desk.graphs import app, calls, queueing
from tests.desk.pages import answer, latest, url, words
from tests.servers import of_type
from tests.stores.support import AWKWARD

pytestmark = pytest.mark.django_db(transaction=True)

PERMISSIONS = "change_conversation", "change_interrupt", "approve_refund"


@pytest.fixture
def amy(staff):
    user = staff("amy", *PERMISSIONS)
    user.first_name, user.last_name = "Amy", "<Pond>"
    user.save()
    return user


@pytest.fixture
def bob(staff):
    return staff("bob", *PERMISSIONS)


def press(user, action, chat, **fields):
    return words(user.browser.post(url(f"conversation_{action}", chat.conversation_id), fields, follow=True))


def inbox(user, query=""):
    return words(user.browser.get(url("interrupt_changelist") + query))


def test_only_one_person_holds_a_conversation(chat, customer, amy, bob):
    id = chat.conversation_id
    for user in customer, AnonymousUser(), None:
        with pytest.raises(Forbidden):
            app.take_over(id, user=user)
    app.take_over(id, user=amy)
    app.take_over(id, user=amy)
    with pytest.raises(Busy, match="someone else holds"):
        app.take_over(id, user=bob)
    with pytest.raises(Forbidden):
        app.hand_back(id, user=bob)
    assert chat.say("hello").status == "staff"
    app.hand_back(id, user=amy)
    assert chat.say("hello").reply == "echo hello"
    app.take_over(id, user=bob)


def test_while_staff_hold_it_a_message_does_not_answer_an_ask(chat, amy):
    chat.say("city")
    app.take_over(chat.conversation_id, user=amy)
    turn = chat.say("Is that a person?")
    assert (turn.status, len(turn.pending)) == ("staff", 1)
    app.hand_back(chat.conversation_id, user=amy)
    chat.say("Oslo")
    assert calls == ["Oslo"]


def test_a_hand_off_is_listed_until_it_is_handed_back(chat, amy, bob, staff):
    chat.say("person <b>angry</b>")
    assert "carla Wants a person for 0 minutes <b>angry</b>" in inbox(amy)
    assert "carla" not in inbox(staff("clerk", "view_interrupt"))
    assert "carla" in words(amy.browser.get(url("conversation_changelist") + "?takeover__exact=wanted"))
    assert "You hold it" in press(amy, "take_over", chat)
    assert "Nothing was changed: that was done already." in press(amy, "take_over", chat)
    assert "Nothing was changed: someone else holds the conversation." in press(bob, "take_over", chat)
    # Bob's page is from before Amy took over.
    assert "Hand back for amy" in press(bob, "hand_back", chat, holder="")
    assert "amy holds it" in inbox(bob)
    assert "Handed the conversation back" in press(bob, "hand_back", chat, holder=amy.pk)
    assert "carla" not in inbox(amy)
    assert LogEntry.objects.count() == 2


@pytest.mark.parametrize("action", ["take_over", "hand_back", "withdraw", "post"])
def test_stepping_in_needs_the_permission_to_change_a_conversation(chat, manager, action):
    chat.say("staff")
    response = manager.browser.post(url(f"conversation_{action}", chat.conversation_id), {"text": "hi"})
    assert response.status_code == 403


def test_a_form_that_is_sent_twice_posts_once_under_its_authors_name(chat, amy):
    page = amy.browser.get(url("conversation_change", chat.conversation_id))
    form = re.search(r'name="form" value="(.+?)"', page.text)[1]
    assert "Amy <Pond>" in press(amy, "post", chat, text="Hello", form=form)
    chat.say("hi")
    assert "posted already" in press(amy, "post", chat, text="Hello", form=form)
    press(amy, "post", chat, text="Anything else?", form=form)
    chat.say("no")
    posts = [(f["author"], f["data"]["text"]) for f in of_type(chat.frames, "text") if f.get("posted")]
    assert posts == [("Amy <Pond>", "Hello"), ("Amy <Pond>", "Anything else?")]


def test_a_poll_leaves_a_message_for_the_page_that_the_user_asked_for(chat, amy):
    page = url("conversation_change", chat.conversation_id)
    amy.browser.post(url("conversation_take_over", chat.conversation_id))
    assert "Took the" not in words(amy.browser.get(page, headers={"X-Mekik-Poll": "1"}))
    assert "Took the" in words(amy.browser.get(page))


def test_the_inbox_card_shows_all_that_the_customer_wrote_while_waiting(customer, manager):
    with Chat(queueing, user=customer) as chat:
        chat.say("an older request")
        chat.say("staff ORD-77")
        for number in range(8):
            chat.say(f"note {number}")
    shown = inbox(manager)
    assert re.findall(r"written while waiting note (\d)", shown) == list("01234567")
    assert ("staff ORD-77" in shown, "older" in shown) == (True, False)


def test_a_wait_is_no_question_and_only_staff_can_withdraw_it(chat, amy):
    chat.say("wait")
    app.post(chat.conversation_id, "Still there?", after=timedelta(days=1))
    app.deliver(chat.conversation_id, "shipped")
    for query in "", "?show=customer", "?show=staff":
        assert "Nothing is waiting." in inbox(amy, query)
    assert "Waiting for the event “paid”" in inbox(amy, "?show=waits")
    assert answer(amy.browser, _json="1").status_code == 403
    page = words(amy.browser.get(url("conversation_change", chat.conversation_id)))
    assert re.search("kept since .* shipped .*To be posted at .* Still there", page)
    assert "Answer with JSON" not in page
    assert "is not open" in press(amy, "withdraw", chat, interrupt="an earlier one")
    assert "Withdrawn by amy" in press(amy, "withdraw", chat, interrupt=latest().interrupt_id)
    assert (chat.wait().status, calls) == ("aborted", [])
    assert "Nothing has been decided yet." in inbox(amy, "?show=decided")


def test_the_record_of_a_withdrawn_request_says_what_happened(chat, customer, amy):
    chat.say("quorum")
    answer(amy.browser, _button="0", amount="60")
    app.withdraw(chat.conversation_id, user=customer)
    chat.wait()
    assert [(decision.outcome, decision.by, bool(decision)) for decision in calls] == [
        ("withdrawn", [customer], False)
    ]
    shown = words(answer(amy.browser, _button="0", amount="60"))
    assert "was withdrawn. Your answer was not used." in shown
    assert ("Withdrawn by the customer" in shown, "Decided by" in shown) == (True, False)

    chat.say("both")
    for_staff = Interrupt.objects.exclude(permission="").latest("pk")
    answer(amy.browser, for_staff, _button="0")
    chat.withdraw()
    page = words(amy.browser.get(url("interrupt_change", for_staff.pk)))
    assert "This answer was not used: the request was withdrawn" in page


def test_staff_answer_an_ask_in_words(chat, amy):
    chat.say("city")
    answer(amy.browser, _text=" Oslo\r\n")
    chat.wait()
    assert calls == ["Oslo"]


def test_the_server_starts_a_conversation_that_its_owner_can_open(customer, amy):
    id = app.start(user=customer)
    app.post(id, "Your parcel is late.")
    with Chat(app, user=customer, hello={"conversationId": id}) as chat:
        assert (chat.conversation_id, chat.frames[1]["data"]) == (id, {"text": "Your parcel is late."})
    with Chat(app, user=amy, hello={"conversationId": id}) as chat:
        assert chat.conversation_id != id
    assert Conversation.objects.get(id=app.start(user=customer, tenant="acme")).tenant == "acme"
    for arguments in {"user": AnonymousUser()}, {"user": customer, "tenant": "a\nb"}:
        with pytest.raises(BadRequest):
            app.start(**arguments)


def test_a_timer_runs_no_turn_for_an_owner_who_has_been_deactivated_since(chat, customer):
    app.send(chat.conversation_id, "work refund", after=timedelta(hours=1))
    type(customer).objects.update(is_active=False)
    chat.advance(timedelta(hours=1))
    assert (chat.wait().status, calls) == ("error", [])


@pytest.mark.every_database
def test_the_calls_join_the_callers_transaction_and_take_any_text(chat, customer):
    id = chat.conversation_id
    chat.say("wait")
    with transaction.atomic():
        app.start(user=customer)
        app.deliver(id, "paid", "rolled back", id=AWKWARD)
        app.post(id, AWKWARD, author=AWKWARD, after=timedelta(0), key=AWKWARD)
        transaction.set_rollback(True)
    assert (Conversation.objects.count(), MailboxEntry.objects.count()) == (1, 0)
    app.post(id, AWKWARD, author=AWKWARD, after=timedelta(0), key=AWKWARD)
    assert chat.receive()["author"] == AWKWARD
    assert [app.deliver(id, "paid", AWKWARD, id=each) for each in (AWKWARD, AWKWARD, AWKWARD.upper())] == [
        True,
        False,
        True,
    ]
    chat.wait()
    assert chat.say(f"person {AWKWARD}").status == "finished"
    assert (chat.say(AWKWARD.replace("\ud83d", "")).status, calls) == ("staff", [AWKWARD])
