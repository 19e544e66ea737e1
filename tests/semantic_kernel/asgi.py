from channels.routing import ProtocolTypeRouter
from django.core.asgi import get_asgi_application

django_application = get_asgi_application()

from mekik_django.consumers import MekikConsumer  # noqa: E402
from tests.frameworks.manual import app_under  # noqa: E402

app = app_under("Semantic Kernel")
application = ProtocolTypeRouter({"http": django_application, "websocket": MekikConsumer.as_asgi(app=app)})
