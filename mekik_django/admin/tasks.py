"""A2A tasks, to look at. What a task said and did is in its conversation."""

from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from mekik_django.admin.base import PartAdmin, may
from mekik_django.admin.conversations import AppFilter
from mekik_django.admin.values import as_time
from mekik_django.engine.rules.a2a_tasks import STATES
from mekik_django.integration.form_fields import with_zone
from mekik_django.models import A2aTask


class StateFilter(admin.SimpleListFilter):
    title = _("state")
    parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return list(STATES.items())

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(status=self.value()) if self.value() else queryset


@admin.register(A2aTask)
class A2aTaskAdmin(PartAdmin[A2aTask]):
    list_display = ["id", "state", "context", "caller", "app", "changed"]
    list_display_links = None
    list_filter = [AppFilter, StateFilter]
    list_select_related = ["conversation__user"]
    list_per_page = 50
    list_title = _("A2A tasks")
    lookups = ("app", "state")
    ordering = ["-updated"]
    search_fields = ["id"]
    search_help_text = _("Finds a task id or a context id.")

    @admin.display(description=_("state"), ordering="status")
    def state(self, task: A2aTask) -> str:
        return STATES[task.status]

    @admin.display(description=_("conversation"))
    def context(self, task: A2aTask) -> str:
        page = reverse(
            "admin:mekik_django_conversation_change",
            args=[task.conversation_id],
            current_app=self.admin_site.name,
        )
        return format_html(
            '<a href="{}">{}</a>', page, task.conversation.title.strip() or task.conversation_id
        )

    @admin.display(description=_("caller"))
    def caller(self, task: A2aTask) -> str:
        return task.conversation.owner_name

    @admin.display(description=_("last change"), ordering="updated")
    def changed(self, task: A2aTask) -> str:
        return with_zone(as_time(task.updated))

    @admin.display(description=_("conversation"))
    def context_id(self, task: A2aTask) -> str:
        return task.conversation_id

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        # A conversation's title is its first message, so a user who may not read conversations gets only its
        # id.
        hidden = {} if may(request, "view", "conversation") else {"context": "context_id"}
        return [hidden.get(str(column), column) for column in super().get_list_display(request)]

    def get_queryset(self, request: HttpRequest) -> QuerySet[A2aTask]:
        return super().get_queryset(request).defer("document")

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[A2aTask], search_term: str
    ) -> tuple[QuerySet[A2aTask], bool]:
        matches = Q(id=search_term) | Q(conversation_id=search_term)
        return queryset.filter(matches) if search_term else queryset, False

    def show(self, request: HttpRequest, obj: A2aTask) -> HttpResponse:
        return self.redirect("conversation_change", obj.conversation_id)
