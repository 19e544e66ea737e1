"""A REST API over a signed-in user's own conversations. docs/server-side.md describes it."""

from collections.abc import Sequence
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.urls import URLPattern, path

from mekik_django.api.views import ConversationDetail, ConversationList, Frames
from mekik_django.app import MekikApp

__all__ = ["conversation_urls"]


def conversation_urls(
    *apps: MekikApp, authentication_classes: Sequence[type] | None = None, allow_delete: bool = True
) -> list[URLPattern]:
    """`conversations/`, `conversations/<id>/` and `conversations/<id>/frames/`.

    They cover the given apps, or all apps if none is given. Authentication is DRF's default unless named.
    An app that has an authenticator also asks that, and so accepts its own token.
    """
    if not all(isinstance(app, MekikApp) for app in apps):
        raise ImproperlyConfigured(f"conversation_urls takes MekikApp objects, one by one, not {apps!r}")
    options: dict[str, Any] = {"apps": apps}
    if authentication_classes is not None:
        options["authentication_classes"] = authentication_classes
    detail = options if allow_delete else {**options, "http_method_names": ["get", "head", "options"]}
    return [
        path("conversations/", ConversationList.as_view(**options), name="mekik-conversations"),
        path("conversations/<str:pk>/", ConversationDetail.as_view(**detail), name="mekik-conversation"),
        path("conversations/<str:pk>/frames/", Frames.as_view(**options), name="mekik-frames"),
    ]
