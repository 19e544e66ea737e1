"""The `MEKIK` setting, read when first needed."""

from dataclasses import fields
from functools import cache
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver

from mekik_django.engine.settings import Settings

KEYS = {field.name.upper(): field for field in fields(Settings)}


@cache
def mekik_settings() -> Settings:
    """The settings, with their defaults. An unknown key is ignored here, and reported by a system check."""
    given = getattr(settings, "MEKIK", {})
    return Settings(**{key.lower(): value for key, value in given.items() if key in KEYS})


@receiver(setting_changed)
def _forget(setting: str, **kwargs: Any) -> None:
    if setting == "MEKIK":
        mekik_settings.cache_clear()
