"""Input that has broken comparable products, through the socket, replay and the ORM."""

import io
import json
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from unittest.mock import Mock
from uuid import UUID

import pydantic
import pytest
from django.core.management import call_command
from django.utils.translation import gettext_lazy

from mekik_django import mekik
from mekik_django.app import environment, service_of
from mekik_django.auth import Identity
from mekik_django.ilmek import codec
from mekik_django.testing import AsyncChat
from tests.engine.test_turns import again, echo
from tests.servers import of_type

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.every_database]

tripwire = Mock()

TEXTS = ["a\x00b", "👩‍👩‍👧 ﷽", "\u202eשלום\u2028", "\ufeff x\r\n\r\n%s {0} \\", "é" * 100_000]


async def test_text_comes_back_as_it_was_sent(make_app):
    async def carry(state, ctx):
        text = state["input"]
        result = await mekik.tool(ctx, text[:50], {text[:50]: 1}, lambda: {text[:50]: text})
        answer = await mekik.approve(ctx, {"title": text}, key=text[:50])
        mekik.text(ctx, result[text[:50]])
        return {"reply": answer[text[:50]]}

    async with AsyncChat(make_app(carry)) as chat:
        for text in TEXTS:
            assert (await chat.say(text)).pending[0].payload == {"title": text}
            async with again(chat) as reloaded:
                assert [f["data"]["text"] for f in reloaded.frames if f.get("from") == "user"][-1] == text
                assert reloaded.pending == chat.pending
            turn = await chat.answer({text[:50]: text})
            assert (turn.reply, turn.tool_calls[0]["result"]) == (f"{text}\n{text}", {text[:50]: text})


@dataclass
class Line:
    price: Decimal


class Customer(pydantic.BaseModel):
    since: date


async def test_tool_results_keep_their_types_across_a_pause(make_app):
    moment, key = datetime(2026, 1, 2, 3, 4, tzinfo=UTC), UUID(int=1)
    result = [
        float("nan"),
        10**5000,
        moment,
        key,
        gettext_lazy("lazy"),
        Line(Decimal("1.10")),
        Customer(since=date.min),
    ]
    seen = []

    async def work(state, ctx):
        seen.append(await mekik.tool(ctx, "odd", {}, lambda: result))
        await mekik.approve(ctx, {})

    async with AsyncChat(make_app(work)) as chat:
        [trace] = (await chat.say("go")).tool_calls
        await chat.answer(None)
    for nan, *rest in seen:
        assert nan != nan
        assert rest == [10**5000, moment, key, "lazy", {"price": Decimal("1.10")}, {"since": date.min}]
    assert len(seen) == 2
    on_the_wire = [moment.isoformat(), str(key), "lazy", {"price": "1.10"}, {"since": "0001-01-01"}]
    assert trace["result"] == [None, "1" + "0" * 5000, *on_the_wire]


async def test_a_result_that_cannot_be_stored_names_its_step_and_type_and_does_not_run_again(
    make_app, settings
):
    settings.DEBUG = True
    calls = []

    async def work(state, ctx):
        await mekik.tool(ctx, "charge", {}, lambda: calls.append(1) or io.StringIO())

    app = make_app(work)
    async with AsyncChat(app) as chat:
        first = await chat.say("go")
        await environment.run_sync(lambda: service_of(app).retry(chat.conversation_id, turn=1))
        retried = await chat.wait()
    for turn in first, retried:
        assert (turn.status, "charge" in turn.reply, "StringIO" in turn.reply) == ("error", True, True)
    assert calls == [1]


async def test_client_json_that_looks_like_the_codecs_tags_stays_data(make_app):
    lookalike = json.loads(codec.dumps([Decimal(1), UUID(int=1), {1: 2}]))
    seen = []

    async def work(state, ctx):
        seen.append([await mekik.approve(ctx, {}), ctx.meta["client"]["x"]])

    async with AsyncChat(make_app(work, accept_client_meta=True), hello={"meta": {"x": lookalike}}) as chat:
        await chat.say("go")
        await chat.answer(lookalike)
    assert seen == [[lookalike, lookalike]]


async def test_a_near_miss_of_an_id_opens_nothing(make_app):
    app = make_app(echo)
    async with AsyncChat(app, hello={"userId": "Ada 😀"}) as own:
        await own.say("private")
    right = {"userId": own.user_id, "conversationId": own.conversation_id}
    for field, value in right.items():
        longer = [value + tail for tail in (" ", "\x00", "\ud800", "x" * 300)]
        for wrong in value.upper(), value[:-1] + "😁", [value], *longer:
            async with AsyncChat(app, hello={**right, field: wrong}) as other:
                assert (other.conversation_id != own.conversation_id, len(other.frames)) == (True, 1)
    async with AsyncChat(app, hello=right) as back:
        assert len(of_type(back.frames, "text")) == 2


async def test_no_watermark_hides_live_frames(make_app):
    async with AsyncChat(make_app(echo)) as chat:
        await chat.say("first")
        for watermark in -1, 0.5, 1e300, 10**30, 99:
            async with again(chat, watermark=watermark) as tab:
                assert (await tab.say(f"{watermark}")).reply.endswith(f"echo {watermark}")


async def test_credentials_reach_no_table(make_app):
    app = make_app(echo, authenticator=lambda given: Identity("ada"), accept_client_meta=True)
    async with AsyncChat(app, token="s3cret") as chat:
        await chat.say("hello")
    dump = io.StringIO()
    await environment.run_sync(lambda: call_command("dumpdata", "mekik_django", stdout=dump))
    assert "echo hello" in dump.getvalue()
    assert "s3cret" not in dump.getvalue()


@pytest.mark.parametrize("rule", ["form", "check"])
async def test_client_data_in_a_raw_interrupt_cannot_name_code_to_run(make_app, rule):
    async def careless(state, ctx):
        await ctx.interrupt(json.loads(state["input"]))

    async with AsyncChat(make_app(careless)) as chat:
        await chat.say(json.dumps({"$mekik": {"rules": {rule: f"{__name__}.tripwire"}}}))
        assert (await chat.answer({"a": 1})).status == "finished"
    tripwire.assert_not_called()


@pytest.mark.parametrize("rules", ["staff", ["shop.approve_refund"], {"permission": ""}])
async def test_misshapen_rules_fail_the_turn_rather_than_ask_the_customer(make_app, rules):
    async def work(state, ctx):
        await ctx.interrupt({"$mekik": {"rules": rules}})

    async with AsyncChat(make_app(work)) as chat:
        turn = await chat.say("go")
    assert (turn.status, turn.pending) == ("error", [])


async def test_half_a_surrogate_pair_is_replaced_before_any_code_sees_it(make_app):
    async def work(state, ctx):
        answer = await mekik.approve(ctx, {})
        return {"reply": f"{state['input']} {json.dumps(answer, ensure_ascii=False)}".encode().decode()}

    async with AsyncChat(make_app(work)) as chat:
        await chat.say("half \ud83d, whole 😀, spelt \\ud83d")
        turn = await chat.answer({"\udc00": ["\ud83d"]})
    assert turn.reply == 'half \ufffd, whole 😀, spelt \\ud83d {"\ufffd": ["\ufffd"]}'
