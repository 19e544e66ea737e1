"""The demo, and at /ws/echo/ an agent that streams back what it is told. After "..." it hangs."""

import asyncio

from channels.routing import ProtocolTypeRouter, URLRouter
from django.urls import path, re_path

from demo_project.asgi import application as demo
from mekik_django import mekik
from mekik_django.consumers import MekikConsumer
from mekik_django.ilmek import START, Graph, channel


async def echo(state, ctx):
    await mekik.stream_text(ctx, state["input"].removesuffix("...").splitlines(keepends=True))
    if state["input"].endswith("..."):
        await asyncio.Event().wait()


graph = (
    Graph("echo").channel("input", channel.last_write("")).node("echo", echo).edge(START, "echo").compile()
)
sockets = [path("ws/echo/", MekikConsumer.as_asgi(graph=graph)), re_path("", demo)]
application = ProtocolTypeRouter({"http": demo, "websocket": URLRouter(sockets)})
