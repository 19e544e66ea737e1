"""Where conversations are kept: the ORM by default, or memory."""

from mekik_django.engine.memory import InMemoryStorage
from mekik_django.stores.storage import OrmStorage

__all__ = ["InMemoryStorage", "OrmStorage"]
