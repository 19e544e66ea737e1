"""The refund desk, with no model: look an order up, ask for approval, refund once, and follow up.

The customer may attach a photo of the damage, go on writing meanwhile, and ask for a person.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from datetime import timedelta
from functools import partial
from typing import Any

from demo_project.examples.shared import mentions
from demo_project.shop.tools import get_order, list_orders, refund_order, who_decides
from mekik_django import MekikApp, mekik
from mekik_django.ilmek import END, START, Command, Context, Graph, channel
from mekik_django.uploads import Uploads

WANTS_A_PERSON = re.compile(r"\b(person|human|someone)\b", re.IGNORECASE)
DAMAGE = re.compile(r"\b(broken|damaged?|cracked|dented)\b", re.IGNORECASE)
FOLLOW_UP_AFTER = timedelta(minutes=2)


async def look_up(state: Mapping[str, Any], ctx: Context) -> Command:
    named = mentions.orders_in(state["input"])
    if not named and WANTS_A_PERSON.search(state["input"]):
        await mekik.hand_off(ctx, state["input"])
        return Command(
            update={"reply": "I've asked a colleague to join. You can go on writing here."}, goto=END
        )
    if not named and await mekik.files(ctx):
        return await _help(ctx, "Thank you. I've added that to this conversation.")
    if not named:
        if from_staff := [said for said in await mekik.history(ctx) if said.role == "staff"]:
            return await _help(ctx, f"I've seen that {from_staff[-1].author} wrote: “{from_staff[-1].text}”")
        return await _help(ctx, "I can look up an order and refund it.")
    if len(named) > 1:
        return Command(update={"reply": mentions.which_one(named)}, goto=END)
    [order_id] = named
    order = await mekik.tool(ctx, "get_order", {"id": order_id}, lambda: get_order(order_id))
    if order is None:
        return await _help(ctx, f"I can't find {order_id}.")
    mekik.ui(ctx, "order-card", order)
    if order["status"] == "refunded":
        return Command(update={"reply": f"{order_id} has been refunded already."}, goto=END)
    if mentions.may_not_want_a_refund(state["input"]):
        return Command(update={"reply": mentions.whether_to_refund(order_id)}, goto=END)
    return Command(update={"order": order}, goto="photo" if DAMAGE.search(state["input"]) else "refund")


async def photo(state: Mapping[str, Any], ctx: Context) -> None:
    """The admin shows a conversation's files beside its question, so whoever decides sees the photo."""
    if not any(said.files for said in await mekik.history(ctx)):
        await mekik.ask(
            ctx, "I'm sorry about that. Please attach a photo of the damage, or write “no photo”."
        )


async def refund(state: Mapping[str, Any], ctx: Context) -> dict[str, Any] | None:
    order = state["order"]
    about = {
        "orderId": order["id"],
        "item": order["item"],
        "amount": order["total"],
        "currency": order["currency"],
    }
    decision = await mekik.decide(
        ctx,
        f"Refund {order['total']} {order['currency']} for {order['id']}?",
        ui={"component": "approval-form", "props": about},
        **who_decides(order["total"]),
    )
    if not decision:
        return {"reply": f"The refund was not approved, so {order['id']} stays as it is."}
    amount = decision.data.get("amount", order["total"])
    pay = partial(refund_order, order["id"], amount)
    try:
        await mekik.tool(ctx, "refund_order", {"id": order["id"]}, pay, atomic=True)
    except mekik.UserError as refusal:
        # Another conversation refunded this order while we waited for the decision.
        return {"reply": str(refusal)}
    # If this step runs twice after a crash, the key makes the second follow-up replace the first.
    question, key = f"Is all well with your refund for {order['id']}?", f"follow-up {order['id']}"
    await ctx.step("follow_up", partial(app.post, ctx.thread_id, question, after=FOLLOW_UP_AFTER, key=key))
    price = f"{amount} {order['currency']}"
    await mekik.stream_text(
        ctx,
        _typed(f"Done. I've refunded **{price}** for {order['id']}. It reaches your card in 3 to 5 days."),
    )
    return None


async def _help(ctx: Context, opening: str) -> Command:
    orders = await ctx.step("list_orders", list_orders)
    hint = f"Try “refund {orders[0]}”. Open orders: {', '.join(orders)}." if orders else "No order is open."
    return Command(update={"reply": f"{opening} {hint}"}, goto=END)


async def _typed(text: str) -> AsyncIterator[str]:
    for word in re.findall(r"\S+\s*", text):
        await asyncio.sleep(0.02)
        yield word


graph = (
    Graph("refund")
    .channel("input", channel.last_write(""))
    .channel("order", channel.last_write(None))
    .channel("reply", channel.last_write(""))
    .node("look_up", look_up)
    .node("photo", photo)
    .node("refund", refund)
    .edge(START, "look_up")
    .edge("photo", "refund")
    .edge("refund", END)
    .compile()
)
app = MekikApp(
    graph,
    when_busy="queue",
    uploads=Uploads(),
    greeting="Hello! I'm the refund desk. Give me an order number, such as ORD-42.",
)
