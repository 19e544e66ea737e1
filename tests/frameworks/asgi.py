from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application
from django.urls import path
from django.utils.text import slugify

from mekik_django.consumers import MekikConsumer
from tests.frameworks.manual import app_under

pages = get_asgi_application()
routes = [
    path(f"{slugify(heading)}/", MekikConsumer.as_asgi(app=app_under(heading)))
    for heading in ("A function", "Pydantic AI", "The OpenAI Agents SDK", "LangGraph")
]
application = ProtocolTypeRouter({"http": pages, "websocket": URLRouter(routes)})
