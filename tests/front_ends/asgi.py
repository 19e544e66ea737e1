from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler
from django.core.asgi import get_asgi_application

application = ASGIStaticFilesHandler(get_asgi_application())

# Reading the routes mounts the apps.
import tests.front_ends.urls  # noqa: E402, F401
