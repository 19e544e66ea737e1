"""Our consumer, the bare one, and a socket that reports what the process holds."""

import asyncio
import gc
import json

import django
from channels.routing import ProtocolTypeRouter, URLRouter
from django.urls import path

from tests.bench import heap

django.setup()

from mekik_django.consumers import MekikConsumer  # noqa: E402
from mekik_django.engine.delivery.feed import Feed  # noqa: E402
from tests.bench.agent import graph, notes  # noqa: E402
from tests.bench.bare import BareConsumer  # noqa: E402


async def census(scope, receive, send):
    # No consumer, which would queue for Channels' one thread behind thousands of disconnects.
    await receive()
    await send({"type": "websocket.accept"})
    gc.collect()
    objects = gc.get_objects()
    feeds = sum(type(each) is Feed for each in objects)
    counts = {"tasks": len(asyncio.all_tasks()), "feeds": feeds, "objects": len(objects)}
    await send({"type": "websocket.send", "text": json.dumps(counts)})
    await send({"type": "websocket.close"})


routes = [
    path("ws/", MekikConsumer.as_asgi(graph=graph)),
    path("notes/", MekikConsumer.as_asgi(graph=notes)),
    path("bare/", BareConsumer.as_asgi()),
    path("census/", census),
]
application = ProtocolTypeRouter({"websocket": URLRouter(routes)})
heap.freeze_if_asked()
