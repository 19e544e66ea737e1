"""Our consumer, serving the peers' own agents. Their imports would add to the memory that asgi.py shows."""

import django
from channels.routing import ProtocolTypeRouter, URLRouter
from django.urls import path

django.setup()

from mekik_django.consumers import MekikConsumer  # noqa: E402
from tests.bench.peers import langgraph_script, pydantic_ai_script  # noqa: E402

routes = [
    path("langgraph/", MekikConsumer.as_asgi(graph=langgraph_script.builder.compile())),
    path("pydantic-ai/", MekikConsumer.as_asgi(graph=pydantic_ai_script.agent)),
]
application = ProtocolTypeRouter({"websocket": URLRouter(routes)})
