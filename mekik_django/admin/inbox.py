"""The inbox: open interrupts, oldest first, each with what is needed to decide it."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import Prefetch, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from mekik_django.access.permissions import answerable
from mekik_django.admin.base import PartAdmin, may
from mekik_django.admin.conversations import AppFilter
from mekik_django.admin.questions import Question
from mekik_django.admin.transcript import Transcript, excerpt
from mekik_django.models import Conversation, Interrupt
from mekik_django.protocol.errors import Busy, InvalidAnswer, NotFound, NotInterrupted, Refusal
from mekik_django.stores.transcript import tails

EXCERPT_FRAMES = 300


class ShowFilter(admin.SimpleListFilter):
    title = _("state")
    parameter_name = "show"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [
            ("mine", _("For me to decide")),
            ("staff", _("Waiting for staff")),
            ("customer", _("Waiting for the customer")),
            ("decided", _("Decided")),
        ]

    def choices(self, changelist: Any) -> Iterator[Any]:
        everything, *others = super().choices(changelist)
        return iter([{**everything, "display": _("All open")}, *others])

    def queryset(self, request: HttpRequest, queryset: QuerySet[Interrupt]) -> QuerySet[Interrupt]:
        if self.value() == "decided":
            return queryset.exclude(state=Interrupt.State.OPEN)
        waiting = queryset.filter(state=Interrupt.State.OPEN)
        for_staff = waiting.exclude(permission="")
        if self.value() == "mine":
            return answerable(request.user, for_staff)
        return {"staff": for_staff, "customer": waiting.filter(permission="")}.get(
            self.value() or "", waiting
        )


class InterruptAppFilter(AppFilter):
    column = "conversation__app"


@admin.register(Interrupt)
class InterruptAdmin(PartAdmin[Interrupt]):
    change_list_template = "admin/mekik_django/interrupt/inbox.html"
    list_filter = [ShowFilter, InterruptAppFilter]
    list_per_page = list_max_show_all = 20
    lookups = ("show", "app")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Interrupt]:
        rows = super().get_queryset(request)
        # Fetched for the page alone: a join could be made for every row before the sort.
        conversations = Conversation.objects.using(rows.db).select_related("user")
        return rows.prefetch_related(Prefetch("conversation", conversations), "answered_by")

    def get_ordering(self, request: HttpRequest) -> list[Any]:
        return ["-answered_at", "-pk"] if request.GET.get("show") == "decided" else ["opened_at", "pk"]

    def get_urls(self) -> list[URLPattern]:
        return [self.action_url("answer", self._answer), *super().get_urls()]

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        decided = request.GET.get("show") == "decided"
        context = {"title": _("Decisions") if decided else _("Inbox"), "decided": decided}
        response = super().changelist_view(request, {**context, **(extra_context or {})})
        if isinstance(response, TemplateResponse) and response.context_data and "cl" in response.context_data:
            rows = list(response.context_data["cl"].result_list)
            can_read = may(request, "view", "conversation")
            frames = tails([row.conversation for row in rows if can_read and not decided], EXCERPT_FRAMES)
            response.context_data["can_read"] = can_read
            response.context_data["cards"] = [
                (Question(request, row), excerpt(frames.get(row.conversation_id, ()))) for row in rows
            ]
        return response

    def show(self, request: HttpRequest, obj: Interrupt) -> HttpResponse:
        return self._show(request, Question(request, obj), 200)

    def _show(self, request: HttpRequest, question: Question, status: int) -> HttpResponse:
        row, conversation = question.row, question.row.conversation
        context = {"title": question.short_title, "question": question, "conversation": conversation}
        if may(request, "view", "conversation"):
            resumed = conversation.turns.using(row._state.db).filter(number=row.turn_number + 1)
            until = resumed.values_list("start_seq", flat=True).first()
            context["transcript"] = Transcript(request, conversation, before=until and until + 1)
        return self.page(request, row, context, status)

    def _answer(self, request: HttpRequest, row: Interrupt) -> HttpResponse:
        question, conversation = Question(request, row), row.conversation
        if question.obstacle:
            raise PermissionDenied(question.obstacle)
        if not question.is_open:
            return self._too_late(request, row)
        try:
            answer = question.posted_answer()
            # The history outlives the conversation, so it gets a button's label but nothing that was typed.
            name = question.name_of(answer) if "_button" in request.POST else gettext("Submit")
            deed = gettext("Answered %(id)s: %(answer)s.") % {"id": row.interrupt_id, "answer": name}
            with self.acting(request, conversation, deed) as service:
                resumed = service.answer(conversation.id, {row.interrupt_id: answer}, request.user)
        except (Busy, NotFound, NotInterrupted):
            return self._too_late(request, row)
        except Refusal as refusal:
            form = question.form
            shown = isinstance(refusal, InvalidAnswer) and form and form.errors
            self.message_user(
                request, gettext("Please correct the errors below.") if shown else refusal.message, "error"
            )
            return self._show(request, question, 400)
        done = (
            gettext("“%(title)s” is answered: %(answer)s. The conversation continues.")
            if resumed
            else gettext("“%(title)s” is answered: %(answer)s. The conversation waits for another answer.")
        )
        self.message_user(request, done % {"title": question.short_title, "answer": name}, "success")
        return self._back(request, row)

    def _too_late(self, request: HttpRequest, row: Interrupt) -> HttpResponse:
        now = self.get_object(request, str(row.pk))
        if now is None:
            self.message_user(request, gettext("The conversation was deleted."), "warning")
            return self.redirect("interrupt_changelist")
        question = Question(request, now)
        names = {
            "title": question.short_title,
            "who": question.decider,
            "answer": question.name_of(now.answer),
        }
        if question.is_open:
            text = gettext("The time to answer “%(title)s” has run out. Your answer was not used.")
        elif now.answered_by_id == request.user.pk:
            text = gettext("You have answered “%(title)s” already: %(answer)s. Nothing was done twice.")
        else:
            text = gettext("“%(title)s” was answered first by %(who)s: %(answer)s. Your answer was not used.")
        self.message_user(request, text % names, "warning")
        return self._back(request, row)

    def _back(self, request: HttpRequest, row: Interrupt) -> HttpResponseRedirect:
        if request.GET.get("from") == "conversation":
            return self.redirect("conversation_change", row.conversation_id)
        response = self.redirect("interrupt_changelist")
        filters = request.GET.copy()
        for name in filters.keys() - set(self.lookups):
            del filters[name]
        return HttpResponseRedirect(f"{response.url}?{filters.urlencode()}") if filters else response
