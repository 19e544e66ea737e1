"""What waits in a conversation besides its pauses: a request for a person, timers and unused events."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.contrib.auth import get_user_model
from django.http import HttpRequest
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from mekik_django.admin.values import as_time
from mekik_django.engine.rules.records import Mail
from mekik_django.models import Conversation
from mekik_django.protocol.history import words_in


@dataclass(frozen=True)
class Hold:
    """A conversation that wants a person, or has one."""

    conversation: Conversation
    since: datetime
    #: Empty while nobody holds it.
    holder: str
    is_mine: bool


def holds_of(request: HttpRequest, conversations: Sequence[Conversation]) -> list[Hold]:
    """A `Hold` for each of the conversations that wants a person or has one. It takes at most one query."""
    pks = {conversation.staff_pk for conversation in conversations} - {""}
    users = get_user_model()._default_manager.in_bulk(pks)
    names = {"": ""} | {str(pk): user.get_username() for pk, user in users.items()}
    return [
        Hold(
            each,
            as_time(since),
            names.get(each.staff_pk, _("a deleted user")),
            each.staff_pk == str(request.user.pk),
        )
        for each in conversations
        if (since := each.takeover_since) is not None
    ]


@dataclass(frozen=True)
class MailLine:
    what: str
    time: datetime
    text: str


def mail_of(conversation: Conversation) -> list[MailLine]:
    """Timers, and events that no wait has taken. Queued messages are in the transcript."""
    rows = conversation.mailbox.using(conversation._state.db).filter(kind__in=["post", "send", "event"])
    return [_line(row.record) for row in rows.order_by("time", "pk")]


def _line(mail: Mail) -> MailLine:
    if mail.kind == "event":
        what, text = _("An event that is kept since"), mail.data["name"]
    elif mail.kind == "send":
        what, text = _("To be sent for the customer at"), mail.data["text"]
    else:
        what, text = _("To be posted at"), " ".join(map(words_in, mail.data["frames"]))
    return MailLine(what, as_time(mail.time), Truncator(text[:400]).chars(200))
