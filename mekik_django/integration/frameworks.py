"""Finding the adapter for another framework's object, without importing any framework."""

import sys
from collections.abc import Mapping
from typing import Any

from django.utils.module_loading import import_string


def adapter_for(value: Any, adapters: Mapping[tuple[str, str], str]) -> Any:
    """The adapter for the class of `value`, or `None` if none fits.

    `adapters` maps a class, as its module and its name, to the dotted path of its adapter. Only modules that
    are imported already are looked at, since an instance cannot exist without its module. We check that we
    found a class, because a project may have a module of its own with the same name, such as `agents.agent`.
    """
    for (module, name), path in adapters.items():
        kind = getattr(sys.modules.get(module), name, None)
        if isinstance(kind, type) and isinstance(value, kind):
            return import_string(path)
    return None
