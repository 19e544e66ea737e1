"""Serve an agent graph from Django as a conversation that lasts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mekik_django import mekik
    from mekik_django.app import MekikApp

__all__ = ["MekikApp", "mekik"]


def __getattr__(name: str) -> Any:
    # Lazy, so that `mekik_django.ilmek` can be imported where Django is not installed.
    if name == "MekikApp":
        return import_module("mekik_django.app").MekikApp
    if name == "mekik":
        return import_module("mekik_django.mekik")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
