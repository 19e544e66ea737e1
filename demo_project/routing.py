from typing import Any

from django.urls import path

from demo_project.examples import EXAMPLES, refund
from mekik_django.consumers import MekikConsumer

websocket_urlpatterns: list[Any] = [
    path("ws/", MekikConsumer.as_asgi(app=refund.app)),
    *(path(f"ws/{example.slug}/", MekikConsumer.as_asgi(app=example.app)) for example in EXAMPLES),
]
