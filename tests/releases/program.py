"""The program that made the dumps. It stands for a user's, so it never changes to suit the library."""

from datetime import date
from decimal import Decimal
from typing import TypedDict

from django import forms
from langgraph.graph import StateGraph
from langgraph.types import interrupt

from demo_project.shop.models import Order
from mekik_django import MekikApp, mekik
from mekik_django.a2a import a2a_urls
from mekik_django.ilmek import START, Graph, channel


class AmountForm(forms.Form):
    amount = forms.DecimalField()


def reserve(item):
    # Had it run twice, the second insert would fail.
    Order.objects.create(id=item, item=item, total=1)
    return {"total": Decimal("19.90"), "on": date(2026, 12, 25), "note": "naïve \x00 🎁"}


async def refund(state, ctx):
    item = state["input"]
    order = await mekik.tool(ctx, "reserve", {"item": item}, lambda: reserve(item), atomic=True)
    rules = {"permission": "shop.approve_refund", "form": AmountForm} if item == "staff" else {}
    answer = await mekik.approve(ctx, {"title": f"Refund {item}?"}, **rules)
    return {"items": item, "reply": f"{[*state['items'], item]} {order!r} {answer!r}"}


desk = MekikApp(
    Graph("released")
    .channel("input", channel.last_write(""))
    .channel("items", channel.append())
    .channel("reply", channel.last_write(""))
    .node("refund", refund)
    .edge(START, "refund")
    .compile(),
    greeting="Hello",
)


class State(TypedDict):
    input: str
    reply: str


def ask(state: State):
    return {"reply": f"{state['input']} {interrupt({'title': 'Sure?'})}"}


langgraph_desk = MekikApp(
    StateGraph(State).add_node(ask).set_entry_point("ask").compile(), name="released-lg"
)

urlpatterns = a2a_urls(desk, name="Desk", description="Refunds.")
