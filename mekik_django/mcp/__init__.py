"""Serve an app as two MCP tools, over stateless Streamable HTTP (PROTOCOL.md §13)."""

from collections.abc import Mapping

from django.urls import URLPattern

from mekik_django.app import MekikApp
from mekik_django.doors.door import Classes, Policy
from mekik_django.mcp.server import McpServer

__all__ = ["mcp_urls"]


def mcp_urls(
    app: MekikApp,
    *,
    name: str | None = None,
    description: str | None = None,
    server_info: Mapping[str, str] | None = None,
    path: str = "mcp",
    anonymous_user_id: str = "mcp",
    include_frames: bool = False,
    authentication_classes: Classes = None,
    permission_classes: Classes = None,
    throttle_classes: Classes = None,
) -> list[URLPattern]:
    """The URL patterns of the endpoint. docs/mcp.md describes the options."""
    # DRF needs the settings when imported, and this package may be imported before there are any.
    from mekik_django.doors.endpoint import endpoint_urls

    server = McpServer(
        app,
        name=name,
        description=description,
        server_info=server_info,
        anonymous_user_id=anonymous_user_id,
        include_frames=include_frames,
    )
    return endpoint_urls(path, server, Policy(authentication_classes, permission_classes, throttle_classes))
