"""Where conversations are kept: the ORM by default, or memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mekik_django.stores.memory import InMemoryStorage

if TYPE_CHECKING:
    from mekik_django.stores.storage import OrmStorage

__all__ = ["InMemoryStorage", "OrmStorage"]


def __getattr__(name: str) -> Any:
    # `OrmStorage` imports the models, and `InMemoryStorage` must be usable before Django is set up.
    if name == "OrmStorage":
        return import_module("mekik_django.stores.storage").OrmStorage
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
