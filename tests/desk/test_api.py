from types import ModuleType

import pytest
from django.contrib.auth.models import User
from django.test import Client
from django.urls import include, path
from rest_framework.authentication import BaseAuthentication
from rest_framework.test import APIRequestFactory

from mekik_django import MekikApp
from mekik_django.api import conversation_urls
from mekik_django.auth import Identity
from mekik_django.consumers import MekikConsumer
from mekik_django.models import Conversation
from mekik_django.testing import Chat
from tests.desk.graphs import app, graph

pytestmark = pytest.mark.django_db(transaction=True)

API = "/api/conversations/"


@pytest.fixture
def client(client, customer):
    client.force_login(customer)
    return client


def test_the_list_and_the_detail_show_what_the_socket_would(chat, client):
    chat.say("staff-form")
    [listed] = client.get(API).json()["results"]
    assert listed.pop("created_at") <= listed.pop("updated_at")
    assert listed == {
        "id": chat.conversation_id,
        "app": "desk",
        "title": "staff-form",
        "state": "paused",
        "turns": 1,
        "last_seq": 2,
    }
    assert client.get(f"{API}{chat.conversation_id}/").json()["pending"] == [
        {"id": "act:interrupt#0", "data": {"payload": {"title": "Go on?"}, "event": "staff_decision"}}
    ]


@pytest.mark.every_database
def test_the_transcript_comes_in_pages_and_equals_a_replay(chat, client, customer):
    for text in "stream", "nul \x00 half \ud83d", "work pack":
        chat.say(text)
    frames, address = [], f"{API}{chat.conversation_id}/frames/?limit=2"
    while address:
        page = client.get(address).json()
        assert 1 <= len(page["results"]) <= 2
        frames, address = frames + page["results"], page["next"]
    with Chat(app, user=customer, hello={"conversationId": chat.conversation_id}) as replay:
        assert frames == replay.frames[1:]
    address = f"{API}{chat.conversation_id}/frames/"
    assert client.get(address, {"after": 10**30}).json() == {"next": None, "results": []}
    for query in {"after": -1}, {"after": "\x00"}, {"limit": 0}, {"limit": 1001}:
        assert client.get(address, query).json().keys() == query.keys()


@pytest.mark.every_database
def test_nobody_reaches_a_conversation_that_is_not_theirs(chat, admin_client, client, customer):
    with Chat(app, hello={"userId": chat.user_id}) as impostor:
        pass
    assert [row["id"] for row in client.get(API).json()["results"]] == [chat.conversation_id]
    assert admin_client.get(API).json()["results"] == []
    assert Client().get(API).status_code == 403
    for browser, id in (
        (admin_client, chat.conversation_id),
        *((client, id) for id in (impostor.conversation_id, chat.conversation_id.upper(), "%00")),
    ):
        assert browser.get(f"{API}{id}/").status_code == 404
        assert browser.get(f"{API}{id}/frames/").status_code == 404
        assert browser.delete(f"{API}{id}/").status_code == 404
    forged = Client(enforce_csrf_checks=True)
    forged.force_login(customer)
    assert forged.delete(f"{API}{chat.conversation_id}/").status_code == 403
    assert client.delete(f"{API}{chat.conversation_id}/frames/").status_code == 405
    assert Conversation.objects.count() == 2


def test_delete_closes_the_socket(chat, client):
    assert client.delete(f"{API}{chat.conversation_id}/").status_code == 204
    with pytest.raises(ConnectionResetError, match="4404"):
        chat.receive()


def test_the_urls_can_be_held_to_some_apps_and_take_their_own_authentication(chat, customer):
    class Always(BaseAuthentication):
        def authenticate(self, request):
            return User.objects.get(), None

    sales = MekikApp(graph, name="sales")
    with Chat(sales, user=customer):
        pass
    view = conversation_urls(sales, authentication_classes=[Always])[0].callback
    assert [row["app"] for row in view(APIRequestFactory().get("/")).data["results"]] == ["sales"]


def by_token(credential):
    """A token is a name and a tenant. Of the users with a session, only paying ones get in."""
    if credential.token:
        name, _, tenant = credential.token.partition("@")
        return Identity(name, tenant=tenant) if name != "forged" else None
    is_paying = credential.user and credential.user.last_name == "paying"
    return Identity(str(credential.user.pk), user=credential.user) if is_paying else None


@pytest.fixture
def guarded(settings):
    guarded = MekikApp(graph, name="guarded", authenticator=by_token)
    settings.ROOT_URLCONF = urls = ModuleType("urls")
    urls.urlpatterns = [path("api/", include(conversation_urls(guarded)))]
    return guarded


def listed(client, **options):
    return [row["id"] for row in client.get(API, **options).json()["results"]]


@pytest.mark.parametrize("for_all_apps", [False, True])
def test_a_user_whom_the_apps_authenticator_refuses_reaches_nothing(
    guarded, client, customer, settings, for_all_apps
):
    if for_all_apps:
        settings.ROOT_URLCONF.urlpatterns[:] = [path("api/", include(conversation_urls()))]
        settings.ASGI_APPLICATION = None
        MekikConsumer.as_asgi(app=guarded)
    customer.last_name = "paying"
    customer.save()
    with Chat(guarded, user=customer) as chat:
        assert listed(client) == [chat.conversation_id]
    User.objects.update(last_name="")
    for address in API, f"{API}{chat.conversation_id}/", f"{API}{chat.conversation_id}/frames/":
        assert client.get(address).status_code == 403
    assert client.delete(f"{API}{chat.conversation_id}/").status_code == 403


@pytest.mark.every_database
def test_the_apps_own_token_reaches_its_owners_conversations_in_its_tenant(guarded):
    owned = {}
    for token in "ada@acme", "ada@globex", "ADA@acme", "bob@acme":
        with Chat(guarded, token=token) as chat:
            owned[token] = chat.conversation_id
    for token, id in owned.items():
        assert listed(Client(), headers={"Authorization": f"Bearer {token}"}) == [id]
    assert Client().get(API, headers={"Authorization": "Bearer forged"}).status_code == 403
    as_ada = Client(enforce_csrf_checks=True, headers={"Authorization": "Bearer ada@acme"})
    assert as_ada.delete(f"{API}{owned['ada@globex']}/").status_code == 404
    assert as_ada.delete(f"{API}{owned['ada@acme']}/").status_code == 204


def test_a_project_can_take_the_customers_delete_away(chat, client, settings):
    settings.ROOT_URLCONF = urls = ModuleType("urls")
    urls.urlpatterns = [path("api/", include(conversation_urls(allow_delete=False)))]
    assert client.delete(f"{API}{chat.conversation_id}/").status_code == 405
    assert client.get(f"{API}{chat.conversation_id}/").status_code == 200
