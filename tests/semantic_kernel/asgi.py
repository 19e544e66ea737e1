from channels.routing import ProtocolTypeRouter
from django.core.asgi import get_asgi_application

django_application = get_asgi_application()

from mekik_django.consumers import MekikConsumer  # noqa: E402
from tests.semantic_kernel.desk import app  # noqa: E402

application = ProtocolTypeRouter({"http": django_application, "websocket": MekikConsumer.as_asgi(app=app)})
