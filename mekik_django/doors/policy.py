"""Which DRF classes guard an endpoint.

DRF reads the settings when imported, and a graph's module may import a door before there are any. So its
imports are inside the functions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from mekik_django.app import MekikApp

#: Classes, or their dotted paths. `None` stands for the project's defaults.
Classes = Sequence[Any] | None


@dataclass(frozen=True)
class Policy:
    authentication_classes: Classes = None
    permission_classes: Classes = None
    throttle_classes: Classes = None

    def __post_init__(self) -> None:
        for option in fields(self):
            given = getattr(self, option.name)
            if not isinstance(given, list | tuple | None):
                raise ImproperlyConfigured(f"{option.name} takes a list: [{given!r}]")

    def classes(self, option: str) -> list[Any]:
        from rest_framework.settings import api_settings

        given = getattr(self, option)
        chosen = getattr(api_settings, f"DEFAULT_{option.upper()}") if given is None else given
        return [import_string(each) if isinstance(each, str) else each for each in chosen]

    def is_open(self, app: MekikApp) -> bool:
        """Whether nothing stands between an anonymous caller and the graph."""
        from rest_framework.permissions import AllowAny

        permissions = self.classes("permission_classes")
        return app.authenticator is None and all(each is AllowAny for each in permissions)
