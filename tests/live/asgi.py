"""The refund desk, beside a graph whose first word picks a behaviour."""

import asyncio
import os
import time
from pathlib import Path

from channels.auth import AuthMiddlewareStack
from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application
from django.urls import path

django_application = get_asgi_application()

from demo_project.examples import refund  # noqa: E402
from demo_project.shop.models import Order  # noqa: E402
from mekik_django import mekik  # noqa: E402
from mekik_django.auth import require_login  # noqa: E402
from mekik_django.consumers import MekikConsumer  # noqa: E402
from mekik_django.ilmek import START, Graph, channel  # noqa: E402

FOLDER = Path(os.environ["MEKIK_TEST_FOLDER"])


def counted(fn):
    def call(*args):
        with (FOLDER / "calls").open("a") as calls:
            calls.write(f"{fn.__name__} {args[0]}\n")
        return fn(*args)

    return call


refund.get_order = counted(refund.get_order)


def block_until(name):
    """Holds a thread, and a database connection, until the test makes the file."""
    Order.objects.count()
    deadline = time.monotonic() + 60
    while not (FOLDER / name).exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    return "released"


async def act(state, ctx):
    verb, _, rest = state["input"].partition(" ")
    if verb == "fail":
        raise ValueError("a secret")
    if verb == "quiet":
        return None
    if verb == "hang":
        await asyncio.Event().wait()
    if verb == "block":
        return {"reply": await mekik.tool(ctx, "block", {}, lambda: block_until(rest))}
    if verb == "stream":
        for number in range(int(rest)):
            mekik.text(ctx, f"{number} ")
            await asyncio.sleep(0.002)
    if verb == "write":
        for number in range(3):
            order = {"id": f"W-{rest}-{number}", "item": "x", "total": 1}
            await mekik.tool(
                ctx, "write", {}, lambda o=order: Order.objects.create(**o).id, atomic=number == 1
            )
            await mekik.stream_text(ctx, [f"{n} " for n in range(50)])
    return {"reply": f"echo {state['input']}"}


def make_graph(name):
    return (
        Graph(name)
        .channel("input", channel.last_write(""))
        .channel("reply", channel.last_write(""))
        .node("act", act)
        .edge(START, "act")
        .compile()
    )


routes = [
    path("ws/", MekikConsumer.as_asgi(app=refund.app)),
    path("act/", MekikConsumer.as_asgi(graph=make_graph("act"))),
    path("members/", MekikConsumer.as_asgi(graph=make_graph("members"), authenticator=require_login)),
]
application = ProtocolTypeRouter(
    {"http": django_application, "websocket": AuthMiddlewareStack(URLRouter(routes))}
)
