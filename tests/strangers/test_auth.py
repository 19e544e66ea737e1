import base64

import pytest
from channels.testing import WebsocketCommunicator
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from rest_framework.authentication import BasicAuthentication, SessionAuthentication, TokenAuthentication
from rest_framework.exceptions import AuthenticationFailed

from mekik_django import mekik
from mekik_django.access.identity import credential_from
from mekik_django.auth import Credential, DrfAuthenticator, Identity, require_login
from mekik_django.consumers import MekikConsumer
from mekik_django.exceptions import BadRequest, Forbidden
from mekik_django.testing import AsyncChat

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def ada():
    return User.objects.create_user("ada", password="pw")


async def whoami(state, ctx):
    return {"reply": str(await mekik.user(ctx))}


class KeyAuthentication(TokenAuthentication):
    def authenticate_credentials(self, key):
        if key != "k3y":
            raise AuthenticationFailed
        return User.objects.get(username="ada"), key


async def test_a_django_user_a_verified_id_and_an_asserted_id_never_collide(make_app, ada):
    same = str(ada.pk)
    async with AsyncChat(make_app(whoami), user=ada) as own:
        assert (own.user_id, (await own.say("?")).reply) == (same, "ada")
    hello = {"userId": same, "conversationId": own.conversation_id}
    for app in make_app(whoami), make_app(whoami, authenticator=lambda credential: Identity(same)):
        async with AsyncChat(app, hello=hello) as other:
            assert (other.user_id, (await other.say("?")).reply) == (same, "None")
            assert other.conversation_id != own.conversation_id
    async with AsyncChat(make_app(whoami, authenticator=require_login), user=ada, hello=hello) as back:
        assert back.conversation_id == own.conversation_id


@pytest.mark.parametrize(
    ("headers", "token", "admitted"),
    [
        ({}, "k3y", True),
        ({"authorization": "bearer  k3y "}, None, True),
        ({"authorization": "Token k3y"}, None, True),
        ({"authorization": "Basic " + base64.b64encode(b"ada:pw").decode()}, None, True),
        ({"authorization": "Basic " + base64.b64encode(b"ada:no").decode()}, None, False),
        ({}, "wrong", False),
        ({}, "ж \ud800", False),
        ({}, None, False),
    ],
)
def test_drf_classes_read_a_token_or_a_header(ada, headers, token, admitted):
    authenticator = DrfAuthenticator(SessionAuthentication, KeyAuthentication, BasicAuthentication)
    identity = authenticator(credential_from(headers, {}, token, None))
    assert identity == (Identity(str(ada.pk), user=ada) if admitted else None)


@pytest.mark.parametrize("refusal", [Forbidden, BadRequest, PermissionDenied])
async def test_whichever_refusal_an_authenticator_raises_the_client_is_told_not_to_retry(make_app, refusal):
    def refuse(credential):
        raise refusal("this plan has no chat")

    socket = WebsocketCommunicator(MekikConsumer.as_asgi(app=make_app(whoami, authenticator=refuse)), "/")
    await socket.connect()
    await socket.send_json_to({"type": "hello"})
    error = await socket.receive_json_from(10)
    assert error["data"] == {"code": "unauthorized", "message": "this plan has no chat"}
    assert (await socket.receive_output(10))["code"] == 4401
    await socket.disconnect()


def test_drf_defaults_admit_the_sessions_user(ada):
    assert DrfAuthenticator()(Credential(user=ada)).user == ada


@pytest.mark.parametrize(
    ("origin", "trusted"),
    [
        (None, True),
        ("https://SHOP.example", True),
        ("https://app.partner.example", True),
        ("http://app.partner.example", False),
        ("https://shop.example.evil.example", False),
        ("https://shop.example:8443", False),
        ("null", False),
        ("https://[", False),
    ],
)
def test_cookies_count_only_from_a_trusted_origin(settings, ada, origin, trusted):
    settings.CSRF_TRUSTED_ORIGINS = ["https://*.partner.example"]
    headers = {"host": "shop.example", "cookie": "sessionid=s"} | ({"origin": origin} if origin else {})
    credential = credential_from(headers, {}, None, ada)
    expected = (ada, {"sessionid": "s"}, True) if trusted else (None, {}, False)
    assert (credential.user, credential.cookies, "Cookie" in credential.headers) == expected


@pytest.mark.parametrize("recheck", [False, True])
async def test_a_token_is_checked_again_only_on_request(make_app, settings, recheck):
    settings.MEKIK = {"RECHECK_TOKENS": recheck}
    valid = {"t"}
    app = make_app(whoami, authenticator=lambda given: Identity("ada") if given.token in valid else None)
    async with AsyncChat(app, token="t") as chat:
        valid.clear()
        assert (await chat.say("?")).status == ("unauthorized" if recheck else "finished")


async def test_a_broken_authenticator_admits_nobody_and_logs_no_credential(make_app, caplog):
    def broken(credential):
        raise ValueError(f"cannot read {credential}")

    for authenticator in broken, lambda credential: True, lambda credential: Identity(None):
        with pytest.raises(ConnectionRefusedError, match=r"^internal: the server failed"):
            await AsyncChat(make_app(whoami, authenticator=authenticator), token="s3" + "cret").__aenter__()
    assert "cannot read" in caplog.text
    assert "s3cret" not in caplog.text
