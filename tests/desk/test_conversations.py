"""The admin's list of conversations, its transcripts, and what staff can do there."""

import re
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connections
from django.utils import timezone

from mekik_django import MekikApp
from mekik_django.models import Conversation
from mekik_django.testing import Chat
from tests.desk.graphs import app, broken, calls, graph
from tests.desk.pages import answer, latest, url, words

pytestmark = pytest.mark.django_db(transaction=True)

LIST = "/admin/mekik_django/conversation/"


@pytest.fixture
def operator(staff):
    return staff("olga", "change_conversation")


def act(user, verb, chat, **fields):
    return user.browser.post(url(f"conversation_{verb}", chat.conversation_id), fields, follow=True)


@pytest.mark.every_database
def test_search_and_filters(chat, manager):
    chat.say("hello")
    chat.say('Über "ORD-9" 100%')
    with Chat(MekikApp(graph, name="sales"), hello={"userId": "visitor-7"}) as other:
        other.say("ask")
    mine, theirs = chat.conversation_id, other.conversation_id
    Conversation.objects.filter(id=theirs).update(updated_at=timezone.now() - timedelta(days=9))

    def found(**query):
        return [row.id for row in manager.browser.get(LIST, query).context["cl"].result_list]

    assert found() == [mine, theirs]
    for term in f" {mine}\n", "CARLA", "@shop.example", "HELLO", '"ord-9"', "über", "%":
        assert found(q=term) == [mine], term
    assert found(q="visitor-7") == found(app="sales") == found(state__exact="paused") == [theirs]
    assert found(updated_at__gte=str(timezone.now() - timedelta(days=7))) == [mine]
    assert found(q="meta") == found(q="text") == found(q="h_llo") == []


@pytest.mark.every_database
def test_search_reads_a_whole_message_whatever_it_holds_and_nothing_beside_it(chat, manager):
    chat.say("hello")
    chat.say("word " * 20_000 + 'nul \0 (a.b) C:\\new","meta": the end\nof it')

    def found(term):
        return [row.id for row in manager.browser.get(LIST, {"q": term}).context["cl"].result_list]

    for term in "(a.b)", "c:\\new", '","meta":', "the end", "of it":
        assert found(term) == [chat.conversation_id], term
    assert found("(a.c)") == found("nof it") == found("{}") == []


def test_a_transcript_reads_like_the_chat(chat, manager):
    chat.say("stream")
    chat.say("work pack")
    chat.say("stream")
    page = manager.browser.get(url("conversation_change", chat.conversation_id))
    text = words(page)
    assert "Hello <strong>dear</strong> world" in page.text
    assert re.search(
        "Turn 1 .* Customer .* stream Agent Hello dear world Card parcel where door .* Turn 2", text
    )
    assert "depot" not in text
    assert "<td>Kettle</td>" in page.text
    assert text.count("Tool pack completed params size 1 result did pack") == 1
    assert text.count("2,000 tokens in, 14 out (small)") == 2
    assert "Usage 4,000 tokens in, 28 out (small)" in text


def test_a_posted_message_arrives_live(chat, operator):
    assert "Write a message first." in words(act(operator, "post", chat, text=" \r\n"))
    assert "Posted a message." in words(act(operator, "post", chat, text="Hello,\r\nit's Olga.\r\n"))
    assert chat.receive()["data"] == {"text": "Hello,\nit's Olga."}
    assert "olga Posted a message." in words(
        operator.browser.get(url("conversation_history", chat.conversation_id))
    )


def test_abort_stops_only_the_turn_that_the_page_showed(chat, operator):
    chat.say("hello")
    chat.send_frame({"type": "text", "data": {"text": "hang"}})
    chat.receive()
    stale = act(operator, "abort", chat, turn=1)
    assert "Nothing was changed: that turn has ended." in words(stale)
    assert 'name="turn" value="2"' in stale.text
    assert not Conversation.objects.get().abort_requested
    act(operator, "abort", chat, turn=2)
    assert chat.wait().status == "aborted"


def test_retry_goes_on_from_the_journal_and_a_double_click_retries_once(chat, operator):
    broken.add("ship")
    assert "secret" not in chat.say("work charge ship").reply
    text = words(operator.browser.get(url("conversation_change", chat.conversation_id)))
    assert "ValueError: the secret of ship" in text
    assert "Retry the failed turn" in text
    act(operator, "retry", chat, turn=1)
    assert chat.wait().status == "error"
    assert "another turn has started since" in words(act(operator, "retry", chat, turn=1))
    broken.clear()
    act(operator, "retry", chat, turn=2)
    assert chat.wait().reply == "echo work charge ship"
    assert calls == ["charge", "ship"]
    assert "only a failed turn" in words(act(operator, "retry", chat, turn=3))


def test_the_pages_follow_the_model_permissions_and_change_only_by_post(chat, manager, operator, staff):
    chat.say("hello")
    page = url("conversation_change", chat.conversation_id)
    stranger = staff("sam", "view_interrupt")
    for address in LIST, page, url("conversation_change", "unknown"):
        assert stranger.browser.get(address).status_code == 403
    assert "<textarea" not in manager.browser.get(page).text
    for verb in "post", "abort", "retry", "delete":
        assert act(manager, verb, chat, text="hi", turn=1, post="yes").status_code == 403
    for verb in "post", "abort", "retry":
        by_get = operator.browser.get(url(f"conversation_{verb}", chat.conversation_id), {"text": "hi"})
        assert "Nothing was done." in words(operator.browser.get(by_get.url))
    assert operator.browser.post(page, {"title": "x"}).status_code == 405
    assert operator.browser.get(url("conversation_add")).status_code == 403
    assert Conversation.objects.get().last_seq == 2


@pytest.mark.every_database
@pytest.mark.parametrize(
    "text", ['<img src=x>"**<img>**', "nul \x00 half \ud83d", "<img " * 40_000], ids=["html", "nul", "paste"]
)
def test_no_text_breaks_a_page_or_becomes_markup(admin_client, text):
    with Chat(app, hello={"userId": "<img src=id>"}) as chat:
        chat.say(f"everywhere {text}")
        id = chat.conversation_id
        views = [("interrupt_changelist",), ("interrupt_change", latest().pk), ("conversation_changelist",)]
        views += [(f"conversation_{view}", id) for view in ("change", "delete", "history")]
        pages = [admin_client.get(url(*view)) for view in views]
        pages.append(answer(admin_client, _button=0))
        assert chat.wait().status == "error"
    typed = text.replace("\ud83d", "")
    pages.append(admin_client.post(url("conversation_post", id), {"text": typed}, follow=True))
    pages += [admin_client.get(url(*view)) for view in views]
    pages.append(admin_client.get(url("interrupt_changelist"), {"show": "decided"}))
    for page in pages:
        assert page.status_code == 200
        assert not re.search(r"<img(?! src=\"/static/admin)|\x00", page.text)


@pytest.mark.every_database
@pytest.mark.parametrize(
    "text", ["%00", "%ED%A0%BD", "9" * 200_000, "%C2%B2"], ids=["nul", "half", "long", "²"]
)
def test_no_address_breaks_a_page(chat, admin_client, text):
    chat.say("staff")
    inbox, page = url("interrupt_changelist"), url("conversation_change", chat.conversation_id)
    addresses = [
        f"{LIST}?{name}={text}" for name in ("q", "app", "state__exact", "updated_at__gte", "p", "o")
    ]
    addresses += [f"{inbox}?{name}={text}" for name in ("q", "app", "show", "p")]
    addresses += [f"{page}?{name}={text}" for name in ("before", "after")]
    addresses += [f"{LIST}{text}/{view}/" for view in ("change", "delete", "history")] + [
        f"{inbox}{text}/change/"
    ]
    for address in addresses:
        assert admin_client.get(address, follow=True).status_code == 200, address[:80]


def test_staff_never_see_the_id_that_opens_an_anonymous_conversation(manager):
    with Chat(app) as chat:
        chat.say("staff")
    for address in LIST, url("interrupt_changelist"), url("conversation_change", chat.conversation_id):
        page = manager.browser.get(address).text
        assert f"anonymous ({chat.user_id[-8:]})" in page
        assert chat.user_id not in page


def test_everything_reads_the_engines_database_whatever_a_router_says(
    chat, customer, admin_client, client, settings, monkeypatch
):
    class ToAReplica:
        def db_for_read(self, model, **hints):
            return "replica" if model._meta.app_label == "mekik_django" else None

    chat.say("staff")
    row, id = latest(), chat.conversation_id
    unusable = {**connections.settings["default"], "ENGINE": "django.db.backends.dummy"}
    monkeypatch.setitem(connections.settings, "replica", unusable)
    settings.DATABASE_ROUTERS = [ToAReplica()]
    assert "The conversation continues" in words(answer(admin_client, row, _button=0))
    chat.wait()
    decided = url("interrupt_changelist") + "?show=decided"
    for address in f"{LIST}?q=staff", f"{LIST}{id}/change/", decided, url("interrupt_change", row.pk):
        assert "carla" in words(admin_client.get(address))
    client.force_login(customer)
    assert len(client.get(f"/api/conversations/{id}/frames/").json()["results"]) == 4
    call_command("mekik_export", stdout=(out := StringIO()))
    assert id in out.getvalue()
    assert client.delete(f"/api/conversations/{id}/").status_code == 204
