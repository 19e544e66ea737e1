"""Test your own graph with no server. docs/testing.md shows how."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mekik_django.testing.chat import AsyncChat, Chat, Pending, Turn

if TYPE_CHECKING:
    from mekik_django.testing.scripted import ScriptedChatModel

__all__ = ["AsyncChat", "Chat", "Pending", "ScriptedChatModel", "Turn"]


def __getattr__(name: str) -> Any:
    # The model is imported on first use, because it needs langchain-core, which the base install lacks.
    if name == "ScriptedChatModel":
        return import_module(f"{__name__}.scripted").ScriptedChatModel
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
