"""An agent that can be stopped at any chosen point."""

import asyncio
from datetime import timedelta

from demo_project.examples.server_components import STARS, at_stop, delivery_card
from mekik_django import MekikApp, mekik
from mekik_django.engine.scope import current_turn
from mekik_django.mekik.tool_calls import Trace


async def until_stopped():
    while not current_turn.get().abort.is_set:
        await asyncio.sleep(0.01)


async def refund(ctx, stop_at):
    await mekik.tool(ctx, "get_order", {}, lambda: "ORD-1")
    if not await mekik.decide(ctx, "Refund?"):
        return
    if stop_at == "the start":
        await asyncio.Event().wait()
    if stop_at == "the check":
        await mekik.tool(ctx, "check_card", {}, until_stopped)
    if stop_at == "the bank":
        async with Trace(ctx, "refund_order").running({}):
            await asyncio.Event().wait()
    await mekik.tool(ctx, "refund_order", {}, lambda: "refunded")
    await mekik.stream_text(ctx, ["Done. I've refunded ", "**49.00 "])
    await asyncio.Event().wait()


async def deliver(ctx, is_stopped):
    """All in one node, so that the rating makes it show every stop again."""
    card = delivery_card.mount(ctx, at_stop(0))
    for stop in 1, 2, 3:
        card.update(at_stop(stop))
    card.update({**at_stop(3), "stars": STARS})
    if is_stopped:
        await asyncio.Event().wait()
    answer = await mekik.on_event(ctx, "rate_delivery")
    card.update({**at_stop(3), "rating": answer["stars"]})


async def desk(ctx, text):
    topic, _, detail = text.partition(", stop at ")
    if topic == "refund":
        await refund(ctx, detail)
    elif topic == "track":
        await deliver(ctx, bool(detail))
    elif topic == "deadline":
        await mekik.decide(ctx, "Refund?", permission="shop.approve_refund", timeout=timedelta(0))
    elif topic == "sign up":
        fields = [
            {"name": kind, "label": kind, "type": kind, "required": True} for kind in ("text", "password")
        ]
        mekik.genui.form(ctx, {"fields": fields})
    elif topic == "twice":
        await mekik.decide(ctx, "Refund the first?", key="first")
        await mekik.decide(ctx, "Refund the second?", key="second")
    else:
        await mekik.stream_text(ctx, text)


def take(event):
    if event.payload.get("text") == "taken":
        raise mekik.UserError("That name is taken.")


app = MekikApp(desk, name="stoppable", components=[delivery_card], on_genui_event=take, when_busy="queue")
