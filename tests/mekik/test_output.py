import asyncio
import threading
from datetime import date
from decimal import Decimal

import pytest

from mekik_django import mekik
from mekik_django.ilmek import Unstorable
from tests.mekik.harness import Node, Scope, awaiting, run


async def async_deltas():
    for delta in ("a", "", "b"):
        yield delta


@pytest.mark.parametrize("make", [lambda: ["a", "", "b"], lambda: iter(["a", "", "b"]), async_deltas])
@pytest.mark.parametrize("in_turn", [True, False])
async def test_stream_text_sends_each_delta_and_returns_the_whole(make, in_turn):
    node = await run(awaiting(mekik.stream_text, make()), Scope() if in_turn else None)
    assert node.emitted == [{"type": "token", "text": "a"}, {"type": "token", "text": "b"}]
    assert node.value == "ab"


async def test_a_string_is_one_delta():
    assert (await run(awaiting(mekik.stream_text, "ab"))).sent("text") == ["ab"]


async def test_a_blocking_iterable_is_read_off_the_loop_and_waits_for_the_writer():
    scope, loop_thread = Scope(), threading.get_ident()

    class Deltas:
        def __iter__(self):
            assert threading.get_ident() != loop_thread
            return (f"{scope.drains}:{threading.get_ident() == loop_thread}" for _ in range(2))

    assert (await run(awaiting(mekik.stream_text, Deltas()), scope)).sent("text") == ["0:False", "1:False"]


async def test_an_abort_closes_the_stream_of_deltas():
    closed = []

    class Stalled(Scope):
        async def drain(self):
            node.abort.set()
            await asyncio.Event().wait()

    async def deltas():
        try:
            yield "a"
        finally:
            closed.append(True)

    node = Node(awaiting(mekik.stream_text, deltas()), Stalled())
    await node.run()
    assert (node.status, closed) == ("aborted", [True])


async def test_a_plain_def_shows_copies_of_its_values_in_order():
    def body(ctx):
        props = {"total": Decimal("1.50"), "days": [date(2025, 1, 2)]}
        mekik.text(ctx, "Hi")
        mekik.ui(ctx, "order-card", props)
        props["days"].clear()
        mekik.ui(ctx, "rule", id=0)
        mekik.event(ctx, "ping", 0)
        mekik.event(ctx, "pong", id="e")

    chunks = [
        {"type": "ui", "component": "order-card", "props": {"total": "1.50", "days": ["2025-01-02"]}},
        {"type": "ui", "component": "rule", "id": 0},
        {"type": "event", "name": "ping", "payload": 0},
        {"type": "event", "name": "pong", "id": "e"},
    ]
    assert (await run(body)).emitted == [
        {"type": "token", "text": "Hi"},
        *({"$mekik": "genui", "chunk": chunk} for chunk in chunks),
    ]


async def test_mounts_update_under_ids_that_a_resume_repeats():
    async def body(ctx):
        mekik.mount(ctx, "own", id="mine")
        mekik.genui.progress.mount(ctx, {"value": 0, "label": "a"}).update({"value": 9})
        mekik.Component("delivery", "<hr>").mount(ctx)
        await mekik.approve(ctx, "Go on?")

    node = await run(body)
    first, second = f"{node.task_id}:ui:0", f"{node.task_id}:ui:1"
    expected = [
        {"type": "ui", "component": "own", "id": "mine"},
        {"type": "ui", "component": "genui-progress", "props": {"value": 0, "label": "a"}, "id": first},
        {"type": "ui", "component": "genui-progress", "props": {"value": 9}, "id": first},
        {"type": "ui", "component": "delivery", "id": second},
    ]
    assert node.sent("chunk") == expected
    assert (await node.answer(True)).sent("chunk") == expected


async def test_what_a_step_showed_is_not_shown_again_on_resume():
    async def body(ctx):
        await ctx.step("intro", lambda: mekik.text(ctx, "once"))
        mekik.text(ctx, "again")
        await mekik.approve(ctx, "Go on?")

    node = await run(body)
    assert node.sent("text") == ["once", "again"]
    assert (await node.answer(True)).sent("text") == ["again"]


async def test_a_message_may_be_typed_named_or_a_dict():
    def body(ctx):
        mekik.messages.image(ctx, {"src": "a.png"}, id="m")
        mekik.message(ctx, "image", {"src": "a.png"}, id="m")
        mekik.message(ctx, mekik.messages.image.spec({"src": "a.png"}, id="m"))
        mekik.message(ctx, "text", {"text": "Hi"})

    assert (await run(body)).emitted == [
        *[{"$mekik": "message", "messageType": "image", "data": {"src": "a.png"}, "id": "m"}] * 3,
        {"$mekik": "message", "messageType": "text", "data": {"text": "Hi"}},
    ]


@pytest.mark.parametrize(
    ("module", "prefix", "count"), [(mekik.genui, "genui-", 13), (mekik.messages, "", 8)]
)
def test_each_built_in_kind_has_its_wire_name(module, prefix, count):
    assert len(module.__all__) == count
    for name in module.__all__:
        assert getattr(module, name).name == prefix + name.replace("_", "-")


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (lambda ctx: mekik.text(ctx, None), TypeError),
        (lambda ctx: mekik.ui(ctx, "card", {"a": object()}), Unstorable),
        (lambda ctx: mekik.ui(ctx, "card", ["a"]), TypeError),
        (lambda ctx: mekik.ui(ctx, ""), ValueError),
        (lambda ctx: mekik.ui(ctx, "card", id=["a"]), ValueError),
        (lambda ctx: mekik.event(ctx, "stream_done"), ValueError),
        (lambda ctx: mekik.event(ctx, "client_tool"), ValueError),
        (lambda ctx: mekik.message(ctx, "interrupt", {}), ValueError),
        (lambda ctx: mekik.message(ctx, {"type": "run", "data": {}}), ValueError),
        (lambda ctx: mekik.message(ctx, "image"), TypeError),
    ],
)
async def test_a_bad_value_raises_in_the_call_and_sends_nothing(body, error):
    node = await run(body)
    assert (type(node.error), node.emitted) == (error, [])


async def test_the_user_is_the_turns_or_none():
    assert (await run(mekik.user, Scope())).value == "ada"
    assert (await run(mekik.user)).value is None
