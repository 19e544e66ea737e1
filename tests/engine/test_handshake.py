import pytest

from mekik_django import mekik
from mekik_django.auth import Identity
from mekik_django.exceptions import Unauthorized
from mekik_django.testing import AsyncChat
from tests.engine.test_turns import again, echo
from tests.servers import of_type


async def test_a_greeting_is_stored_once(make_app):
    def greeting(conversation):
        return [f"Hi {conversation.user_id}", {"type": "image", "data": {"src": "/a.png"}}, {"type": "run"}]

    async with (
        AsyncChat(make_app(echo, greeting=greeting), hello={"userId": "ada"}) as chat,
        again(chat) as other,
    ):
        assert [(f["seq"], f["type"], f["data"]) for f in chat.frames[1:]] == [
            (1, "text", {"text": "Hi ada"}),
            (2, "image", {"src": "/a.png"}),
        ]
        assert other.frames[1:] == chat.frames[1:]
        assert (await other.say("x")).frames[1]["seq"] == 4


async def test_an_empty_conversation_gets_a_greeting_that_was_added_later(make_app):
    async with AsyncChat(make_app(echo)) as chat:
        hello = {"userId": chat.user_id, "conversationId": chat.conversation_id}
    async with AsyncChat(make_app(echo, greeting="Hello"), hello=hello) as chat:
        assert (await chat.receive())["data"] == {"text": "Hello"}


async def test_replay_starts_above_the_watermark_and_spans_pages(make_app):
    app = make_app(echo)
    async with AsyncChat(app) as chat:
        for number in range(210):
            await app.apost(chat.conversation_id, [f"a{number}", f"b{number}"])
        for watermark in 0, 1, 400, 419, 420:
            async with again(chat, watermark=watermark) as tab:
                await tab.send_frame({"type": "nonsense"})
                await tab.wait()
                assert [frame["seq"] for frame in tab.frames[1:-1]] == list(range(watermark + 1, 421))


async def test_a_conversation_is_adopted_only_by_its_owner_and_its_app(make_app):
    def by_token(credential):
        return Identity(credential.token)

    async with AsyncChat(make_app(echo, authenticator=by_token), token="ada") as own:
        await own.say("private")
    hello = {"userId": "ada", "conversationId": own.conversation_id, "watermark": 1}
    strangers = [
        AsyncChat(make_app(echo), hello=hello),
        AsyncChat(make_app(echo, authenticator=by_token), token="Ada", hello=hello),
        AsyncChat(make_app(echo, authenticator=by_token), token="ada ", hello=hello),
        AsyncChat(make_app(echo, authenticator=by_token, name="other"), token="ada", hello=hello),
    ]
    for stranger in strangers:
        async with stranger:
            assert stranger.conversation_id != own.conversation_id
            assert (await stranger.say("mine")).frames[1]["seq"] == 2
    async with AsyncChat(make_app(echo, authenticator=by_token), token="ada", hello=hello) as back:
        assert back.frames[-1]["data"] == {"text": "echo private"}


async def test_an_authenticator_refuses_or_gives_claims(make_app):
    async def authenticate(credential):
        if credential.token == "old":
            raise Unauthorized("the token has expired")
        return Identity("ada", {"tier": "gold"}) if credential.token == "good" else None

    async def tier(state, ctx):
        return {"reply": f"{ctx.meta['auth']['tier']} {await mekik.user(ctx)}"}

    app = make_app(tier, authenticator=authenticate)
    for token, message in (None, "unauthorized"), ("old", "the token has expired"):
        with pytest.raises(ConnectionRefusedError, match=f"^unauthorized: {message}$"):
            await AsyncChat(app, token=token).__aenter__()
    async with AsyncChat(app, token="good", hello={"userId": "mallory"}) as chat:
        assert (chat.user_id, (await chat.say("hi")).reply) == ("ada", "gold None")


async def test_catalogs_follow_the_welcome_and_are_not_sent_twice(make_app):
    app = make_app(
        echo,
        greeting="Hello",
        components=[{"name": "pill", "template": "<b>{{n}}</b>"}],
        skills=[{"name": "pdf", "description": "Fill forms.", "instructions": "Carefully."}],
    )
    async with AsyncChat(app) as chat:
        _, components, skills, _ = chat.frames
        assert components["components"] == [{"name": "pill", "template": "<b>{{n}}</b>"}]
        assert skills["skills"] == [{"name": "pdf", "description": "Fill forms.", "source": "server"}]
        async with again(chat, componentsHash=components["hash"], skillsHash=skills["hash"]) as known:
            assert known.frames[1:3] == [
                {"type": "genui_components", "hash": components["hash"], "unchanged": True},
                {"type": "skills", "hash": skills["hash"], "unchanged": True},
            ]


async def test_client_tools_need_the_opt_in_and_go_with_their_socket(make_app):
    async def names(state, ctx):
        return {"reply": " ".join(["tools:", *(tool["name"] for tool in mekik.client_tools(ctx))])}

    hello = {"tools": [{"name": "locate"}, {"name": "wipe"}, {}]}
    async with AsyncChat(make_app(names), hello=hello) as chat:
        assert (await chat.say("?")).reply == "tools:"
    app = make_app(names, client_tools=lambda tools: [tool for tool in tools if tool["name"] != "wipe"])
    async with AsyncChat(app, hello=hello) as chat:
        async with again(chat) as other:
            await other.send_frame({"type": "client_tools", "tools": [{"name": "scan"}]})
            assert (await other.say("?")).reply == "tools: locate scan"
            await chat.wait()
        assert (await chat.say("?")).reply == "tools: locate"


async def test_a_client_tool_is_a_pause(make_app):
    async def locate(state, ctx):
        return {"reply": await mekik.call_client_tool(ctx, "locate", {"exact": True})}

    async with AsyncChat(make_app(locate, client_tools=True), hello={"tools": [{"name": "locate"}]}) as chat:
        [pending] = (await chat.say("where?")).pending
        assert pending.data == {"payload": {}, "tool": {"name": "locate", "params": {"exact": True}}}
        turn = await chat.answer({"ok": True, "result": "Izmir"})
    assert (turn.reply, of_type(turn.frames, "tool_call")[-1]["data"]["status"]) == ("Izmir", "completed")
