"""Test your own graph with no server. docs/testing.md shows how."""

from mekik_django.testing.chat import AsyncChat, Chat, Pending, Turn

__all__ = ["AsyncChat", "Chat", "Pending", "Turn"]
