from django.contrib import admin
from django.urls import URLPattern, URLResolver, include, path

from demo_project.examples import refund
from demo_project.shop import views
from mekik_django.a2a import a2a_urls
from mekik_django.api import conversation_urls
from mekik_django.health import health
from mekik_django.mcp import mcp_urls
from mekik_django.uploads import upload_urls

DESK = "Looks an order up and refunds it, after an approval."

urlpatterns: list[URLPattern | URLResolver] = [
    path("", views.chat, name="home"),
    path("examples/<slug:slug>/", views.chat, name="example"),
    path("api/", include(conversation_urls())),
    path("health/", health),
    path("admin/", admin.site.urls),
    *upload_urls(refund.app),
    *a2a_urls(refund.app, name="Refund desk", description=DESK, streaming=True),
    *mcp_urls(refund.app, name="refund_desk", description=DESK),
]
