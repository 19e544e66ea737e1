"""The demo, and further sockets for what the demo does not do."""

import asyncio
import os
from datetime import timedelta
from pathlib import Path

from channels.routing import ProtocolTypeRouter, URLRouter
from django import forms
from django.urls import path, re_path

from demo_project.asgi import application as demo
from mekik_django import mekik
from mekik_django.consumers import MekikConsumer
from mekik_django.ilmek import END, START, Graph, channel
from mekik_django.usage import Budget
from tests.browser import stoppable


class ReturnForm(forms.Form):
    reason = forms.ChoiceField(choices=[("broken", "Broken"), ("late", "Late")])
    amount = forms.DecimalField()
    notes = forms.CharField(widget=forms.Textarea, required=False)
    collect = forms.BooleanField(required=False)

    def clean_amount(self):
        if self.cleaned_data["amount"] > 100:
            raise forms.ValidationError("That is more than you paid.")
        return self.cleaned_data["amount"]


async def extra(state, ctx):
    if state["input"] == "form":
        answer = await mekik.approve(ctx, "Tell us more", form=ReturnForm)
        mekik.text(ctx, " ".join(str(value) for value in answer.values()))
        return
    if state["input"] == "decide":
        decision = await mekik.decide(ctx, "Send it back?", form=ReturnForm, initial={"amount": 60})
        mekik.text(ctx, f"{decision.outcome} {decision.data.get('amount')}")
        return
    if state["input"] == "weather":
        mekik.text(ctx, "Let me look.")
        mekik.text(ctx, f" Weather for {await mekik.ask(ctx, 'Which city?')}.")
        return
    if state["input"] == "cancellable":
        await mekik.approve(ctx, "Send it back?", form=ReturnForm, actions=["Never mind"])
    if state["input"] == "buttons":
        actions = [mekik.action("Send", {"approved": True}), "Never mind"]
        answer = await mekik.approve(ctx, "Send it back?", form=ReturnForm, actions=actions)
        mekik.text(ctx, f"{answer['approved']} {answer['amount']}" if isinstance(answer, dict) else answer)
        return
    mekik.ui(ctx, "order-card", {"id": "ORD-1"})
    await mekik.stream_text(ctx, ["one ", "two "])
    while not (Path(os.environ["MEKIK_TEST_FOLDER"]) / "go-on").exists():
        await asyncio.sleep(0.05)
    await mekik.stream_text(ctx, ["three ", "four"])


async def echo(ctx, text):
    await mekik.stream_text(ctx, text.splitlines(keepends=True))


graph = (
    Graph("extra")
    .channel("input", channel.last_write(""))
    .node("extra", extra)
    .edge(START, "extra")
    .edge("extra", END)
    .compile()
)
spent = Budget(0, timedelta(days=1), "That is <b>all</b> for today.")
sockets = [
    path("ws/extra/", MekikConsumer.as_asgi(graph=graph)),
    path("ws/spent/", MekikConsumer.as_asgi(graph=graph, name="spent", budget=spent)),
    path("ws/echo/", MekikConsumer.as_asgi(graph=echo, name="echo")),
    # In an example's place, so that it has a page which can be reloaded.
    path("ws/routed-desk/", MekikConsumer.as_asgi(app=stoppable.app)),
    re_path("", demo),
]
application = ProtocolTypeRouter({"http": demo, "websocket": URLRouter(sockets)})
