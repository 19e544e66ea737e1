"""Events from outside, sleeps, timers, and withdrawing a request."""

from datetime import UTC, datetime, timedelta

import pytest

from mekik_django import mekik
from mekik_django.engine.errors import StorageUnavailable
from mekik_django.engine.rules.inputs import MAX_EVENTS
from mekik_django.exceptions import BadRequest, Forbidden, NotInterrupted, RateLimited
from mekik_django.testing import AsyncChat
from tests.engine.test_turns import again
from tests.internals import storage_of
from tests.servers import bot_texts, of_type

HOUR = timedelta(hours=1)


async def desk(state, ctx):
    match state["input"]:
        case "pay":
            return {"reply": f"paid {await mekik.wait_for(ctx, 'paid', timeout=HOUR, default='never')}"}
        case "pay twice":
            return {"reply": f"paid {[await mekik.wait_for(ctx, 'paid') for _ in range(2)]}"}
        case "hurry":
            return {"reply": f"paid {await mekik.wait_for(ctx, 'paid', timeout=timedelta(0))}"}
        case "sleep":
            await mekik.sleep(ctx, HOUR)
        case "decide" | "decide and approve":
            return {"reply": (await mekik.decide(ctx, "Refund?")).outcome}
        case "staff":
            return {"reply": (await mekik.decide(ctx, "Refund?", permission="shop.approve_refund")).outcome}
        case "ask":
            await mekik.ask(ctx, "Which city?")
    return {"reply": f"echo {state['input']}"}


async def beside(state, ctx):
    if state["input"].endswith("approve"):
        await mekik.approve(ctx, "This too?")


async def test_only_a_delivered_event_ends_a_wait_and_the_customer_never_sees_its_data(make_app):
    app = make_app(desk)
    async with AsyncChat(app) as chat:
        [pending] = (await chat.say("pay")).pending
        assert pending.data == {"payload": {}, "event": "waiting"}
        assert (await chat.answer("yes, honestly")).status == "forbidden"
        await chat.send_frame({"type": "genui_event", "streamId": "s", "eventType": "waiting", "payload": 1})
        assert (await chat.wait()).status == "forbidden"
        with pytest.raises(Forbidden):
            await app.aanswer(chat.conversation_id, {pending.id: 1})
        await app.adeliver(chat.conversation_id, "shipped", "wrong event")
        assert await app.adeliver(chat.conversation_id, "paid", {"card": 42}, id="evt_1") is True
        turn = await chat.wait()
    assert turn.reply == "paid {'card': 42}"
    assert of_type(turn.frames, "interrupt_resolved")[0]["data"] == {"answer": None}


async def test_early_events_are_kept_in_order_and_each_feeds_one_wait(make_app):
    app = make_app(desk)
    async with AsyncChat(app) as chat:
        deliveries = [(1, 7), (1, "7"), (2, None), (3, "last")]
        taken = [await app.adeliver(chat.conversation_id, "paid", data, id=id) for data, id in deliveries]
        assert taken == [True, False, True, True]
        await chat.say("pay twice")
        assert [(await chat.wait()).reply for _ in range(2)] == ["", "paid [1, 2]"]
        assert await app.adeliver(chat.conversation_id, "paid", 1, id=7) is False
        await chat.say("hurry")
        assert (await chat.wait()).reply == "paid 3"
        await chat.say("hurry")
        assert (await chat.wait()).reply == "paid None"


async def test_a_wait_and_a_sleep_end_when_their_time_has_passed_and_no_sooner(make_app):
    async with AsyncChat(make_app(desk)) as chat:
        for words, reply in ("pay", "paid never"), ("sleep", "echo sleep"):
            await chat.say(words)
            await chat.advance(HOUR * 0.6)
            assert (await chat.say("hello?")).status == "interrupted"
            await chat.advance(HOUR * 0.6)
            assert (await chat.wait()).reply == reply


@pytest.mark.parametrize("storage", ["memory"], indirect=True)
async def test_a_resumed_turn_outlasts_a_database_that_is_away_when_it_reads(make_app, storage, monkeypatch):
    last_pause, failures = storage.conversations.last_pause, [StorageUnavailable("it is restarting")]

    def unless_away(*arguments):
        if failures:
            raise failures.pop()
        return last_pause(*arguments)

    monkeypatch.setattr(storage.conversations, "last_pause", unless_away)
    app = make_app(desk)
    async with AsyncChat(app) as chat:
        await chat.say("pay")
        await app.adeliver(chat.conversation_id, "paid", 5)
        assert ((await chat.wait()).reply, failures) == ("paid 5", [])


async def test_an_answer_to_on_event_never_counts_for_the_wait_that_replaced_it(make_app):
    async def before(state, ctx):
        await mekik.on_event(ctx, "paid", key="wait")

    async def after(state, ctx):
        return {"reply": await mekik.wait_for(ctx, "paid")}

    before.__name__ = after.__name__ = "pay"
    async with AsyncChat(make_app(before)) as chat:
        await chat.say("go")
    app = make_app(after)
    hello = {"userId": chat.user_id, "conversationId": chat.conversation_id}
    async with AsyncChat(app, hello=hello) as chat:
        assert [pending.data["event"] for pending in (await chat.answer("forged")).pending] == ["waiting"]
        await app.adeliver(chat.conversation_id, "paid", "real")
        assert (await chat.wait()).reply == "real"


@pytest.mark.parametrize(("runtime", "storage"), [("ilmek", "memory")], indirect=True)
async def test_the_events_that_are_kept_have_a_limit(make_app):
    app = make_app(desk)
    async with AsyncChat(app) as chat:
        await chat.say("pay")
        for _ in range(MAX_EVENTS):
            await app.adeliver(chat.conversation_id, "other")
        with pytest.raises(RateLimited):
            await app.adeliver(chat.conversation_id, "other")
        await app.adeliver(chat.conversation_id, "paid", "still")
        assert (await chat.wait()).reply == "paid still"


async def test_timers_fire_in_the_order_of_their_times_unless_replaced_or_cancelled(make_app):
    app = make_app(desk)
    async with AsyncChat(app) as chat:
        id = chat.conversation_id
        await app.apost(id, "third", after=datetime.now(UTC) + 3 * HOUR)
        await app.apost(id, "replaced", after=HOUR, key="nudge")
        await app.apost(id, "second", after=2 * HOUR, key="nudge")
        await app.apost(id, "first", after=HOUR, key="NUDGE")
        await app.asend(id, "cancelled", after=HOUR, key="check")
        assert [await app.acancel(id, "check") for _ in range(2)] == [True, False]
        await app.asend(id, "last", after=4 * HOUR)
        await chat.advance(5 * HOUR)
        assert bot_texts((await chat.wait()).frames) == ["first", "second", "third", "echo last"]
        assert await app.acancel(id, "nudge") is False
        storage = storage_of(app)
        assert (await storage.read(lambda: storage.conversations.get(id))).mailbox_due is None


async def test_a_timer_fires_by_itself_and_a_delayed_send_waits_in_any_app(make_app, settings):
    settings.MEKIK = {"POLL_SECONDS": 0.02}
    app = make_app(desk)
    async with AsyncChat(app) as chat:
        await chat.say("ask")
        await app.asend(chat.conversation_id, "follow up", after=timedelta(milliseconds=30))
        assert (await chat.receive())["handling"] == "queued"
        assert (await chat.say("Oslo")).reply == "echo ask"
        assert (await chat.wait()).reply == "echo follow up"


@pytest.mark.parametrize("options", [{"after": 5}, {"key": ""}, {"after": HOUR, "key": ["a"]}])
async def test_a_timer_that_makes_no_sense_is_refused(make_app, options):
    app = make_app(desk)
    async with AsyncChat(app) as chat:
        with pytest.raises(BadRequest):
            await app.apost(chat.conversation_id, "hi", **options)


@pytest.mark.parametrize("words", ["decide", "staff"])
async def test_the_customer_withdraws_a_decision_and_the_node_hears_of_it(make_app, words):
    async with AsyncChat(make_app(desk)) as chat:
        assert (await chat.withdraw()).status == "not_interrupted"
        [earlier] = (await chat.say(words)).pending
        turn = await chat.withdraw()
        assert (turn.reply, turn.frames[0]["data"]) == ("withdrawn", {"answer": None, "withdrawn": True})
        await chat.say(words)
        await chat.send_frame({"type": "withdraw", "id": earlier.id})
        assert (await chat.wait()).status == "not_interrupted"


async def test_with_any_other_pause_open_a_withdrawal_ends_the_run(make_app):
    app = make_app(desk, beside, when_busy="queue")
    async with AsyncChat(app) as chat:
        decision = next(p for p in (await chat.say("decide and approve")).pending if "actions" in p.data)
        await chat.answer(True, to=decision)
        await chat.say("hello")
        turn = await chat.withdraw()
        assert (turn.status, turn.pending) == ("aborted", [])
        assert (await chat.wait()).reply == "echo hello"
        with pytest.raises(NotInterrupted):
            await app.aanswer(chat.conversation_id, {decision.id: True})
        # The approval from before the withdrawal is gone with its run.
        assert (await chat.say("decide")).status == "interrupted"
        async with again(chat) as reloaded:
            assert reloaded.pending == chat.pending


@pytest.mark.parametrize("words", ["ask", "pay", "sleep"])
async def test_only_the_server_withdraws_an_ask_or_a_wait(make_app, words):
    app = make_app(desk)
    async with AsyncChat(app) as chat:
        await chat.say(words)
        assert (await chat.withdraw()).status == "forbidden"
        await app.awithdraw(chat.conversation_id)
        assert (await chat.wait()).status == "aborted"
        await chat.advance(2 * HOUR)
        assert (await chat.say("hello")).reply == "echo hello"
