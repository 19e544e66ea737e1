"""Finding the adapter for another framework's object, without importing any framework."""

import sys
from collections.abc import Mapping
from typing import Any

from django.utils.module_loading import import_string


def adapter_for(value: Any, adapters: Mapping[tuple[str, str], str]) -> Any:
    """`adapters` has a dotted path for each module and name of a class. It returns `None` if none fits.

    Whoever has such a value has imported that module, so the others need not be installed. A project may also
    have a module of its own by that name, such as `agents.agent`.
    """
    for (module, name), path in adapters.items():
        kind = getattr(sys.modules.get(module), name, None)
        if isinstance(kind, type) and isinstance(value, kind):
            return import_string(path)
    return None
