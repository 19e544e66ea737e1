from django.contrib import admin
from django.urls import URLPattern, URLResolver, path

from demo_project.shop import views

urlpatterns: list[URLPattern | URLResolver] = [
    path("", views.chat, name="home"),
    path("examples/<slug:slug>/", views.chat, name="example"),
    path("admin/", admin.site.urls),
]
