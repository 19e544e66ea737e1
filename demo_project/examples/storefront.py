"""Every built-in component and message kind, a skill, and a tool that runs in the browser."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

from django import forms
from django.templatetags.static import static
from django.utils import timezone

from mekik_django import MekikApp, mekik
from mekik_django.ilmek import END, START, Context, Graph, channel
from mekik_django.mekik import genui, messages

PRODUCTS = [
    ("kettle", "Stovetop kettle", "$49.00"),
    ("lamp", "Dome lamp", "$89.00"),
    ("mug", "Stoneware mug", "$14.00"),
]
OFFERS = [*PRODUCTS, ("breakfast set", "The breakfast set", "$69.00")]
CANCEL = "Cancel"

CARE = mekik.Skill(
    "kettle-care",
    "How to look after a stovetop kettle.",
    "### Looking after it\n\n1. **Empty it** after use.\n2. Descale it *once a month*:\n"
    "   - one part vinegar\n   - four parts water\n\n> Never put it in the dishwasher.",
)


def picture(product: str) -> str:
    return static(f"shop/{product}.svg")


async def products(ctx: mekik.Context) -> None:
    messages.text(ctx, {"text": "These three are **new this week**."})
    cards: list[messages.Card] = [
        {
            "title": name,
            "subtitle": price,
            "image": picture(key),
            "buttons": [{"label": "Order", "value": f"Order the {key}"}],
        }
        for key, name, price in PRODUCTS
    ]
    messages.carousel(ctx, {"cards": cards})
    genui.image_gallery(
        ctx, {"images": [{"src": picture(key), "alt": name, "caption": name} for key, name, _ in PRODUCTS]}
    )
    genui.card(
        ctx,
        {
            "title": "The breakfast set",
            "description": "A kettle and two mugs for $69.00.",
            "image": picture("mug"),
            "actions": [{"label": "Order the set", "value": "Order the breakfast set"}],
        },
    )


async def care(ctx: mekik.Context) -> None:
    skill = await mekik.aload_skill(ctx, CARE.name)
    await mekik.stream_text(ctx, re.findall(r"\S+\s*", skill.instructions))
    messages.image(ctx, {"src": picture("kettle"), "alt": "An orange kettle", "caption": "Enamel on steel"})
    messages.video(
        ctx, {"src": static("shop/steam.webm"), "poster": picture("mug"), "caption": "Let it steep"}
    )
    messages.file(
        ctx, {"url": static("shop/care-guide.txt"), "name": "care-guide.txt", "mimeType": "text/plain"}
    )
    messages.card(
        ctx,
        {
            "title": "Two years of warranty",
            "subtitle": "On every kettle that we sell.",
            "buttons": [{"label": "Show the products"}],
        },
    )


async def sales(ctx: mekik.Context) -> None:
    months = ["Jan", "Feb", "Mar", "Apr", "May"]
    sold: list[genui.Dataset] = [
        {"label": "Kettles", "data": [32, 41, 38, 56, 72]},
        {"label": "Lamps", "data": [18, 22, 31, 29, 44]},
    ]
    totals = [sum(dataset["data"]) for dataset in sold]
    genui.text(ctx, {"content": "Kettles had their **best month** in May."})
    genui.chart(ctx, {"type": "bar", "title": "Units sold", "labels": months, "datasets": sold})
    genui.chart(ctx, {"type": "line", "title": "Trend", "labels": months, "datasets": sold})
    genui.chart(
        ctx, {"type": "pie", "title": "Share", "labels": ["Kettles", "Lamps"], "datasets": [{"data": totals}]}
    )
    genui.table(
        ctx,
        {
            "title": "So far this year",
            "columns": ["Product", "Units"],
            "rows": [[dataset["label"], total] for dataset, total in zip(sold, totals, strict=True)],
        },
    )


async def tracking(ctx: mekik.Context) -> None:
    genui.alert(ctx, {"variant": "success", "title": "On time", "message": "Your parcel left this morning."})
    genui.steps(
        ctx,
        {
            "steps": [
                {"label": "Packed", "status": "done", "description": "Yesterday, 16:20"},
                {"label": "On its way", "status": "active", "description": "With Swift Post"},
                {"label": "Delivered", "status": "pending"},
            ]
        },
    )
    genui.progress(ctx, {"label": "Distance covered", "value": 65, "caption": "About two hours to go"})
    genui.list(
        ctx,
        {
            "title": "In the parcel",
            "items": [{"text": name, "secondary": price} for _, name, price in PRODUCTS],
            "ordered": True,
        },
    )
    genui.rating(ctx, {"title": "How was ordering with us?"})
    genui.quick_replies(
        ctx, {"label": "While you wait", "items": [{"label": "Kettle care", "value": "Kettle care"}]}
    )


class RecipientForm(forms.Form):
    name = forms.CharField(label="Your name", max_length=100)
    email = forms.EmailField(required=False)


async def order(ctx: Context) -> None:
    named = [offer for offer in OFFERS if re.search(rf"\b{offer[0]}", ctx.state["input"], re.I)]
    if len(named) != 1:
        buttons: list[messages.Button] = [
            {"label": f"{name}, {price}", "value": f"Order the {key}"} for key, name, price in named or OFFERS
        ]
        messages.buttons(ctx, {"text": "Which one would you like to order?", "buttons": buttons})
        return
    [(_, product, price)] = named
    about = {"product": product, "price": price}
    who = await mekik.approve(ctx, {"title": "Who is it for?", **about}, form=RecipientForm, actions=[CANCEL])
    if who == CANCEL or (day := await delivery_day(ctx, about)) is None:
        genui.alert(ctx, {"title": "Order cancelled", "message": "Nothing was ordered."})
        return
    summary = f"{product}, {price}. For {who['name']}, on {day}. This is a demo, so nothing will be sent."
    genui.alert(ctx, {"variant": "success", "title": "Order placed", "message": summary})


async def delivery_day(ctx: mekik.Context, about: Mapping[str, str]) -> date | None:
    """`None` if the customer cancels. Without `form=`, a client may answer anything, so this checks it."""
    tomorrow = await ctx.step("tomorrow", lambda: timezone.localdate() + timedelta(days=1))
    picker = genui.date_picker.ref({"label": "Delivery day", "min": tomorrow, "value": tomorrow})
    title = "When should it arrive?"
    while (
        when := await mekik.approve(ctx, {"title": title, **about}, ui=picker, actions=[CANCEL])
    ) != CANCEL:
        with suppress(ValueError):
            day = date.fromisoformat(str(when.get("date") if isinstance(when, dict) else when))
            if day >= tomorrow:
                return day
        title = f"Choose a day from {tomorrow} on."
    return None


async def time_zone(ctx: mekik.Context) -> None:
    # This is a step so that its result is recorded: the tab that declared the tool may be gone when the node
    # runs again.
    declared = await ctx.step("tools", lambda: [tool["name"] for tool in mekik.client_tools(ctx)])
    if "get_time_zone" in declared:
        zone = await mekik.call_client_tool(ctx, "get_time_zone")
        mekik.text(ctx, f"Your browser is set to **{zone}**, so we'll show delivery times in that zone.")
    else:
        mekik.text(ctx, "This client has no `get_time_zone` tool, so we'll show delivery times in UTC.")


async def thanks(ctx: mekik.Context) -> None:
    mekik.text(ctx, "Thank you for the rating!")


async def menu(ctx: mekik.Context) -> None:
    buttons: list[messages.Button] = [{"label": "Show the products"}, {"label": "Track my parcel"}]
    messages.buttons(ctx, {"text": "I didn't catch that. Try one of these:", "buttons": buttons})


# The first pattern that is found in the message wins.
TOPICS: dict[str, Callable[[Context], Awaitable[None]]] = {
    "track|parcel|where": tracking,
    "order|buy": order,
    "product|catalog": products,
    "care|kettle": care,
    "sales|chart": sales,
    "time ?zone": time_zone,
    "rated": thanks,
}


async def shop(state: Mapping[str, Any], ctx: Context) -> None:
    found = (topic for words, topic in TOPICS.items() if re.search(rf"\b({words})", state["input"], re.I))
    await next(found, menu)(ctx)


def start_turn_for(event: mekik.ComponentEvent) -> dict[str, str] | None:
    return {"input": "rated"} if event.event_type == "rating_submit" else None


graph = (
    Graph("storefront")
    .channel("input", channel.last_write(""))
    .node("shop", shop)
    .edge(START, "shop")
    .edge("shop", END)
    .compile()
)

app = MekikApp(
    graph=graph,
    skills=[CARE],
    client_tools=True,
    on_genui_event=start_turn_for,
    greeting=messages.quick_reply.spec(
        {
            "text": "Welcome to the shop! What would you like to see?",
            "actions": [{"label": "Show the products"}, {"label": "Track my parcel"}],
        }
    ),
)
