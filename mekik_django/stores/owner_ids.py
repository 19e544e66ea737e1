"""The id under which a graph files what it remembers of a conversation's owner."""

import re
from collections.abc import Iterable

from mekik_django.engine.rules.records import Owner, digest

_OWNER_ID = re.compile(r"owner-([0-9a-f]{32})-[0-9a-f]{8}")


def owner_id(owner: Owner) -> str:
    """It differs between tenants, and a client that asserts a user's name or key does not get their id.

    It is a digest, because a store's namespace cannot hold every character that a user's id can.
    """
    return f"owner-{owner_key(owner)}-{digest(owner.tenant)[:8]}"


def owner_key(owner: Owner) -> str:
    """The part of the id that is the same in all tenants."""
    return owner.key[:32]


def owner_key_in(labels: Iterable[str]) -> str:
    """The key of the first owner whose id appears in these labels, or an empty string."""
    found = _OWNER_ID.search(" ".join(labels))
    return found[1] if found else ""


def owner_for(user_pk: object, tenant: str = "") -> Owner:
    return Owner("user", "", str(user_pk), tenant)
