import asyncio

import pytest
from django.db import transaction

from demo_project.shop.models import Order
from mekik_django import mekik
from mekik_django.testing import AsyncChat
from tests.servers import of_type


async def echo(state, ctx):
    return {"reply": f"echo {state['input']}"}


def again(chat, **hello):
    return AsyncChat(
        chat.app, hello={"userId": chat.user_id, "conversationId": chat.conversation_id, **hello}
    )


async def until(chat, type):
    while (frame := await chat.receive())["type"] != type:
        pass
    return frame


async def test_a_turn_is_the_users_text_then_started_then_the_reply_then_finished(make_app):
    async with AsyncChat(make_app(echo)) as typist, again(typist) as watcher:
        typed, watched = await typist.say("hi"), await watcher.wait()
    assert [(f["type"], f.get("seq"), f.get("from"), f["data"]) for f in watched.frames] == [
        ("text", 1, "user", {"text": "hi"}),
        ("run", None, None, {"status": "started"}),
        ("text", 2, "bot", {"text": "echo hi"}),
        ("run", None, None, {"status": "finished"}),
    ]
    assert typed.frames == watched.frames[1:]


async def test_a_conversation_outlasts_the_recursion_limit(make_app):
    async with AsyncChat(make_app(echo)) as chat:
        assert [(await chat.say(str(n))).reply for n in range(30)] == [f"echo {n}" for n in range(30)]


async def test_a_turn_that_writes_no_reply_does_not_repeat_the_last(make_app):
    def sometimes(state, ctx):
        return {"reply": "spoken"} if state["input"] == "speak" else None

    async with AsyncChat(make_app(sometimes)) as chat:
        assert [(await chat.say(text)).reply for text in ("speak", "hush", "speak")] == [
            "spoken",
            "",
            "spoken",
        ]


async def test_a_stream_shares_one_chunk_id_and_is_closed(make_app):
    async def talk(state, ctx):
        await mekik.stream_text(ctx, ["Hel", "lo"])
        mekik.ui(ctx, "card", {"n": 1})

    async with AsyncChat(make_app(talk)) as chat:
        frames = of_type((await chat.say("go")).frames, "genui")
    chunks = [frame["chunk"] for frame in frames]
    assert "".join(chunk["content"] for chunk in chunks if chunk["id"] == 1) == "Hello"
    assert chunks[-2:] == [
        {"type": "ui", "component": "card", "props": {"n": 1}, "id": 2},
        {"type": "event", "name": "stream_done", "id": 3},
    ]
    assert [frame["done"] for frame in frames[-2:]] == [False, True]


@pytest.mark.parametrize("join", [True, False])
async def test_a_backlog_of_deltas_is_joined_unless_that_is_turned_off(make_app, settings, join):
    settings.MEKIK = {"JOIN_DELTAS": join}

    async def burst(state, ctx):
        for number in range(1000):
            mekik.text(ctx, f'{number}"\n')

    async with AsyncChat(make_app(burst)) as chat:
        turn = await chat.say("go")
    assert turn.reply == "".join(f'{number}"\n' for number in range(1000))
    assert (len(of_type(turn.frames, "genui")) == 1001) is not join


async def test_a_run_is_busy_until_aborted_and_the_refused_text_is_not_stored(make_app):
    async def slow(state, ctx):
        if state["input"] == "hang":
            mekik.text(ctx, "thinking")
            await asyncio.Event().wait()
        return {"reply": state["input"]}

    async with AsyncChat(make_app(slow)) as chat:
        await chat.send_frame({"type": "text", "data": {"text": "hang"}})
        await until(chat, "genui")
        assert (await chat.say("refused")).status == "busy"
        async with again(chat) as late:
            assert await late.receive() == {"type": "run", "data": {"status": "started"}}
            await late.send_frame({"type": "abort"})
            assert (await chat.wait()).status == (await late.wait()).status == "aborted"
        await chat.send_frame({"type": "abort"})
        assert (await chat.say("next")).reply == "next"
        async with again(chat) as replay:
            assert [f["data"]["text"] for f in of_type(replay.frames, "text")] == ["hang", "next", "next"]


async def test_an_abort_lets_a_running_tool_finish_and_starts_no_other(make_app):
    began, release, done = asyncio.Event(), asyncio.Event(), []

    async def pay():
        began.set()
        await release.wait()
        done.append("pay")

    async def work(state, ctx):
        await mekik.tool(ctx, "pay", {}, pay)
        await mekik.tool(ctx, "ship", {}, lambda: done.append("ship"))

    async with AsyncChat(make_app(work)) as chat:
        await chat.send_frame({"type": "text", "data": {"text": "go"}})
        await began.wait()
        await chat.send_frame({"type": "abort"})
        assert (await chat.say("is the abort in?")).status == "busy"
        release.set()
        turn = await chat.wait()
    assert (turn.status, done) == ("aborted", ["pay"])
    assert (turn.tool_calls[0]["name"], turn.tool_calls[0]["status"]) == ("pay", "completed")
    assert "running" not in [call["status"] for call in turn.tool_calls]


@pytest.mark.parametrize(
    ("debug", "error", "shown"),
    [
        (False, ValueError("s3cret"), False),
        (True, ValueError("s3cret"), True),
        (False, mekik.UserError("s3cret"), True),
    ],
)
async def test_who_sees_an_exceptions_text(make_app, settings, caplog, debug, error, shown):
    settings.DEBUG = debug

    def fail():
        raise error

    async def work(state, ctx):
        if state["input"] == "fail":
            await mekik.tool(ctx, "risky", {}, fail)
        return {"reply": "fine"}

    async with AsyncChat(make_app(work)) as chat:
        turn = await chat.say("fail")
        assert (await chat.say("again")).reply == "fine"
    assert (turn.status, turn.tool_calls[0]["status"]) == ("error", "error")
    assert turn.reply.startswith("⚠️ work: ")
    assert ("s3cret" in turn.reply, "s3cret" in turn.tool_calls[0]["error"]) == (shown, shown)
    assert shown or f"Error {turn.reply[-13:-1]} in {chat.conversation_id}" in caplog.text


@pytest.mark.parametrize("option", ["input", "reply", "context"])
async def test_a_failing_callback_ends_the_turn_and_wedges_nothing(make_app, settings, option):
    settings.DEBUG = True
    results = iter([None, {"input": {"input": "x"}, "reply": "echo x", "context": {}}[option]])

    def callback(*args):
        if (result := next(results)) is None:
            raise ValueError("broken")
        return result

    async with AsyncChat(make_app(echo, **{option: callback})) as chat:
        first, second = await chat.say("x"), await chat.say("x")
    assert (first.status, first.reply, second.reply) == ("error", "⚠️ broken", "echo x")


async def test_a_resent_text_is_ignored(make_app):
    frame = {"type": "text", "id": "m-1", "data": {"text": "once"}}
    async with AsyncChat(make_app(echo)) as chat:
        await chat.send_frame(frame)
        await chat.wait()
        await chat.send_frame(frame)
        await chat.send_frame({**frame, "id": "M-1", "data": {"text": "twice"}})
        assert (await chat.wait()).reply == "echo twice"
        async with again(chat) as replay:
            assert [f["id"] for f in replay.frames if f.get("from") == "user"] == ["m-1", "M-1"]


async def test_a_turn_that_takes_too_long_is_stopped(make_app, settings):
    settings.MEKIK = {"MAX_TURN_SECONDS": 0.2}

    async def stuck(state, ctx):
        if state["input"] == "hang":
            await mekik.tool(ctx, "forever", {}, asyncio.Event().wait)
        return {"reply": "free"}

    async with AsyncChat(make_app(stuck)) as chat:
        turn = await chat.say("hang")
        assert (turn.status, turn.reply) == ("error", "⚠️ the turn was stopped after 0.2 seconds")
        assert "running" not in [call["status"] for call in turn.tool_calls]
        settings.MEKIK = {}
        assert (await chat.say("next")).reply == "free"


async def test_what_a_node_sees_in_meta(make_app):
    seen = []

    async def look(state, ctx):
        seen.append(dict(ctx.meta))

    def context(conversation, turn):
        return {"of": conversation.user_id, "text": turn.text}

    hello = {"userId": "u", "meta": {"locale": "tr", "page": "/", "admin": True}}
    async with AsyncChat(make_app(look), hello=hello) as chat:
        await chat.say("one", meta={"locale": "en"})
    async with AsyncChat(
        make_app(look, context=context, accept_client_meta=["locale", "page"]), hello=hello
    ) as chat:
        await chat.say("two", meta={"locale": "en"})
    assert seen == [{}, {"mekik": {"of": "u", "text": "two"}, "client": {"locale": "en", "page": "/"}}]


@pytest.mark.parametrize("option", ["input", "reply", "context"])
async def test_an_abort_does_not_wait_for_a_callback(make_app, option):
    began = asyncio.Event()

    async def hang(*args):
        began.set()
        await asyncio.Event().wait()

    async with AsyncChat(make_app(echo, **{option: hang})) as chat:
        await chat.send_frame({"type": "text", "data": {"text": "x"}})
        await began.wait()
        await chat.send_frame({"type": "abort"})
        assert (await chat.wait()).status == "aborted"


async def test_a_step_may_be_atomic_and_at_most_once(make_app):
    async def work(state, ctx):
        return {"reply": await mekik.tool(ctx, "pay", {}, lambda: "paid", atomic=True, at_most_once=True)}

    async with AsyncChat(make_app(work)) as chat:
        assert (await chat.say("go")).reply == "paid"


async def test_waiting_for_the_first_token_is_no_backlog(make_app, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("mekik_django.engine.writing.writes.monotonic", lambda: now[0])

    async def talk(state, ctx):
        now[0] += 1
        await mekik.stream_text(ctx, ["a", "b", "c"])

    async with AsyncChat(make_app(talk)) as chat:
        frames = of_type((await chat.say("go")).frames, "genui")
    assert [frame["chunk"].get("content") for frame in frames] == ["a", "b", "c", None]


@pytest.mark.parametrize("storage", [None], ids=["orm"])
@pytest.mark.django_db(transaction=True)
async def test_an_atomic_step_succeeds_though_its_on_commit_hook_raises(make_app, caplog):
    after = []

    def refund():
        transaction.on_commit(lambda: 1 / 0)
        transaction.on_commit(lambda: after.append("mailed"))
        return Order.objects.create(id="ORD-1", total=5).id

    async def pay(state, ctx):
        return {"reply": await mekik.tool(ctx, "refund", {}, refund, atomic=True)}

    async with AsyncChat(make_app(pay)) as chat:
        turn = await chat.say("go")
    assert (turn.status, turn.reply, after) == ("finished", "ORD-1", ["mailed"])
    assert "its on_commit hook" in caplog.text
    assert "ZeroDivisionError" in caplog.text
