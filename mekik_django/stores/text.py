"""Text in a plain column: making it fit, and matching it exactly."""

import re
from collections.abc import Collection

from django.db import connections
from django.db.models import Q

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def storable(text: str) -> str:
    """Without NUL, which PostgreSQL refuses, and half surrogate pairs, which UTF-8 does."""
    return _UNSTORABLE.sub("\ufffd", text)


def is_one_of(field: str, values: Collection[str], alias: str) -> Q:
    """Like `__in`, which on MariaDB ignores letter case, accents and trailing spaces."""
    matches = Q(**{f"{field}__in": list(values)})
    if values and connections[alias].vendor == "mysql":
        # Django compares bytes for these two lookups.
        exactly = Q()
        for value in values:
            exactly |= Q(**{field: value, f"{field}__startswith": value, f"{field}__endswith": value})
        matches &= exactly
    return matches
