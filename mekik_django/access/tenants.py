"""Which tenants a member of staff works for."""

from typing import Any

from django.utils.module_loading import import_string

from mekik_django.conf import mekik_settings


def tenants_of(user: Any) -> frozenset[str] | None:
    """The user's tenants, or `None` for all of them. A conversation without a tenant counts as `""`."""
    path = mekik_settings().staff_tenants
    tenants = None if path is None else import_string(path)(user)
    if tenants is None:
        return None
    return frozenset([tenants] if isinstance(tenants, str) else map(str, tenants))


def works_for(user: Any, tenant: str) -> bool:
    tenants = tenants_of(user)
    return tenants is None or tenant in tenants
