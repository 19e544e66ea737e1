"""Two graphs for the doors: one whose first word picks a behaviour, and one for the A2A TCK."""

import asyncio
import os
from datetime import timedelta
from pathlib import Path

from django import forms

from mekik_django import a2a, mekik
from mekik_django.ilmek import START, Graph, channel

BUTTONS = [mekik.action("Approve", {"approved": True}), mekik.action("Cancel")]


class ReasonForm(forms.Form):
    amount = forms.IntegerField(min_value=1)
    why = forms.ChoiceField(choices=[("late", "Too late"), ("broken", "Broken")])


class LoginForm(forms.Form):
    name = forms.CharField()
    word = forms.CharField(widget=forms.PasswordInput, initial="hunter2")


class Crowd:
    """Lets nobody through until all have come."""

    def __init__(self):
        self.count, self.full = 0, asyncio.Event()

    async def join(self, size):
        self.count += 1
        if self.count == size:
            self.full.set()
        await self.full.wait()


CROWD = Crowd()


async def until_file(name):
    while not (Path(os.environ["MEKIK_TEST_FOLDER"]) / name).exists():
        await asyncio.sleep(0.02)


async def act(state, ctx):
    verb, _, rest = state["input"].partition(" ")
    match verb:
        case "boom":
            raise ValueError("kaboom")
        case "flaky":
            if not (Path(os.environ["MEKIK_TEST_FOLDER"]) / "mended").exists():
                raise mekik.UserError("the bank is down")
        case "quiet":
            return None
        case "hang":
            await asyncio.Event().wait()
        case "crowd":
            await CROWD.join(int(rest))
        case "gate":
            mekik.text(ctx, "before ")
            await until_file(rest)
            mekik.text(ctx, "after")
            return None
        case "busy":
            while True:
                mekik.event(ctx, "tick")
                await asyncio.sleep(0.01)
        case "who":
            user = await mekik.user(ctx)
            return {"reply": f"{user} {ctx.meta.get('auth')}"}
        case "ask" | "two" | "both":
            await mekik.tool(ctx, "get_order", {}, lambda: 1)
            return {"reply": repr(await mekik.approve(ctx, "Refund 249.9?", actions=BUTTONS))}
        case "draft":
            mekik.text(ctx, "Draft: 420 EUR")
            await mekik.approve(ctx, "Send it?")
        case "twice":
            answers = [await mekik.approve(ctx, title, actions=BUTTONS) for title in ("One?", "Two?")]
            return {"reply": repr(answers)}
        case "staff":
            return {"reply": repr(await ask_staff(ctx))}
        case "chain":
            verdict = await ask_staff(ctx)
            await ctx.step("say", lambda: mekik.text(ctx, f"Staff said {verdict}."))
            last = mekik.ask(ctx, "Which account?") if rest == "ask" else mekik.wait_for(ctx, "paid")
            return {"reply": f"Paid {await last}."}
        case "login":
            return {"reply": f"Hello {(await mekik.approve(ctx, 'Log in', form=LoginForm))['name']}"}
        case "form":
            return {"reply": repr(await mekik.approve(ctx, "Why?", form=ReasonForm))}
        case "sketch":
            fields = ["city", {"label": "No name"}, {"name": "size", "options": ["S", {"label": "M"}]}]
            form = {"component": "genui-form", "props": {"fields": [*fields, *rest.split()]}}
            return {"reply": repr(await mekik.approve(ctx, "Where to?", ui=form))}
        case "decide":
            options = {"permission": "shop.approve_refund"} if rest == "staff" else {}
            initial = {"amount": 60, "why": "late"}
            decision = await mekik.decide(ctx, "Credit?", form=ReasonForm, initial=initial, **options)
            return {"reply": f"{decision.outcome} {decision.data} {decision.reason}".strip()}
        case "wait":
            return {"reply": f"paid {await mekik.wait_for(ctx, 'paid')}"}
        case "city":
            return {"reply": f"Weather for {await mekik.ask(ctx, 'Which city?')}."}
        case "timed":
            return {"reply": await mekik.approve(ctx, "Soon?", timeout=timedelta(0), default="too late")}
        case "tool":
            await mekik.call_client_tool(ctx, "locate")
        case "reject":
            a2a.reject(ctx, "not our shop")
        case "bare":
            a2a.reply_as_message(ctx)
        case "mirror":
            first = (await a2a.messages(ctx))[0]
            a2a.artifact(ctx, "mirror", first.id, *first.data, *first.files)
            if rest:
                await mekik.approve(ctx, "Keep it?")
    return {"reply": f"echo {state['input']}"}


def ask_staff(ctx):
    return mekik.approve(
        ctx,
        "Large refund?",
        actions=[mekik.action("Staff button", "yes")],
        ui={"component": "genui-form", "props": {"fields": [{"name": "staff_field"}]}},
        permission="shop.approve_refund",
    )


async def beside(state, ctx):
    if state["input"] in ("two", "wait and ask"):
        await mekik.approve(ctx, "And this?")
    if state["input"] == "both":
        await ask_staff(ctx)


async def kit(state, ctx):
    """The 1.0 kit picks a behaviour by the message's id. The 0.3 kit needs a task that stays open."""
    for message in await a2a.messages(ctx):
        if message.id.startswith("tck-input-required") or not message.id.startswith(("tck-", "test-resub")):
            await mekik.approve(ctx, "Anything else?")
    file = {"name": "output.txt", "media_type": "text/plain"}
    if message.id.startswith("test-resubscribe-message-id"):
        await asyncio.sleep(4)
    elif message.id.startswith("tck-artifact-file-url"):
        a2a.artifact(ctx, "output", a2a.File(url="https://example.com/output.txt", **file))
    elif message.id.startswith(("tck-artifact-file", "tck-stream-artifact-file")):
        a2a.artifact(ctx, "output", a2a.File(content=b"Generated file content", **file))
    elif message.id.startswith("tck-artifact-data"):
        a2a.artifact(ctx, "output", {"key": "value", "count": 42})
    elif message.id.startswith("tck-artifact-text"):
        return {"reply": "Generated text content"}
    elif message.id.startswith("tck-message-response"):
        a2a.reply_as_message(ctx)
        return {"reply": "Direct message response"}
    elif message.id.startswith("tck-reject-task"):
        a2a.reject(ctx, "rejected")
    else:
        return {"reply": "Hello from TCK"}
    return None


def make_graph(name, nodes=(act, beside)):
    graph = Graph(name).channel("input", channel.last_write("")).channel("reply", channel.last_write(""))
    for node in nodes:
        graph = graph.node(node.__name__, node).edge(START, node.__name__)
    return graph.compile()
