"""A site that is in the middle of a deploy: the same file is served by an earlier release and by this one.

It may use only what was public in the oldest release that `test_upgrade.py` lists. It also leaves the
demo's apps alone, since they are free to use what is newer.

A message is a job's name and its kind. Each run of a step adds a line to the file `calls`, with the folder
of the `mekik_django` that ran it. The step of the kind `hold` waits for a file with the job's name.
"""

import asyncio
import json
import os
import sys
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import TypedDict

from channels.routing import ProtocolTypeRouter, URLRouter
from django import forms
from django.core.asgi import get_asgi_application
from django.http import JsonResponse
from django.urls import path
from langgraph.graph import StateGraph
from langgraph.types import interrupt

django_application = get_asgi_application()

from django.contrib.auth.models import User  # noqa: E402

import mekik_django  # noqa: E402
from mekik_django import MekikApp, mekik  # noqa: E402
from mekik_django.a2a import a2a_urls  # noqa: E402
from mekik_django.consumers import MekikConsumer  # noqa: E402
from mekik_django.exceptions import Refusal  # noqa: E402
from mekik_django.ilmek import START, Graph, channel  # noqa: E402
from mekik_django.models import Conversation  # noqa: E402
from tests.stores import histories  # noqa: E402

FOLDER = Path(os.environ["MEKIK_TEST_FOLDER"])


class AmountForm(forms.Form):
    amount = forms.DecimalField()


PAUSES = {
    "customer": {},
    "staff": {"permission": "auth.change_group", "form": AmountForm},
    "deadline": {"timeout": timedelta(seconds=4), "default": "too late"},
}


def log(job, step):
    call = {"job": job, "step": step, "package": str(Path(mekik_django.__file__).parent)}
    with (FOLDER / "calls").open("a") as calls:
        calls.write(json.dumps(call) + "\n")
    return Decimal("19.90")


async def hold(job):
    log(job, "hold")
    while not (FOLDER / job).exists():
        await asyncio.sleep(0.02)
    return "released"


async def work(state, ctx):
    job, kind = state["input"].split()
    total = await mekik.tool(ctx, "before", {}, lambda: log(job, "before"), atomic=True)
    answer = None
    if kind == "hold":
        answer = await mekik.tool(ctx, "hold", {}, lambda: hold(job))
    elif kind == "quorum":
        # Only a node that has `decide` gets this kind, though the other may take its answers.
        answer = bool(await mekik.decide(ctx, "Go on?", permission="auth.change_group", quorum=2))
    elif kind in PAUSES:
        answer = await mekik.approve(ctx, {"title": f"Go on with {job}?"}, **PAUSES[kind])
    await mekik.tool(ctx, "after", {}, lambda: log(job, "after"))
    return {"kinds": kind, "reply": f"{[*state['kinds'], kind]} {total!r} {answer!r}"}


desk = MekikApp(
    Graph("deployed")
    .channel("input", channel.last_write(""))
    .channel("kinds", channel.append())
    .channel("reply", channel.last_write(""))
    .node("work", work)
    .edge(START, "work")
    .compile()
)


class State(TypedDict):
    input: str
    reply: str


def prepare(state: State):
    log(state["input"], "before")
    return {}


def ask(state: State):
    answer = interrupt({"title": "Sure?"})
    log(state["input"], "after")
    return {"reply": f"{answer!r}"}


langgraph_desk = MekikApp(
    StateGraph(State).add_sequence([prepare, ask]).set_entry_point("prepare").compile(), name="deployed-lg"
)
long_desk = MekikApp(histories.graph, name="long")
long_langgraph_desk = MekikApp(histories.langgraph_builder.compile(), name="long-lg")


def answer(request, conversation_id, username):
    """Answer as a member of staff. The response is "accepted", or the name of the refusal."""
    try:
        desk.answer(conversation_id, json.loads(request.body), User.objects.get(username=username))
    except Refusal as refusal:
        return JsonResponse(type(refusal).__name__, safe=False)
    return JsonResponse("accepted", safe=False)


def delete(request, conversation_id):
    Conversation.objects.filter(id=conversation_id).delete()
    return JsonResponse("deleted", safe=False)


def modules(request):
    """The file of each module of `mekik_django` that this process has imported."""
    ours = [module for name, module in sys.modules.copy().items() if name.split(".")[0] == "mekik_django"]
    return JsonResponse([module.__file__ for module in ours], safe=False)


urlpatterns = [
    path("answer/<conversation_id>/<username>", answer),
    path("delete/<conversation_id>", delete),
    path("modules", modules),
    *a2a_urls(desk, name="Desk", description="Does jobs."),
]
routes = [
    path("ws/", MekikConsumer.as_asgi(app=desk)),
    path("lg/", MekikConsumer.as_asgi(app=langgraph_desk)),
    path("long/", MekikConsumer.as_asgi(app=long_desk)),
    path("long-lg/", MekikConsumer.as_asgi(app=long_langgraph_desk)),
]
application = ProtocolTypeRouter({"http": django_application, "websocket": URLRouter(routes)})
