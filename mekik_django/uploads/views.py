"""The views through which a conversation's owner uploads, fetches and removes files (PROTOCOL.md §15).

Every request that changes something needs the ticket in a header, and another site's page cannot know the
ticket. So these views need no CSRF token.
"""

import logging
from typing import Any

from django.conf import settings
from django.core.exceptions import SuspiciousOperation
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.http.multipartparser import MultiPartParserError
from django.urls import URLPattern, path
from django.views import View

from mekik_django.access import limits
from mekik_django.doors.endpoint import exempt, json_response
from mekik_django.engine.app import App
from mekik_django.engine.rules.records import ConversationRecord
from mekik_django.protocol.attachments import described
from mekik_django.protocol.errors import BadRequest, Forbidden, Internal, NotFound, RateLimited, Refusal
from mekik_django.protocol.ids import mint_reference
from mekik_django.protocol.wire import clean_id
from mekik_django.uploads import intake
from mekik_django.uploads.downloads import download
from mekik_django.uploads.tickets import TICKET_SECONDS, Ticket, app_key

logger = logging.getLogger("mekik_django")

HEADER, COOKIE = "Mekik-Ticket", "mekik_ticket"
#: How much larger than its file a multipart body may be, for the boundaries and headers.
ENVELOPE_BYTES = 10_000
#: The HTTP status for each kind of refusal. Subclasses come first, since the first match is used.
STATUSES = {
    intake.FileTooLarge: 413,
    intake.WrongFileType: 415,
    Forbidden: 403,
    NotFound: 404,
    RateLimited: 429,
    Internal: 500,
    Refusal: 400,
}


def urls_for(app: App) -> list[URLPattern]:
    folder = f"uploads/{app_key(app.name)}/<slug:folder>/"
    return [
        path(folder, exempt(Folder.as_view(app=app)), name=f"mekik-uploads-{app_key(app.name)}"),
        path(f"{folder}cookie", exempt(Cookie.as_view(app=app))),
        path(f"{folder}<str:id>", exempt(OneFile.as_view(app=app))),
    ]


class TicketView(View):
    app: App = None  # type: ignore[assignment]  # `as_view` takes only names that the class has.

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        try:
            return super().dispatch(request, *args, **kwargs)
        except Refusal as refusal:
            return _refused(refusal)
        except Http404:
            return _refused(NotFound("no such file"))
        except (MultiPartParserError, SuspiciousOperation):
            return _refused(BadRequest("the body cannot be read as a form with one file"))
        except Exception:
            reference = mint_reference()
            logger.exception("Error %s on a file of the app %r", reference, self.app.name)
            return _refused(Internal(f"the server failed (reference {reference})"))

    def conversation(self, *, or_by_cookie: bool = False) -> ConversationRecord:
        signed = self.request.headers.get(HEADER) or (or_by_cookie and self.request.COOKIES.get(COOKIE))
        ticket = Ticket.read(signed or "", self.request, self.kwargs["folder"])
        found = self.app.storage.conversations.get(ticket.conversation_id)
        if found is None or found.app != self.app.name:
            raise NotFound("no such conversation")
        return found


class Folder(TicketView):
    def post(self, request: HttpRequest, **kwargs: Any) -> HttpResponse:
        conversation, uploads = self.conversation(), intake.limits_of(self.app)
        limits.admit("upload", conversation.owner, limits.address_of(request.META))
        length = request.headers.get("Content-Length", "")
        if length.isdecimal() and int(length) > uploads.max_bytes + ENVELOPE_BYTES:
            raise intake.FileTooLarge(uploads)
        if len(files := request.FILES.getlist("file")) != 1:
            raise BadRequest("send one file, as the field 'file' of multipart/form-data")
        return json_response(described(intake.take(self.app, conversation, files[0])), 201)


class Cookie(TicketView):
    def post(self, request: HttpRequest, **kwargs: Any) -> HttpResponse:
        """Store the ticket in a cookie, so that an `<img>` can fetch a file.

        An `<img>` cannot send a header, and a ticket in its URL would go to whoever was given the link.
        """
        self.conversation()
        response = HttpResponse(status=204)
        response.set_cookie(
            COOKIE,
            request.headers[HEADER],
            max_age=TICKET_SECONDS,
            path=request.get_full_path().partition("?")[0].removesuffix("cookie"),
            secure=request.is_secure() or settings.SESSION_COOKIE_SECURE,
            httponly=True,
            samesite="Lax",
        )
        return response


class OneFile(TicketView):
    def get(self, request: HttpRequest, id: str, **kwargs: Any) -> HttpResponseBase:
        try:
            conversation = self.conversation(or_by_cookie=True)
        except Forbidden:
            raise Http404 from None
        if not (clean_id(id) and (found := self.app.storage.attachments.find(conversation.id, [id]))):
            raise Http404
        return download(request, found[id])

    def delete(self, request: HttpRequest, id: str, **kwargs: Any) -> HttpResponse:
        conversation = self.conversation()
        if not (clean_id(id) and self.app.storage.attachments.discard(conversation.id, id)):
            raise NotFound("no such unsent file")
        return HttpResponse(status=204)


def _refused(refusal: Refusal) -> HttpResponse:
    status = next(status for kind, status in STATUSES.items() if isinstance(refusal, kind))
    return json_response(refusal.frame()["data"], status, {"Cache-Control": "no-store"})
