"""Apps that misbehave on request. A message is a verb, and then a name that tells its runs apart.

Each run that begins adds its message to the file `began`. One that is held waits for a file with its name.
"""

import asyncio
import os
import resource
import signal
import time
import uuid
from collections import Counter
from pathlib import Path

from channels.auth import AuthMiddlewareStack
from channels.routing import ProtocolTypeRouter, URLRouter
from django.contrib.auth import get_user_model
from django.core.asgi import get_asgi_application
from django.urls import path

django_application = get_asgi_application()

from demo_project.shop.models import Order  # noqa: E402
from mekik_django import MekikApp, mekik, signals  # noqa: E402
from mekik_django.auth import Identity  # noqa: E402
from mekik_django.consumers import MekikConsumer  # noqa: E402
from mekik_django.ilmek import END, START, Graph, channel  # noqa: E402
from mekik_django.lifespan import lifespan  # noqa: E402

FOLDER = Path(os.environ["MEKIK_TEST_FOLDER"])
#: A test that goes wrong must not take the machine's memory with it. Each thread's stack counts, with 8 MB.
resource.setrlimit(resource.RLIMIT_DATA, (4 * 2**30, 4 * 2**30))


def begin(text):
    with (FOLDER / "began").open("a") as began:
        began.write(f"{text} {os.getpid()}\n")


def block(name):
    begin(f"block {name}")
    while not (FOLDER / name).exists():
        time.sleep(0.1)


async def hold(name):
    begin(f"hold {name}")
    while not (FOLDER / name).exists():
        await asyncio.sleep(0.1)


def pay(name):
    Order.objects.create(id=uuid.uuid4().hex[:20], item=name, total=1)


def pay_on_the_replica(name):
    begin(f"replica {name}")
    Order.objects.using("replica").create(id=name, item=name, total=1)


async def act(state, ctx):
    verb, _, name = state["input"].partition(" ")
    match verb:
        case "block":
            await mekik.tool(ctx, "block", {}, lambda: block(name))
        case "hold":
            await hold(name)
        case "linger":
            await hold(name)
            await asyncio.sleep(0.3)
        case "die":
            await hold(name)
            os.kill(os.getpid(), signal.SIGKILL)
        case "pay":
            await mekik.tool(ctx, "pay", {}, lambda: pay(name), atomic=True)
        case "count":
            await mekik.tool(ctx, "count", {}, Order.objects.count)
        case "ask":
            await mekik.approve(ctx, name)
        case "replica":
            await mekik.tool(ctx, "pay", {}, lambda: pay_on_the_replica(name), atomic=True)
        case "auto":
            await hold(name)
            await mekik.approve(ctx, "automatically")
        case "notify":
            user = await get_user_model().objects.aget(username=name)
            begin(f"notify {name}")
            await app.astart(user)
        case "grow":
            return {"notes": "x" * int(name), "reply": "grown"}
    return {"reply": f"{verb} done"}


def slow_receiver(payload, **kwargs):
    if payload.get("title") == "slowly":
        block("receivers")


async def answer_at_once(conversation_id, interrupt_id, payload, **kwargs):
    if payload.get("title") == "automatically":
        await app.aanswer(conversation_id, {interrupt_id: "automatic"})


async def post_the_answer(conversation_id, answer, **kwargs):
    if answer == "automatic":
        await app.apost(conversation_id, "It was answered.")
        begin("posted")


signals.interrupt_opened.connect(slow_receiver)
if os.environ.get("WITH_A_QUICK_RECEIVER"):
    signals.conversation_started.connect(lambda **kwargs: None, weak=False)
if os.environ.get("WITH_CALLING_RECEIVERS"):
    signals.interrupt_opened.connect(answer_at_once)
    signals.interrupt_resolved.connect(post_the_answer)


def slow_context(conversation, turn):
    block("context")


def slow_budget(conversation):
    """The third time is just before the call to the model."""
    budget_calls[conversation.id] += 1
    if budget_calls[conversation.id] == 3:
        block("budget")


budget_calls = Counter()


def by_name(credential):
    user = get_user_model().objects.get(username=credential.token)
    return Identity(str(user.pk), user=user)


graph = (
    Graph("trouble")
    .channel("input", channel.last_write(""))
    .channel("notes", channel.last_write(""))
    .channel("reply", channel.last_write(""))
    .node("act", act)
    .edge(START, "act")
    .router("act", lambda state, ctx: END)
    .compile()
)
app = MekikApp(graph, input=lambda text: {"input": text})
routes = [
    path("ws/", MekikConsumer.as_asgi(app=app)),
    path("login/", MekikConsumer.as_asgi(graph=graph, name="login", authenticator=by_name)),
    path("context/", MekikConsumer.as_asgi(graph=graph, name="context", context=slow_context)),
]
if os.environ.get("WITH_LANGGRAPH"):
    from tests.isolation.agent import agent

    routes.append(path("agent/", MekikConsumer.as_asgi(graph=agent(block), name="agent")))
    routes.append(
        path("budget/", MekikConsumer.as_asgi(graph=agent(block), name="budget", budget=slow_budget))
    )
application = ProtocolTypeRouter(
    {"http": django_application, "websocket": AuthMiddlewareStack(URLRouter(routes)), "lifespan": lifespan}
)
