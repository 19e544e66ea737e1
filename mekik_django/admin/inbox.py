"""The inbox: open interrupts, oldest first, each with what is needed to decide it."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import PAGE_VAR, ChangeList
from django.core.exceptions import PermissionDenied
from django.db.models import Prefetch, Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils import timezone
from django.utils.http import urlencode
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from mekik_django.access.permissions import answerable
from mekik_django.admin.attachments import attachment_url, sent_in
from mekik_django.admin.base import (
    Page,
    PartAdmin,
    in_tenants,
    may,
    tenant_conversations,
    visible_conversations,
)
from mekik_django.admin.conversations import AppFilter
from mekik_django.admin.outcomes import failed_afterwards, outcomes_of
from mekik_django.admin.questions import Question
from mekik_django.admin.transcript import Excerpt, Transcript, excerpt
from mekik_django.admin.values import whole_number
from mekik_django.admin.votes import votes_with_users
from mekik_django.admin.waiting import holds_of
from mekik_django.engine.rules.questions import TIMEOUT, WITHDRAWN
from mekik_django.models import Conversation, Interrupt, OutboxEntry
from mekik_django.protocol.errors import (
    AlreadyApproved,
    Busy,
    InvalidAnswer,
    NotFound,
    NotInterrupted,
    Refusal,
)
from mekik_django.stores.transcript import tails

EXCERPT_FRAMES = 300
PAGE_SIZE = 20
#: For this many days, the top of the inbox reports a decision after which the turn failed.
FAILED_DAYS = 7
#: The inbox's script sends this header, to get one question in place of a page.
CARD_HEADER = "X-Mekik-Card"


class InboxList(ChangeList):
    """A list that accepts `?keep=`, and leaves it out of its links.

    That parameter names the cards that the user has just decided, so that they stay in their place on the
    page although they no longer match its filter.
    """

    def get_filters_params(self, params: dict[str, Any] | None = None) -> dict[str, Any]:
        return {name: value for name, value in super().get_filters_params(params).items() if name != "keep"}

    def get_query_string(
        self, new_params: dict[str, Any] | None = None, remove: Iterable[str] | None = None
    ) -> str:
        return super().get_query_string(new_params, [*(remove or ()), "keep"])


def _kept(request: HttpRequest) -> list[int]:
    return [pk for pk in map(whole_number, request.GET.get("keep", "").split(",")) if pk is not None]


def _excerpts(conversations: list[Conversation]) -> dict[str, Excerpt]:
    files = sent_in(conversations)
    return {id: excerpt(frames, files[id]) for id, frames in tails(conversations, EXCERPT_FRAMES).items()}


class ShowFilter(admin.SimpleListFilter):
    title = _("state")
    parameter_name = "show"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [
            ("mine", _("For me to decide")),
            ("staff", _("Waiting for staff")),
            ("customer", _("Waiting for the customer")),
            ("waits", _("Waiting for an event or a time")),
            ("decided", _("Decided")),
            ("failed", _("Decided, but failed")),
        ]

    def choices(self, changelist: Any) -> Iterator[Any]:
        everything, *others = super().choices(changelist)
        return iter([{**everything, "display": _("All open questions")}, *others])

    def queryset(self, request: HttpRequest, queryset: QuerySet[Interrupt]) -> QuerySet[Interrupt]:
        shown, kept = self._shown(request, queryset), _kept(request)
        return shown | queryset.filter(pk__in=kept) if kept else shown

    def _shown(self, request: HttpRequest, queryset: QuerySet[Interrupt]) -> QuerySet[Interrupt]:
        questions = queryset.filter(is_wait=False)
        waiting = questions.filter(state=Interrupt.State.OPEN)
        match self.value():
            case "waits":
                return queryset.filter(is_wait=True, state=Interrupt.State.OPEN)
            case "decided":
                return questions.exclude(state=Interrupt.State.OPEN)
            case "failed":
                return queryset.filter(failed_afterwards())
            case "mine":
                return answerable(request.user, waiting.exclude(permission=""))
            case "staff":
                return waiting.exclude(permission="")
            case "customer":
                return waiting.filter(permission="")
        return waiting


class InterruptAppFilter(AppFilter):
    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        app = self.value()
        return queryset.filter(Q(conversation__app=app) | Q(former_app=app)) if app else queryset


@admin.register(Interrupt)
class InterruptAdmin(PartAdmin[Interrupt]):
    change_list_template = "admin/mekik_django/interrupt/inbox.html"
    list_filter = [ShowFilter, InterruptAppFilter]
    list_per_page = list_max_show_all = PAGE_SIZE
    list_title = _("Inbox")
    lookups = ("show", "app")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Interrupt]:
        rows = super().get_queryset(request)
        # Prefetched and not joined, because the database may join every row before it takes one page.
        conversations = Conversation.objects.using(rows.db).select_related("user")
        related = Prefetch("conversation", conversations), "answered_by", votes_with_users(rows.db)
        return rows.prefetch_related(*related)

    def in_scope(self, request: HttpRequest) -> Q:
        """The rows of the visible conversations, and the decisions that were kept from deleted ones.

        Of a deleted conversation only the tenant is known. So if the project narrows this user's
        conversations by anything more than the tenant, we cannot tell whether they could have seen it, and
        hide its decisions.
        """
        scope = super().in_scope(request)
        # The filter is applied twice to match `visible_conversations`, which adds it to that of
        # `ConversationAdmin`. The two queries are then equal unless the project has narrowed the list.
        by_tenant = tenant_conversations(request).filter(in_tenants(request))
        if scope and visible_conversations(request, self.admin_site).query.where == by_tenant.query.where:
            return scope | (Q(conversation=None) & in_tenants(request, "former_tenant"))
        return scope

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return InboxList

    def get_ordering(self, request: HttpRequest) -> list[Any]:
        return (
            ["-answered_at", "-pk"]
            if request.GET.get("show") in ("decided", "failed")
            else ["opened_at", "pk"]
        )

    def get_urls(self) -> list[URLPattern]:
        return [self.action_url("answer", self._answer), attachment_url(self.admin_site), *super().get_urls()]

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        decided = request.GET.get("show") == "decided"
        context = {"title": _("Decisions") if decided else self.list_title, "decided": decided}
        response = super().changelist_view(request, {**context, **(extra_context or {})})
        if isinstance(response, TemplateResponse) and response.context_data and "cl" in response.context_data:
            rows = list(response.context_data["cl"].result_list)
            can_read = may(request, "view", "conversation")
            conversations = [
                row.conversation for row in rows if row.conversation and can_read and not decided
            ]
            excerpts = _excerpts(conversations)
            lately = timezone.now() - timedelta(days=FAILED_DAYS)
            response.context_data |= {
                "can_read": can_read,
                "back": f"?{request.GET.urlencode()}",
                "failed": self.get_queryset(request)
                .filter(failed_afterwards(), answered_at__gt=lately)
                .count(),
                "failed_days": FAILED_DAYS,
                **self._beside_the_questions(request),
                "cards": [
                    (question, excerpts.get(question.row.conversation_id or ""))
                    for question in self._questions(request, rows)
                ],
            }
        return response

    def _beside_the_questions(self, request: HttpRequest) -> dict[str, Any]:
        """The conversations that are with staff, and how many events fail, as far as the user may see."""
        context: dict[str, Any] = {}
        site = self.admin_site
        if may(request, "view", "conversation") and site.is_registered(Conversation):
            with_staff = visible_conversations(request, site).filter(takeover_since__isnull=False)
            # Those that still want a person come first.
            first = with_staff.select_related("user").order_by("-takeover", "takeover_since")[: PAGE_SIZE + 1]
            holds = holds_of(request, list(first))
            context |= {"holds": holds[:PAGE_SIZE], "has_more_holds": len(holds) > PAGE_SIZE}
        if may(request, "view", "outboxentry") and site.is_registered(OutboxEntry):
            entries = site.get_model_admin(OutboxEntry).get_queryset(request)
            context["failing_events"] = entries.exclude(error="").count()
        return context

    def show(self, request: HttpRequest, obj: Interrupt) -> HttpResponse:
        return self._show(request, self._questions(request, [obj])[0], 200)

    def _questions(self, request: HttpRequest, rows: list[Interrupt]) -> list[Question]:
        outcomes = outcomes_of(rows)
        return [Question(request, row, outcome=outcomes.get(row.pk)) for row in rows]

    def _show(self, request: HttpRequest, question: Question, status: int) -> HttpResponse:
        row, conversation = question.row, question.row.conversation
        context: dict[str, Any] = {"question": question, "can_read": may(request, "view", "conversation")}
        if CARD_HEADER in request.headers:
            request.current_app = self.admin_site.name
            if conversation and context["can_read"]:
                context["excerpt"] = _excerpts([conversation])[conversation.id]
            return Page(
                request, "admin/mekik_django/interrupt/card.html", {**context, "alone": True}, status=status
            )
        if conversation and context["can_read"]:
            resumed = conversation.turns.using(row._state.db).filter(number=row.turn_number + 1)
            until = resumed.values_list("start_seq", flat=True).first()
            context["transcript"] = Transcript(request, conversation, before=until and until + 1)
        context |= {"title": question.short_title, "conversation": conversation}
        # After a refused answer, the next try must still lead back to where the first was given.
        context["back"] = f"?{request.GET.urlencode()}" if request.method == "POST" else "?from=interrupt"
        return self.page(request, row, context, status)

    def _answer(self, request: HttpRequest, row: Interrupt) -> HttpResponse:
        question, conversation = Question(request, row, answering=True), row.conversation
        if question.obstacle:
            raise PermissionDenied(question.obstacle)
        if conversation is None or not question.is_open:
            return self._too_late(request, row)
        try:
            answer = question.posted_answer()
            # The admin's log is kept when a conversation is deleted. So it gets the button's label, but
            # nothing that was typed.
            name = question.label_of(answer) or gettext("Submit")
            deed = gettext("Answered %(id)s: %(answer)s.") % {"id": row.interrupt_id, "answer": name}
            with self.acting(request, conversation, deed) as service:
                answers = {row.interrupt_id: answer}
                resumed = service.answer(conversation.id, answers, request.user, reason=question.typed_reason)
        except (Busy, NotFound, NotInterrupted):
            return self._too_late(request, row)
        except AlreadyApproved:
            again = gettext("You have approved “%(title)s” already. It waits for someone else.")
            self.message_user(request, again % {"title": question.short_title}, "warning")
            return self._back(request, row)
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
        if CARD_HEADER not in request.headers:
            self.message_user(request, done % {"title": question.short_title, "answer": name}, "success")
        return self._back(request, row)

    def _too_late(self, request: HttpRequest, row: Interrupt) -> HttpResponse:
        now = self.get_object(request, str(row.pk))
        if now is None or now.conversation is None:
            self.message_user(request, gettext("The conversation was deleted."), "warning")
            return self._back(request, row) if now else self.redirect("interrupt_changelist")
        question = Question(request, now)
        names = {"title": question.short_title}
        if now.door == WITHDRAWN:
            text = gettext("“%(title)s” was withdrawn. Your answer was not used.")
        elif question.is_open or now.door == TIMEOUT:
            text = gettext("The time to answer “%(title)s” has run out. Your answer was not used.")
        else:
            names |= {"who": question.votes[-1].who, "answer": question.name_of(now.answer)}
            if now.answered_by_id == request.user.pk:
                text = gettext("You have answered “%(title)s” already: %(answer)s. Nothing was done twice.")
            else:
                text = gettext(
                    "“%(title)s” was answered first by %(who)s: %(answer)s. Your answer was not used."
                )
        self.message_user(request, text % names, "warning")
        return self._back(request, row)

    def _back(self, request: HttpRequest, row: Interrupt) -> HttpResponseRedirect:
        """Redirect to the page on which the answer was given, with its filter, and the card in its place."""
        if CARD_HEADER in request.headers or request.GET.get("from") == "interrupt":
            return self.redirect("interrupt_change", row.pk)
        if request.GET.get("from") == "conversation" and row.conversation_id:
            return self.redirect("conversation_change", row.conversation_id)
        query = {name: request.GET.get(name, "") for name in request.GET if name in (*self.lookups, PAGE_VAR)}
        query["keep"] = ",".join(map(str, [*_kept(request), row.pk][-PAGE_SIZE:]))
        inbox = self.redirect("interrupt_changelist").url
        return HttpResponseRedirect(f"{inbox}?{urlencode(query)}#case-{row.pk}")
