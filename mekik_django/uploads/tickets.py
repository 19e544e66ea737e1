"""A ticket lets the owner of a socket reach that conversation's files over HTTP.

The socket has found out who is calling, by session, token or neither, so the views need not do it again.
"""

from dataclasses import astuple, dataclass
from typing import Any, Self

from django.core import signing
from django.core.handlers.asgi import get_script_prefix as prefix_of_scope
from django.http import HttpRequest
from django.urls import get_script_prefix, reverse

from mekik_django.engine.rules.records import digest
from mekik_django.protocol.errors import Forbidden
from mekik_django.protocol.frames import Frame

TICKET_SECONDS = 3600
_SALT = "mekik_django.uploads"


def app_key(app_name: str) -> str:
    """What stands for the app in its URLs and their names, since an app's name may hold any character."""
    return digest(app_name)[:8]


def folder_of(conversation_id: str) -> str:
    """What stands for the conversation in URLs, which get logged. Its id is an anonymous owner's secret."""
    return digest(conversation_id)[:16]


def url_of(app_name: str, conversation_id: str) -> str:
    """Raises `NoReverseMatch` if the project lacks the app's `upload_urls`."""
    return reverse(f"mekik-uploads-{app_key(app_name)}", kwargs={"folder": folder_of(conversation_id)})


@dataclass(frozen=True)
class Ticket:
    conversation_id: str
    #: The user who was logged in on the socket, if any. The ticket is then valid only with that user's
    #: session.
    session_user_pk: str | None

    def frame(self, app_name: str, scope: Any) -> Frame:
        """The frame that gives this ticket to the socket of this ASGI `scope`.

        The site's path prefix is taken from the scope, because Django learns it only from HTTP requests.
        """
        path = url_of(app_name, self.conversation_id).removeprefix(get_script_prefix())
        data = {
            "url": f"{prefix_of_scope(scope).rstrip('/')}/{path}",
            "ticket": signing.dumps(astuple(self), salt=_SALT),
            "expiresIn": TICKET_SECONDS,
        }
        return {"type": "upload_ticket", "data": data}

    @classmethod
    def read(cls, signed: str, request: HttpRequest, folder: str) -> Self:
        """The ticket in `signed`. Raises `Forbidden` unless it is valid for this request and this folder."""
        try:
            ticket = cls(*signing.loads(signed, salt=_SALT, max_age=TICKET_SECONDS))
        except signing.BadSignature:
            raise Forbidden("the ticket is missing, wrong or too old") from None
        if folder != folder_of(ticket.conversation_id):
            raise Forbidden("the ticket is for another conversation")
        if ticket.session_user_pk not in (None, _user_pk(request)):
            raise Forbidden("the ticket's user is not logged in")
        return ticket


def _user_pk(request: HttpRequest) -> str | None:
    user = getattr(request, "user", None)
    return str(user.pk) if user is not None and user.is_authenticated else None
