from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application
from django.urls import path

django_application = get_asgi_application()

from mekik_django.consumers import MekikConsumer  # noqa: E402
from tests.doors.urls import app  # noqa: E402

application = ProtocolTypeRouter(
    {"http": django_application, "websocket": URLRouter([path("ws/", MekikConsumer.as_asgi(app=app))])}
)
