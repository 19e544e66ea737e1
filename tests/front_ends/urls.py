"""One desk behind both doors: open, with tokens, with a login, and with a queue."""

import asyncio
import os
from datetime import timedelta
from pathlib import Path

from django import forms
from django.contrib import admin
from django.contrib.auth.models import Group
from django.urls import include, path
from django.views.static import serve
from rest_framework.permissions import IsAuthenticated

from mekik_django import MekikApp, mekik
from mekik_django.agui import agui_urls
from mekik_django.ai_sdk import ai_sdk_urls
from mekik_django.auth import Identity
from mekik_django.usage import Budget

#: Tests create the file `go` in it, to let a slow turn end.
FOLDER = Path(os.environ.get("MEKIK_TEST_FOLDER", "."))
heard = []
may_go_on = set()


def pay(amount):
    Group.objects.create(name=f"refund {Group.objects.count()} of {amount}")
    return {"refunded": amount}


async def refund(ctx, amount):
    await mekik.tool(ctx, "look", {"order": "ORD-42"}, lambda: "delivered")
    question = {"title": f"Refund {amount}?", "tool": "refund", "params": {"amount": amount}}
    decision = await mekik.decide(ctx, question, permission="shop.approve_refund" if amount > 500 else None)
    if not decision:
        return f"Not refunded: {decision.outcome} {decision.reason}".strip()
    await mekik.tool(ctx, "refund", {"amount": amount}, lambda: pay(amount), atomic=True)
    return f"Refunded {amount}."


async def slow(ctx):
    async def begin():
        await mekik.stream_text(ctx, "First half. ")

    await ctx.step("begin", begin)
    while not (ctx.thread_id in may_go_on or (FOLDER / "go").exists()):
        await asyncio.sleep(0.02)
    await mekik.stream_text(ctx, "Second half.")


async def chatty(ctx, how):
    """Nothing that it shows is in a step, so it shows all of that again when it resumes."""
    await mekik.stream_text(ctx, ["Let me ", "look."])
    await mekik.tool(ctx, "look", {}, lambda: "delivered")
    await mekik.stream_text(ctx, ["Found ", "it."])
    mekik.ui(ctx, "order-card", {"id": 1})
    mekik.message(ctx, "image", {"src": "/a.png"})
    await (mekik.ask if how == "ask" else mekik.decide)(ctx, "Go on?")
    await mekik.stream_text(ctx, ["Let me ", "pay."])


class AmountForm(forms.Form):
    amount = forms.IntegerField()


async def desk(ctx, text):
    heard.append(text)
    match text.split():
        case ["refund", amount]:
            return await refund(ctx, int(amount))
        case ["slow"]:
            return await slow(ctx)
        case ["show"]:
            await mekik.stream_text(ctx, "Here")
            await mekik.stream_text(ctx, " it is.")
            mekik.ui(ctx, "order-card", {"id": 1}, id="card")
            mekik.ui(ctx, "order-card", {"id": 2}, id="card")
            mekik.event(ctx, "confetti", {"much": True})
            mekik.message(ctx, "image", {"src": "/a.png"})
            return None
        case ["sure"]:
            return str(mekik.is_approved(await mekik.approve(ctx, "Sure?")))
        case ["both"]:
            mine = mekik.decide(ctx, "Yours?", key="mine")
            theirs = mekik.decide(ctx, "Theirs?", permission="shop.approve_refund", key="theirs")
            await asyncio.gather(mine, theirs)
            return "Both agreed."
        case ["choose"]:
            return f"You chose {await mekik.choose(ctx, 'Which?', ['Red', 'Blue'])}."
        case ["ask"]:
            return f"Hello, {await mekik.ask(ctx, 'Your name?')}."
        case ["locate"]:
            names = [tool["name"] for tool in mekik.client_tools(ctx)]
            return repr(names and await mekik.call_client_tool(ctx, names[0], {"exact": True}))
        case ["meta"]:
            return repr({key: ctx.meta.get(key) for key in ("client", "auth")})
        case ["pair"]:
            first, second = await asyncio.gather(*(mekik.decide(ctx, f"{n}?", key=n) for n in ("A", "B")))
            return f"A {first.outcome}, B {second.outcome}."
        case ["chatty", how]:
            return await chatty(ctx, how)
        case ["echo"]:
            return await mekik.stream_text(ctx, ["Said ", "once."])
        case ["edit"]:
            question = {"title": "Refund?", "tool": "refund", "params": {"amount": 40}}
            amount = (await mekik.decide(ctx, question, form=AmountForm)).data["amount"]
            await mekik.tool(ctx, "refund", {"amount": amount}, lambda: pay(amount), atomic=True)
            return None
        case ["odd"]:
            return await ctx.interrupt({"title": "Odd?", "$mekik": {"actions": ["Go", {"value": 1}]}})
        case ["fail"]:
            raise mekik.UserError("the till is closed")
    return f"You said {text}"


def by_token(credential):
    name, _, tenant = (credential.token or "").partition("@")
    return Identity(name, {"plan": "gold"}, tenant=tenant) if name else None


def no_budget_for_eve(conversation):
    return Budget(0, timedelta(days=1), "No more today.") if conversation.user_id == "eve" else None


def both(app, **options):
    return include([*agui_urls(app, **options), *ai_sdk_urls(app, **options)])


app = MekikApp(desk, name="react", client_tools=True, accept_client_meta=["page"])
tokens = MekikApp(desk, name="react-tokens", authenticator=by_token, budget=no_budget_for_eve)
queueing = MekikApp(desk, name="react-queue", when_busy="queue", greeting="Welcome.")
urlpatterns = [
    path("admin/", admin.site.urls),
    path("pages/<path:path>", serve, {"document_root": FOLDER}),
    path("tokens/", both(tokens)),
    path("queue/", both(queueing)),
    path("login/", both(app, permission_classes=[IsAuthenticated])),
    path("", both(app)),
]
