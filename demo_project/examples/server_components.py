"""A component whose markup the server defines: it updates in place, then waits for a rating."""

import asyncio
from collections.abc import Mapping
from typing import Any

from mekik_django import MekikApp, mekik
from mekik_django.ilmek import END, START, Command, Graph, channel

PARCEL = "PKG-2041"
#: Both nodes show the card under this id, so the second one updates it.
CARD_ID = "delivery"
STOPS = ["Packed", "Shipped", "On its way", "Delivered"]
STARS = [1, 2, 3, 4, 5]
SECONDS_PER_STOP = 0.5

delivery_card = mekik.Component(
    "delivery-card",
    template_name="shop/components/delivery-card.html",
    css_name="shop/components/delivery-card.css",
    props={"parcel": PARCEL, "carrier": "Swift Post"},
)


def at_stop(reached: int) -> dict[str, Any]:
    return {
        "headline": STOPS[reached],
        "percent": 100 * (reached + 1) // len(STOPS),
        "stops": [{"name": name, "reached": index <= reached} for index, name in enumerate(STOPS)],
    }


async def desk(state: Mapping[str, Any], ctx: mekik.Context) -> Command:
    if "receipt" in state["input"].lower():
        mekik.genui.table(
            ctx,
            {
                "title": f"Receipt for {PARCEL}",
                "columns": ["Item", "Price"],
                "rows": [["Stovetop kettle", "$49.00"], ["Delivery", "$4.50"], ["Total", "$53.50"]],
            },
        )
        return Command(update={"reply": "Here is your receipt."}, goto=END)

    card = delivery_card.mount(ctx, at_stop(0), id=CARD_ID)
    for stop in range(1, len(STOPS)):
        await asyncio.sleep(SECONDS_PER_STOP)
        card.update(at_stop(stop))
    return Command(goto="rate")


async def rate(state: Mapping[str, Any], ctx: mekik.Context) -> dict[str, str]:
    """A node of its own, because a node that pauses runs again from its first line."""
    delivered = at_stop(len(STOPS) - 1)
    card = delivery_card.mount(ctx, {**delivered, "stars": STARS}, id=CARD_ID)
    answer = await mekik.on_event(ctx, "rate_delivery")
    # The payload is whatever the client sent.
    stars = answer.get("stars") if isinstance(answer, dict) else None
    if type(stars) is not int or stars not in STARS:
        card.update(delivered)
        return {"reply": "No rating this time, then. Enjoy the kettle!"}
    card.update({**delivered, "rating": stars})
    return {
        "reply": "Thank you! We'll tell the courier." if stars >= 4 else "Sorry about that. We'll do better."
    }


def start_turn_for(event: mekik.ComponentEvent) -> dict[str, str] | None:
    return {"input": "receipt"} if event.event_type == "get_receipt" else None


graph = (
    Graph("server-components")
    .channel("input", channel.last_write(""))
    .channel("reply", channel.last_write(""))
    .node("desk", desk)
    .node("rate", rate)
    .edge(START, "desk")
    .edge("rate", END)
    .compile()
)

app = MekikApp(
    graph=graph,
    components=[delivery_card],
    on_genui_event=start_turn_for,
    greeting="Your kettle is about to leave our warehouse. Ask me to **track** it.",
)
