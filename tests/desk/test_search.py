"""The admin's search, and its warning before a conversation is deleted."""

import pytest

from mekik_django.models import Conversation, Interrupt
from mekik_django.testing import Chat
from tests.desk import graphs
from tests.desk.pages import url, words

LIST = url("conversation_changelist")


@pytest.fixture
def found(manager):
    return lambda term: {row.id for row in manager.browser.get(LIST, {"q": term}).context["cl"].result_list}


def conversation_of(*messages, **options):
    with Chat(graphs.app, **options) as chat:
        for message in messages:
            chat.say(message)
    return chat.conversation_id


@pytest.mark.every_database
def test_every_word_must_be_found_in_some_message_or_name(found, customer):
    wet = conversation_of("hello", "My parcel came late", "and it is\nwet", user=customer)
    dry = conversation_of("hello", "The parcel is dry")
    assert found("parcel") == {wet, dry}
    for term in (
        "parcel wet",
        " wet,  PARCEL? ",
        "carla parcel",
        '"is wet"',
        "“parcel came” wet",
        f"{wet} wet",
    ):
        assert found(term) == {wet}, term
    for term in "parcel damp", '"parcel wet"', "carla dry", " ".join(map(str, range(70))):
        assert found(term) == set(), term


@pytest.mark.every_database
def test_a_word_is_found_however_it_was_typed(found, customer):
    customer.username = "Ömer"
    customer.save()
    message = "It doesn’t work, I can't. ПриВет, ещё ΟΔΟΣ İzmir Straße Cafe\u0301 ORD‑7 包裹湿了 😀"
    mine = conversation_of("hello", message, user=customer)
    conversation_of("hello", "something else")
    cases = "привет", "ЕЩЕ", "οδος", "izmir", "STRASSE", "ömer"
    for term in *cases, "doesn't", "CAN’T", "café", "ord-7", "包裹", "😀":
        assert found(term) == {mine}, term
    # These stand in the escapes that the message is stored with.
    assert found("043") == found("u2019") == found("d83d") == set()


@pytest.mark.every_database
def test_a_first_message_is_found_by_its_title_alone(found):
    Conversation.objects.create(id="kept", app="desk", title="Привет, it doesn’t work")
    assert found("привет doesn't") == {"kept"}


@pytest.mark.every_database
def test_a_short_number_is_not_found_inside_an_owner_id(found):
    owners = {"random": "asserted user-a77b9c0d1e2f", "long": "verified 5770", "crm": "verified crm-77"}
    for id, owner in owners.items():
        kind, owner_id = owner.split()
        Conversation.objects.create(id=id, app="desk", owner_kind=kind, owner_id=owner_id)
    order = conversation_of("Where is ORD-77?")
    assert found("77") == {order, "crm"}
    assert found("9c0d1e2f") == found("user-a77b9c0d1e2f") == {"random"}
    assert found("5770") == {"long"}


@pytest.mark.every_database
def test_deleting_warns_of_open_requests_and_only_beforehand(staff):
    browser = staff("dora", "view_conversation", "delete_conversation").browser
    idle, asking, waiting, wanting = (conversation_of(text) for text in ("hello", "ask", "ask", "hello"))
    Interrupt.objects.filter(conversation=waiting).update(is_wait=True)
    Conversation.objects.filter(id=wanting).update(takeover="wanted")
    for id in idle, waiting:
        assert "open request" not in words(browser.get(url("conversation_delete", id)))
    assert "1 conversation has an open request." in words(browser.get(url("conversation_delete", asking)))

    action = {"action": "delete_selected", "_selected_action": [idle, asking, waiting, wanting]}
    page = words(browser.post(LIST, action))
    assert "2 conversations have open requests." in page
    assert [id for id in action["_selected_action"] if f"({id}): has an open request" in page] == [
        asking,
        wanting,
    ]
    assert "open request" not in words(browser.post(LIST, {**action, "post": "yes"}, follow=True))
    assert not Conversation.objects.exists()
