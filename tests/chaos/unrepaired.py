"""The scripted graph on nodes that trust the channel layer to lose nothing."""

from mekik_django.engine.delivery.hub import Hub
from tests.fleet.asgi import application

__all__ = ["application"]

Hub.catch_up = lambda hub, moved: None
