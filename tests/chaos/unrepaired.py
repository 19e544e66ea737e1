"""The scripted graph on nodes that trust the channel layer to lose nothing."""

from mekik_django.engine.worker.poller import Watcher
from tests.fleet.asgi import application

__all__ = ["application"]

Watcher._check_feeds = lambda watcher, moved: None
