"""Serve an app as an A2A agent (PROTOCOL.md §14), and what its nodes can do with their task."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.urls import URLPattern

from mekik_django.a2a.card import Card
from mekik_django.a2a.nodes import File, Message, artifact, messages, reject, reply_as_message
from mekik_django.a2a.server import A2aServer
from mekik_django.app import MekikApp
from mekik_django.doors.door import Classes, Policy

__all__ = ["File", "Message", "a2a_urls", "artifact", "messages", "reject", "reply_as_message"]


def a2a_urls(
    app: MekikApp,
    *,
    name: str | None = None,
    description: str | None = None,
    version: str = "0",
    url: str | None = None,
    path: str = "a2a",
    card_path: str = ".well-known/agent-card.json",
    versions: Sequence[str] = ("1.0", "0.3"),
    streaming: bool = False,
    anonymous_user_id: str = "a2a",
    authentication_classes: Classes = None,
    permission_classes: Classes = None,
    throttle_classes: Classes = None,
    security_schemes: Mapping[str, Mapping[str, Any]] | None = None,
    push: Sequence[str] = (),
) -> list[URLPattern]:
    """The URL patterns of the Agent Card and the endpoint. docs/a2a.md describes the options."""
    # DRF needs the settings when imported, and a graph's module may import this one before there are any.
    from mekik_django.a2a.views import card_url
    from mekik_django.doors.endpoint import endpoint_urls

    server = A2aServer(
        app, versions=versions, streaming=streaming, anonymous_user_id=anonymous_user_id, push=push
    )
    policy = Policy(authentication_classes, permission_classes, throttle_classes)
    card = Card(name or app.name, description, version, server.versions, streaming, bool(push))
    return [
        card_url(card_path, card, app, policy, endpoint=path, url=url, schemes=security_schemes),
        *endpoint_urls(path, server, policy),
    ]
