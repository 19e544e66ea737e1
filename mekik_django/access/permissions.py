"""Who may answer a pause that names a permission. The engine and the admin both ask here."""

from enum import Enum, auto
from typing import Any

from django.db.models import QuerySet


class Verdict(Enum):
    ALLOWED = auto()
    LACKS_PERMISSION = auto()
    OWN_CONVERSATION = auto()

    def __bool__(self) -> bool:
        return self is Verdict.ALLOWED


def may_answer(user: Any, permission: str, owner_pk: object = None) -> Verdict:
    """`owner_pk` is that of the Django user who owns the conversation, if one does."""
    if user is None or not user.is_authenticated or not user.has_perm(permission):
        return Verdict.LACKS_PERMISSION
    is_owner = owner_pk is not None and str(user.pk) == str(owner_pk)
    return Verdict.OWN_CONVERSATION if is_owner else Verdict.ALLOWED


def answerable(user: Any, interrupts: QuerySet[Any]) -> QuerySet[Any]:
    """Those of these staff pauses that `may_answer` allows, found without loading them."""
    needed = interrupts.order_by().values_list("permission", flat=True).distinct()
    held = [permission for permission in needed if may_answer(user, permission)]
    return interrupts.filter(permission__in=held).exclude(conversation__user=user.pk)
