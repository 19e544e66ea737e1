from django.urls import path

from mekik_django.a2a import a2a_urls
from mekik_django.health import health
from tests.isolation.asgi import app

urlpatterns = [path("health/", health), *a2a_urls(app, streaming=True)]
