"""A REST API over a signed-in user's own conversations. docs/server-side.md describes it."""

from mekik_django.api.urls import conversation_urls

__all__ = ["conversation_urls"]
