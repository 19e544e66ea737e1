"""The URLconf of a WSGI process that serves the admin and has no graph."""

import sys

from django.contrib import admin
from django.contrib.staticfiles.urls import staticfiles_urlpatterns
from django.http import JsonResponse
from django.urls import path


def graphs(request):
    return JsonResponse(
        {"imported": [name for name in sys.modules if name.startswith("demo_project.examples")]}
    )


urlpatterns = [path("admin/", admin.site.urls), path("graphs/", graphs), *staticfiles_urlpatterns()]
