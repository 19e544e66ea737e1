"""Events that have not reached their handler or A2A caller yet, and giving one that fails another try."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from mekik_django.admin.base import PartAdmin, may
from mekik_django.admin.values import as_html, as_time
from mekik_django.engine.rules.outbox import PUSH
from mekik_django.engine.service import Service
from mekik_django.integration.form_fields import with_zone
from mekik_django.models import OutboxEntry
from mekik_django.protocol.wire import to_wire


class FailingFilter(admin.SimpleListFilter):
    title = _("state")
    parameter_name = "show"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("failing", _("Failing"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.exclude(error="") if self.value() else queryset


@admin.register(OutboxEntry)
class OutboxEntryAdmin(PartAdmin[OutboxEntry]):
    list_display = ["name", "receiver", "status", "attempts", "error", "written"]
    list_filter = [FailingFilter]
    list_per_page = 50
    list_title = _("Undelivered events")
    lookups = ("show",)
    ordering = ["pk"]

    @admin.display(description=_("receiver"))
    def receiver(self, entry: OutboxEntry) -> str:
        is_push = entry.target.startswith(PUSH)
        return gettext("The caller of %(task)s") % entry.record.data if is_push else entry.target

    @admin.display(description=_("state"))
    def status(self, entry: OutboxEntry) -> str:
        if entry.due is None:
            return gettext("Given up")
        if entry.holder:
            return gettext("Being tried")
        if entry.error:
            return gettext("Next attempt at %(time)s") % {"time": with_zone(as_time(entry.due))}
        return gettext("Waits for a server, or for an earlier event")

    @admin.display(description=_("written"), ordering="pk")
    def written(self, entry: OutboxEntry) -> str:
        return with_zone(entry.created_at)

    def get_queryset(self, request: HttpRequest) -> QuerySet[OutboxEntry]:
        # Release 0.1.0 deletes a conversation without its outbox. The filter is true of every conversation,
        # and is there only to force a join, which leaves such orphaned rows out.
        return (
            super().get_queryset(request).select_related("conversation").filter(conversation__revision__gte=0)
        )

    def get_urls(self) -> list[URLPattern]:
        return [
            self.change_url("retry", self._retry),
            self.change_url("discard", self._discard),
            *super().get_urls(),
        ]

    def show(self, request: HttpRequest, obj: OutboxEntry) -> HttpResponse:
        can_read = may(request, "view", "conversation")
        # The user id is hidden: an anonymous customer's id and the conversation's id together open the chat.
        data = {key: value for key, value in obj.record.data.items() if key != "user_id"}
        context = {
            "title": obj.name,
            "receiver": self.receiver(obj),
            "status": self.status(obj),
            "can_read": can_read,
            "data": as_html(to_wire(data)) if can_read else None,
            "can_act": self.has_change_permission(request, obj) and obj.error,
        }
        return self.page(request, obj, context)

    def _retry(self, request: HttpRequest, entry: OutboxEntry) -> HttpResponse:
        return self._act(
            request, entry, Service.retry_delivery, gettext("Asked for another attempt at %(id)s.")
        )

    def _discard(self, request: HttpRequest, entry: OutboxEntry) -> HttpResponse:
        return self._act(request, entry, Service.discard_delivery, gettext("Discarded %(id)s."))

    def _act(
        self,
        request: HttpRequest,
        entry: OutboxEntry,
        command: Callable[..., None],
        deed: str,
    ) -> HttpResponse:
        self.act(request, entry.conversation, partial(command, key=entry.delivery_key), deed % {"id": entry})
        return self.redirect("outboxentry_changelist")
