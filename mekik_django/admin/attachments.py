"""Customers' files, for the staff who may read their conversation."""

from collections import defaultdict
from collections.abc import Iterable

from django.contrib import admin
from django.http import Http404, HttpRequest, HttpResponseBase
from django.urls import URLPattern, path
from django.views.decorators.http import require_safe

from mekik_django.admin.base import may, visible_conversations
from mekik_django.conf import mekik_settings
from mekik_django.models import Attachment, Conversation
from mekik_django.protocol.attachments import described
from mekik_django.protocol.frames import Frame
from mekik_django.protocol.wire import clean_id
from mekik_django.uploads.downloads import download


def attachment_url(site: admin.AdminSite) -> URLPattern:
    """The route that serves a file. Both the inbox and the conversations add it, as a site may lack one."""

    @require_safe
    def view(request: HttpRequest, id: str) -> HttpResponseBase:
        sent = Attachment.objects.using(mekik_settings().database).exclude(sent_at=None)
        file = sent.filter(pk=clean_id(id)).first()
        conversation = file and visible_conversations(request, site).filter(pk=file.conversation_id).first()
        if not (file and conversation and _may_read(request, site, conversation)):
            raise Http404("No such file.")
        return download(request, file.record)

    return path("files/<str:id>", site.admin_view(view), name="mekik_django_attachment")


def _may_read(request: HttpRequest, site: admin.AdminSite, conversation: Conversation) -> bool:
    if site.is_registered(Conversation):
        return site.get_model_admin(Conversation).has_view_or_change_permission(request, conversation)
    return may(request, "view", "conversation")


def sent_in(conversations: Iterable[Conversation]) -> defaultdict[str | None, list[Frame]]:
    """The sent files of each conversation, by its id, oldest first and as in a frame. It takes one query."""
    rows = Attachment.objects.using(mekik_settings().database).filter(conversation__in=conversations)
    found = defaultdict(list)
    for row in rows.exclude(sent_at=None).order_by("sent_at", "created_at"):
        found[row.conversation_id].append(described(row.record))
    return found
