"""A desk whose first word picks a behaviour."""

import asyncio
import json
from datetime import timedelta

from django import forms

from demo_project.shop.models import Order
from mekik_django import MekikApp, mekik
from mekik_django.engine.rules.questions import SEAL, Vote
from mekik_django.engine.scope import current_turn
from mekik_django.exceptions import InvalidAnswer
from mekik_django.ilmek import START, Graph, channel

PERMISSION = "shop.approve_refund"
#: What the tools did, and which of them are to fail.
calls = []
broken = set()


class RefundForm(forms.Form):
    amount = forms.DecimalField(max_value=100, decimal_places=2)
    order = forms.ModelChoiceField(Order.objects.all(), required=False)
    reasons = forms.MultipleChoiceField(choices=[("late", "Late"), ("broken", "Broken")], required=False)
    urgent = forms.BooleanField(required=False)
    note = forms.CharField(required=False, widget=forms.Textarea)


class PickupForm(forms.Form):
    when = forms.SplitDateTimeField()


def all_or_nothing(pause, answer):
    if answer is not True:
        raise InvalidAnswer(pause.id, {"__all__": ["Half is not on offer today."]})
    return Vote(answer, {"share": "all"})


def work(name):
    if name in broken:
        raise ValueError(f"the secret of {name}")
    calls.append(name)
    return {"did": name}


PAUSES = {
    "ask": {},
    "staff": {"permission": PERMISSION},
    "choice": {"permission": PERMISSION, "actions": [mekik.action("Half", 1), mekik.action("All", True)]},
    "form": {"form": RefundForm},
    "staff-form": {"form": RefundForm, "permission": PERMISSION},
    "buttons": {"form": RefundForm, "permission": PERMISSION, "actions": ["Approve", "Reject"]},
    "pickup": {"form": PickupForm, "permission": PERMISSION},
    "soon": {"timeout": timedelta(seconds=0.2), "default": "nobody came", "permission": PERMISSION},
    "soon-form": {"timeout": timedelta(0), "default": None, "form": RefundForm},
    "later": {"timeout": timedelta(hours=1), "default": {"approved": False}, "permission": PERMISSION},
}
EDITABLE = {"permission": PERMISSION, "form": RefundForm, "initial": {"amount": 60}}
DECISIONS = {
    "confirm": {},
    "decide": EDITABLE,
    "quorum": {**EDITABLE, "quorum": 2},
    "misspelt": {"permission": "shop.aprove_refund"},
}


async def act(state, ctx):
    verb, _, rest = state["input"].partition(" ")
    if verb in PAUSES or verb == "both":
        answer = await mekik.approve(ctx, {"title": f"Go on? {rest}".strip()}, **PAUSES.get(verb, {}))
        calls.append(answer)
        return {"reply": f"approved={mekik.is_approved(answer)} as {await mekik.user(ctx)}"}
    if verb == "raw":
        calls.append(await ctx.interrupt(json.loads(rest)))
    if verb == "sealed":
        calls.append(await ctx.interrupt({"$mekik": {**json.loads(rest), "seal": SEAL}}))
    if verb in DECISIONS:
        decision = await mekik.decide(ctx, f"Refund? {rest}".strip(), **DECISIONS[verb])
        calls.append(decision)
        if decision:
            await mekik.tool(ctx, "refund", {}, lambda: work("refund"))
    if verb == "event":
        calls.append(await mekik.on_event(ctx, "rated"))
    if verb == "wait":
        calls.append(await mekik.wait_for(ctx, "paid"))
    if verb == "city":
        calls.append(await mekik.ask(ctx, "Which city?"))
    if verb == "person":
        await mekik.hand_off(ctx, rest)
    if verb == "hang":
        await asyncio.Event().wait()
    if verb == "work":
        for name in rest.split():
            await mekik.tool(ctx, name, {"size": 1}, lambda name=name: work(name))
    if verb == "stream":
        await mekik.stream_text(ctx, ["Hello ", "**dear** ", "world"])
        mekik.mount(ctx, "parcel", {"where": "depot"}).update({"where": "door"})
        mekik.genui.table(ctx, {"columns": ["Item"], "rows": [["Kettle"]]})
        for number in range(2):
            usage = {"model": "small", "input_tokens": 1000, "output_tokens": 7}
            current_turn.get().note(f"usage:{number}", usage)
    if verb == "everywhere":
        mekik.text(ctx, rest)
        await mekik.tool(ctx, rest, {rest: rest}, lambda: [rest])
        mekik.ui(ctx, rest, {rest: {"columns": [rest], "rows": [[rest]]}})
        mekik.event(ctx, rest, rest)
        mekik.message(ctx, rest, {rest: rest})
        await mekik.approve(ctx, {"title": rest, rest: rest}, actions=[rest], permission=PERMISSION)
        raise ValueError(rest)
    return {"reply": f"echo {state['input']}"}


async def beside(state, ctx):
    if state["input"] == "both":
        calls.append(await mekik.approve(ctx, "Staff too?", permission=PERMISSION))


graph = (
    Graph("desk")
    .channel("input", channel.last_write(""))
    .channel("reply", channel.last_write(""))
    .node("act", act)
    .node("beside", beside)
    .edge(START, "act")
    .edge(START, "beside")
    .compile()
)
app = MekikApp(graph)
queueing = MekikApp(graph, when_busy="queue")
