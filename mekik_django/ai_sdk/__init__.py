"""Serve an app to the AI SDK's `useChat`. docs/react.md shows how."""

from django.urls import URLPattern

from mekik_django.ai_sdk.server import AiSdkServer
from mekik_django.app import MekikApp
from mekik_django.doors.door import Classes, Policy

__all__ = ["ai_sdk_urls"]


def ai_sdk_urls(
    app: MekikApp,
    *,
    path: str = "chat",
    authentication_classes: Classes = None,
    permission_classes: Classes = None,
    throttle_classes: Classes = None,
) -> list[URLPattern]:
    """The URL patterns for sending, and for a chat's history, its running turn, and stopping that."""
    # DRF needs the settings when imported, and a graph's module may import this one before there are any.
    from mekik_django.doors.endpoint import Action, endpoint_urls

    server = AiSdkServer(app)
    actions = [
        Action("<str:thread_id>/stream", "GET", server.resume),
        Action("<str:thread_id>/stop", "POST", server.stop),
        Action("<str:thread_id>", "GET", server.history),
    ]
    return endpoint_urls(
        path, server, Policy(authentication_classes, permission_classes, throttle_classes), actions
    )
