"""Our consumer, the bare one, and a socket that reports what the process holds."""

import asyncio
import gc

import django
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from channels.routing import ProtocolTypeRouter, URLRouter
from django.urls import path

django.setup()

from mekik_django.consumers import MekikConsumer  # noqa: E402
from mekik_django.engine.feed import Feed  # noqa: E402
from tests.bench.agent import graph  # noqa: E402
from tests.bench.bare import BareConsumer  # noqa: E402


class CensusConsumer(AsyncJsonWebsocketConsumer):
    channel_layer_alias = ""

    async def connect(self):
        await self.accept()
        gc.collect()
        objects = gc.get_objects()
        feeds = sum(type(each) is Feed for each in objects)
        await self.send_json({"tasks": len(asyncio.all_tasks()), "feeds": feeds, "objects": len(objects)})


routes = [
    path("ws/", MekikConsumer.as_asgi(graph=graph)),
    path("bare/", BareConsumer.as_asgi()),
    path("census/", CensusConsumer.as_asgi()),
]
application = ProtocolTypeRouter({"websocket": URLRouter(routes)})
