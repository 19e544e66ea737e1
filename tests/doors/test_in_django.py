"""The doors under WSGI, which Django's test client is, and in the rest of a Django project."""

import asyncio
from contextlib import aclosing

import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.test import Client

from mekik_django import MekikApp
from mekik_django.a2a import a2a_urls
from mekik_django.engine.worker.serving import stop_workers
from mekik_django.mcp import mcp_urls
from mekik_django.models import A2aTask, Conversation
from tests.doors.agent import make_graph
from tests.doors.callers import message, replies, request, state
from tests.doors.urls import app

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.urls("tests.doors.urls")]


def post(client, path, method, headers=None, **params):
    return client.post(path, request(method, **params), content_type="application/json", headers=headers)


def send(client, text, path="/open/a2a", **fields):
    return post(client, path, "message/send", message=message(text, **fields)).json()["result"]


def test_under_wsgi_a_call_that_waits_works_and_others_are_told_to_use_asgi(client):
    assert replies(send(client, "Approve", task=send(client, "ask"))) == ["{'approved': True}"]
    talk = post(client, "/open/mcp", "tools/call", name="desk", arguments={"message": "hi"})
    assert talk.json()["result"]["structuredContent"]["reply"] == "echo hi"
    for method, configuration in ("message/stream", {}), ("message/send", {"blocking": False}):
        error = post(client, "/open/a2a", method, message=message("hi"), configuration=configuration).json()[
            "error"
        ]
        assert (error["code"], "needs an ASGI server" in error["message"]) == (-32004, True)
    assert A2aTask.objects.count() == 1


def test_under_wsgi_an_mcp_caller_does_not_wait_for_a_turn_that_needs_a_worker(client, admin_user):
    def call(name, **arguments):
        return post(client, "/open/mcp", "tools/call", name=name, arguments=arguments).json()["result"]

    conversation = call("desk", message="staff")["structuredContent"]["conversationId"]
    app.answer(conversation, {"act:interrupt#0": "yes"}, admin_user)
    fetched = call("desk__resume", conversationId=conversation, answers={})
    assert (fetched["structuredContent"]["status"], "isError" in fetched) == ("running", False)
    assert "is still running" in fetched["content"][0]["text"]


def test_a_session_needs_the_csrf_token_and_owns_its_conversation(admin_user):
    client = Client(enforce_csrf_checks=True)
    client.force_login(admin_user)
    assert post(client, "/login/a2a", "message/send", message=message("who")).status_code == 403
    client.cookies["csrftoken"] = token = "t" * 32
    signed = post(client, "/login/a2a", "message/send", {"X-CSRFToken": token}, message=message("who"))
    assert replies(signed.json()["result"]) == ["admin None"]
    assert Conversation.objects.get().user == admin_user


def test_the_projects_drf_settings_apply_and_close_the_endpoint(client, settings):
    def warned():
        found = checks.run_checks(tags=[checks.Tags.security], include_deployment_checks=True)
        return [warning.msg for warning in found if warning.id == "mekik.W101"]

    assert "Anyone can run the app 'doors' through the MCP endpoint at /open/mcp." in warned()
    assert not [text for text in warned() if "/basic/" in text or "/token/" in text]
    settings.REST_FRAMEWORK = {"DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"]}
    assert warned() == []
    assert post(client, "/open/mcp", "ping").status_code == 403
    assert client.get("/open/.well-known/agent-card.json").json()["security"] == [
        {"session": []},
        {"basic": []},
    ]


@pytest.mark.parametrize("limit", ["TURNS_PER_MINUTE", "CONVERSATIONS_PER_MINUTE"])
def test_past_a_limit_a_call_gets_429_and_stores_nothing(client, settings, limit):
    settings.MEKIK = {limit: 0}
    for response in (
        post(client, "/open/a2a", "message/send", message=message("hi")),
        post(client, "/open/mcp", "tools/call", name="desk", arguments={"message": "hi"}),
    ):
        assert (response.status_code, response.json()["error"]["code"]) == (429, 429)
    assert not Conversation.objects.exists()


def test_a_fault_in_an_authenticator_is_logged_and_not_shown(client, monkeypatch, caplog):
    monkeypatch.setattr("tests.doors.urls.app.authenticator", lambda credential: {}["a secret"])
    error = post(client, "/open/mcp", "ping").json()["error"]
    reference = error["message"].removeprefix("the server failed (reference ").removesuffix(")")
    assert (error["code"], len(reference)) == (-32603, 12)
    assert reference in caplog.text and "a secret" in caplog.text


def test_users_without_a_primary_key_do_not_become_one_owner(client, monkeypatch, django_user_model, caplog):
    unsaved = django_user_model(username="ada"), None
    monkeypatch.setattr("rest_framework.authentication.BasicAuthentication.authenticate", lambda *_: unsaved)
    assert post(client, "/basic/a2a", "ListTasks").json()["error"]["code"] == -32603
    assert "gave a User without a pk" in caplog.text


@pytest.mark.parametrize("text", ["hang", "busy"])
async def test_a_stream_with_nothing_to_send_carries_comments(async_client, monkeypatch, text):
    monkeypatch.setattr("mekik_django.doors.door.QUIET_SECONDS", 0.3)
    headers = {"Authorization": "Bearer ada-token"}
    try:
        response = await post(async_client, "/memory/a2a", "message/stream", headers, message=message(text))
        async with asyncio.timeout(20), aclosing(response.streaming_content) as parts:
            assert b'"working"' in await anext(parts)
            assert [await anext(parts), await anext(parts)] == [b": waiting\n\n"] * 2
    finally:
        await stop_workers(grace=0)


def test_the_admin_lists_tasks_and_an_answer_there_moves_one_on(client, admin_client):
    waiting, done = send(client, "staff <b>"), send(client, "hi")
    tasks = "/demo/admin/mekik_django/a2atask/"
    page = admin_client.get(tasks, {"state": "interrupted"}).text
    assert waiting["id"] in page and done["id"] not in page and "staff &lt;b&gt;" in page
    assert done["id"] in admin_client.get(tasks, {"q": done["contextId"]}).text
    conversation = f"/demo/admin/mekik_django/conversation/{done['contextId']}"
    assert admin_client.get(f"{tasks}{done['id']}/change/").url == f"{conversation}/change/"
    admin_client.post(f"{conversation}/delete/", {"post": "yes"})
    assert post(client, "/open/a2a", "tasks/get", id=done["id"]).json()["error"]["code"] == -32001

    pause = Conversation.objects.get().interrupts.get()
    admin_client.post(f"/demo/admin/mekik_django/interrupt/{pause.pk}/answer/", {"_button": "0"})
    assert state(post(client, "/open/a2a", "tasks/get", id=waiting["id"]).json()["result"]) == "working"


@pytest.mark.parametrize(
    ("urls", "options", "hint"),
    [
        (a2a_urls, {"versions": "1.0"}, "versions takes a list"),
        (a2a_urls, {"versions": []}, "versions takes a list"),
        (a2a_urls, {"security_schemes": {"x": {}}}, "needs a type"),
        (a2a_urls, {"anonymous_user_id": ""}, "anonymous_user_id"),
        (mcp_urls, {"name": "support desk"}, "Pass name="),
        (mcp_urls, {"permission_classes": "a.B"}, "permission_classes takes a list"),
    ],
)
def test_a_wrong_option_fails_when_the_urls_are_made(urls, options, hint):
    with pytest.raises(ImproperlyConfigured, match=hint):
        urls(MekikApp(make_graph("wrong")), **options)
