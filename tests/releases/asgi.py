"""Serves the program that made the dumps."""

from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application
from django.urls import path

django_application = get_asgi_application()

from mekik_django.consumers import MekikConsumer  # noqa: E402
from tests.releases.program import desk, langgraph_desk  # noqa: E402
from tests.releases.program_0_2 import langgraph_chat, open_desk  # noqa: E402

routes = [
    path("ws/", MekikConsumer.as_asgi(app=desk)),
    path("lg/", MekikConsumer.as_asgi(app=langgraph_desk)),
    path("open/", MekikConsumer.as_asgi(app=open_desk)),
    path("lg-chat/", MekikConsumer.as_asgi(app=langgraph_chat)),
]
application = ProtocolTypeRouter({"http": django_application, "websocket": URLRouter(routes)})
