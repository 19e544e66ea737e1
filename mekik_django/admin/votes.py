"""A vote as staff read it: who gave it, and what they said."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Prefetch
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from mekik_django.engine.rules.questions import TIMEOUT, WITHDRAWN
from mekik_django.models import Vote


@dataclass(frozen=True)
class VoteLine:
    who: str
    when: datetime | None
    door: str
    #: The label of the button that was pressed.
    button: str
    #: What was filled in, or the whole answer if it came from no button.
    details: SafeString | None
    reason: str = ""
    void: bool = False


def votes_with_users(alias: str | None) -> "Prefetch[str]":
    return Prefetch("votes", Vote.objects.using(alias).select_related("user"))


def voter(user: Any, door: str, *, is_customer: bool, for_staff: bool) -> str:
    if is_customer:
        return _("the customer")
    if door == TIMEOUT:
        return _("the deadline")
    if user:
        return str(user.get_username())
    was_a_user = (for_staff and door != WITHDRAWN) or door == "admin"
    return _("a deleted user") if was_a_user else _("the server")
