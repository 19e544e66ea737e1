"""Serve an app over AG-UI, as CopilotKit and assistant-ui speak it. docs/react.md shows how."""

from django.urls import URLPattern

from mekik_django.agui.server import AguiServer
from mekik_django.app import MekikApp
from mekik_django.doors.door import Classes, Policy

__all__ = ["agui_urls"]


def agui_urls(
    app: MekikApp,
    *,
    path: str = "agui",
    authentication_classes: Classes = None,
    permission_classes: Classes = None,
    throttle_classes: Classes = None,
) -> list[URLPattern]:
    """The URL patterns for a run, and for stopping a thread's turn."""
    # DRF needs the settings when imported, and a graph's module may import this one before there are any.
    from mekik_django.doors.endpoint import Action, endpoint_urls

    server = AguiServer(app)
    policy = Policy(authentication_classes, permission_classes, throttle_classes)
    return endpoint_urls(path, server, policy, [Action("<str:thread_id>/stop", "POST", server.stop)])
