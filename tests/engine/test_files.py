"""A message's files, on their way to the graph."""

import asyncio
from base64 import b64encode

import pytest
from django.apps import apps
from django.contrib.auth.models import User

from mekik_django import MekikApp, mekik
from mekik_django.app import service_of
from mekik_django.engine.scope import current_turn
from mekik_django.engine.worker.serving import stop_workers
from mekik_django.testing import AsyncChat
from mekik_django.uploads import Uploads, intake
from tests.engine.test_turns import again
from tests.servers import of_type
from tests.uploads.samples import photo, png


def names(files):
    return [file.name for file in files]


async def desk(state, ctx):
    first = await mekik.files(ctx)
    match state["input"]:
        case "ask":
            await mekik.ask(ctx, "A photo?")
            answered = await mekik.files(ctx)
            await mekik.decide(ctx, "Sure?")
            return {"reply": f"{names(first)} {names(answered)} {names(await mekik.files(ctx))}"}
        case "decide":
            await mekik.decide(ctx, "Sure?")
            return {"reply": f"{names(await mekik.files(ctx))}"}
        case "person":
            await mekik.hand_off(ctx)
        case "history":
            said = await mekik.history(ctx)
            return {"reply": f"{[(file.name, file.open().read()) for each in said for file in each.files]}"}
        case "missed":
            [turn] = await current_turn.get().turns(since=1, limit=1)
            return {"reply": f"{[file['name'] for said in turn.request.missed for file in said['files']]}"}
    return {"reply": f"{[(file.name, file.content_type, file.size, file.open().read()) for file in first]}"}


@pytest.fixture
def app(make_app):
    return make_app(desk, uploads=Uploads(max_files=2), when_busy="queue")


async def upload(chat):
    service = service_of(chat.app)
    conversation = (await service.snapshot(chat.conversation_id)).conversation
    return (await service.app.env.run_sync(lambda: intake.take(service.app, conversation, photo()))).id


async def send(chat, files, id=None):
    await chat.send_frame({"type": "text", "id": id, "data": {"text": "look", "files": files}})
    return await chat.wait()


async def test_a_node_gets_the_files_of_its_own_message_and_history_has_the_earlier_ones(app):
    async with AsyncChat(app) as chat:
        turn = await chat.say("", files=[photo("a.png"), photo("b.png", png(1, 1))])
        assert turn.reply == str(
            [("a.png", "image/png", len(png()), png()), ("b.png", "image/png", len(png(1, 1)), png(1, 1))]
        )
        assert (await chat.say("none")).reply == "[]"
        assert (await chat.say("history")).reply == str([("a.png", png()), ("b.png", png(1, 1))])
        async with again(chat) as reloaded:
            [first, _] = of_type(reloaded.frames, "text")[0]["data"]["files"]
    assert first == {"id": first["id"], "name": "a.png", "contentType": "image/png", "size": len(png())}
    assert (await service_of(app).snapshot(chat.conversation_id)).conversation.title == "a.png, b.png"


async def test_files_follow_the_latest_message_that_a_run_has_taken(app):
    async with AsyncChat(app) as chat:
        await chat.say("ask", files=[photo("first.png")])
        await chat.say("", files=[photo("answer.png")])
        assert (await chat.say("later", files=[photo("queued.png")])).status == "queued"
        assert (await chat.answer(True)).reply == "['first.png'] ['answer.png'] ['answer.png']"
        assert "queued.png" in (await chat.wait()).reply

        await chat.say("ask", files=[photo("first.png")])
        await chat.answer("I have none")
        assert (await chat.answer(True)).reply == "['first.png'] [] []"

        await chat.say("decide", files=[photo("own.png")])
        assert (await chat.answer(True)).reply == "['own.png']"


@pytest.mark.django_db(transaction=True)
async def test_files_that_went_to_staff_are_among_what_the_agent_missed(app):
    async with AsyncChat(app) as chat:
        await chat.say("person")
        assert (await chat.say("", files=[photo("for staff.png")])).status == "staff"
        await app.ahand_back(chat.conversation_id)
        assert (await chat.say("missed")).reply == "['for staff.png']"


async def test_an_upload_goes_with_one_message_of_its_own_conversation(app):
    async with AsyncChat(app) as chat, AsyncChat(app) as stranger:
        own, foreign = await upload(chat), await upload(stranger)
        for files, ids in [
            ([own, foreign], [foreign]),
            ([own.upper()], [own.upper()]),
            ([own, own, own], []),
            ([{"id": own}], []),
            (["\0"], []),
        ]:
            [refusal] = (await send(chat, files)).frames
            assert (refusal["data"]["code"], refusal["data"]["ids"]) == ("invalid_files", ids)
        assert (await send(chat, [own, own], id="m1")).reply.count("photo.png") == 1
        # Sent again under its id, the message is neither refused nor stored twice.
        await chat.send_frame({"type": "text", "id": "m1", "data": {"text": "look", "files": [own]}})
        assert (await chat.say("none")).reply == "[]"
        assert (await send(chat, [own], id="m2")).frames[0]["data"]["ids"] == [own]


async def test_a_refused_message_leaves_its_uploads_for_the_next_try(make_app):
    async with AsyncChat(make_app(desk, uploads=Uploads())) as chat:
        await chat.say("decide")
        id = await upload(chat)
        assert (await send(chat, [id])).status == "interrupted"
        await chat.answer(True)
        assert "photo.png" in (await send(chat, [id])).reply


async def test_of_two_tabs_that_send_one_upload_at_once_one_is_refused(app):
    hello = {"extensions": ["receipts", "uploads"]}

    async def outcome(tab, id):
        await tab.send_frame({"type": "text", "data": {"text": "look", "files": [id]}})
        while (frame := await tab.receive())["type"] not in ("error", "text_receipt"):
            pass
        return frame["type"]

    async with AsyncChat(app, hello=hello) as one, again(one, **hello) as other:
        id = await upload(one)
        assert sorted(await asyncio.gather(outcome(one, id), outcome(other, id))) == ["error", "text_receipt"]


async def test_an_app_without_uploads_refuses_files_but_only_from_a_client_that_knows_of_them(make_app):
    app = make_app(desk)
    async with AsyncChat(app, hello={"extensions": ["uploads"]}) as chat:
        assert "uploads" not in chat.frames[0]["data"]
        assert (await send(chat, ["file-1"])).status == "invalid_files"
    async with AsyncChat(app, hello={"extensions": []}) as chat:
        assert (await send(chat, ["its own field"])).reply == "[]"


@pytest.mark.django_db(transaction=True)
async def test_no_table_gets_a_files_bytes(runtime):
    async def keep(state, ctx):
        files = await mekik.files(ctx)
        kept = await ctx.step("keep", lambda: files)
        await mekik.history(ctx)
        await mekik.decide(ctx, {"title": "Sure?", "files": kept})

    content = png() + b"recognisable bytes" * 10
    app, ada = (
        MekikApp(runtime("keep", [keep]), uploads=Uploads()),
        await User.objects.acreate(username="ada"),
    )
    async with AsyncChat(app, user=ada) as chat:
        [pending] = (await chat.say("look", files=[photo(content=content)])).pending
    await stop_workers(grace=0)
    assert list(pending.payload["files"][0]) == ["id", "name", "content_type", "size"]
    models = apps.get_app_config("mekik_django").get_models()
    stored = str([[row async for row in model.objects.values_list()] for model in models])
    assert "photo.png" in stored
    assert "recognisable" not in stored
    assert b64encode(content).decode()[:60] not in stored
