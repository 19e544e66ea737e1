"""Finding a conversation, reading it, and stepping in."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.html import format_html_join
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from mekik_django.access.identity import name_of
from mekik_django.access.tenants import works_for
from mekik_django.admin.attachments import attachment_url
from mekik_django.admin.base import ConsoleAdmin, in_tenants, visible_conversations
from mekik_django.admin.search import matching
from mekik_django.admin.transcript import Transcript
from mekik_django.admin.values import typed_in, whole_number
from mekik_django.admin.waiting import holds_of, mail_of
from mekik_django.conf import mekik_settings
from mekik_django.engine.rules.records import digest
from mekik_django.engine.service import Service
from mekik_django.integration.form_fields import with_zone
from mekik_django.models import Conversation, Interrupt
from mekik_django.models.deletion import decided_by_staff
from mekik_django.protocol.errors import AlreadyPosted
from mekik_django.protocol.ids import mint
from mekik_django.stores.transactions import writing

WANTS_A_PERSON = (Conversation.Takeover.ASKED, Conversation.Takeover.WANTED)


class AppFilter(admin.SimpleListFilter):
    title = _("app")
    parameter_name = "app"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        conversations = visible_conversations(request, model_admin.admin_site)
        return [(app, app) for app in sorted(conversations.values_list("app", flat=True).distinct())]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(app=self.value()) if self.value() else queryset


@admin.register(Conversation)
class ConversationAdmin(ConsoleAdmin[Conversation]):
    list_display = ["subject", "customer", "app", "status", "turns", "last_activity"]
    list_filter = [AppFilter, "state", "takeover", "updated_at"]
    list_select_related = ["user"]
    list_per_page = 50
    list_title = _("Conversations")
    lookups = (
        "app",
        "state__exact",
        "takeover__exact",
        "updated_at__gte",
        "updated_at__lt",
        "user__pk__exact",
    )
    ordering = ["-updated_at"]
    search_fields = ["title"]
    search_help_text = _("Finds a conversation id, a customer, or words that a customer wrote.")

    @admin.display(description=_("first message"))
    def subject(self, conversation: Conversation) -> str:
        return conversation.title.strip() or gettext("(no message)")

    @admin.display(description=_("customer"))
    def customer(self, conversation: Conversation) -> str:
        return conversation.owner_name

    @admin.display(description=_("state"), ordering="state")
    def status(self, conversation: Conversation) -> str:
        badge = '<span class="mekik-badge mekik-{}">{}</span>'
        badges = [(conversation.state, conversation.get_state_display())]
        if conversation.takeover:
            badges.append(("staff", conversation.get_takeover_display()))
        return format_html_join(" ", badge, badges)

    @admin.display(description=_("turns"), ordering="turn_number")
    def turns(self, conversation: Conversation) -> int:
        return conversation.turn_number

    @admin.display(description=_("last activity"), ordering="updated_at")
    def last_activity(self, conversation: Conversation) -> str:
        return with_zone(conversation.updated_at)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Conversation]:
        return super().get_queryset(request).filter(in_tenants(request))

    def has_delete_permission(self, request: HttpRequest, obj: Conversation | None = None) -> bool:
        """The admin asks this of each of a user's conversations, before it deletes the user."""
        in_tenant = obj is None or works_for(request.user, obj.tenant)
        return in_tenant and super().has_delete_permission(request, obj)

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Conversation], search_term: str
    ) -> tuple[QuerySet[Conversation], bool]:
        return queryset.filter(matching(search_term)) if search_term else queryset, False

    def get_urls(self) -> list[URLPattern]:
        actions = {"post": self._post, "abort": self._abort, "retry": self._retry, "withdraw": self._withdraw}
        actions |= {"take_over": self._take_over, "hand_back": self._hand_back}
        own = [self.change_url(verb, act) for verb, act in actions.items()]
        return [*own, attachment_url(self.admin_site), *super().get_urls()]

    def show(self, request: HttpRequest, obj: Conversation) -> HttpResponse:
        open_interrupts = obj.interrupts.using(obj._state.db).filter(state=Interrupt.State.OPEN)
        context = {
            "hold": next(iter(holds_of(request, [obj])), None),
            "mail": mail_of(obj),
            "open_interrupt": open_interrupts.first() if obj.state == Conversation.State.PAUSED else None,
            "form_id": mint("form"),
            "title": self.subject(obj),
            "conversation": obj,
            "transcript": Transcript(request, obj),
            "can_act": self.has_change_permission(request, obj),
            "can_delete": self.has_delete_permission(request, obj),
        }
        return self.page(request, obj, context)

    def delete_view(
        self, request: HttpRequest, object_id: str, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        with writing(mekik_settings().database) if request.method == "POST" else nullcontext():
            return super().delete_view(request, object_id, extra_context)

    def get_deleted_objects(
        self, objs: Sequence[Conversation] | QuerySet[Conversation], request: HttpRequest
    ) -> tuple[list[Any], dict[str, int], set[str], list[str]]:
        """What the delete page shows: counts, where Django would list every row of every transcript."""
        interrupts = Interrupt.objects.using(mekik_settings().database).filter(conversation__in=objs)
        requests = interrupts.filter(state=Interrupt.State.OPEN, is_wait=False)
        asking = set(requests.values_list("conversation_id", flat=True))
        asking |= {conversation.id for conversation in objs if conversation.takeover in WANTS_A_PERSON}
        # Django calls this again for the confirmed deletion, whose form has the field "post". A warning would
        # then be shown after the conversations are gone.
        if asking and not request.POST.get("post"):
            self._warn_of_open_requests(request, len(asking))
        if mekik_settings().keep_decisions:
            interrupts = interrupts.exclude(decided_by_staff())
        counts = {
            gettext("conversations, with their transcripts"): len(objs),
            gettext("interrupts, with who decided them"): interrupts.count(),
        }
        note = gettext("has an open request")
        lines = [
            f"{self.subject(conversation)} ({conversation.id})"
            + (f": {note}" if conversation.id in asking else "")
            for conversation in sorted(objs, key=lambda conversation: conversation.id not in asking)
        ]
        return lines, counts, set(), []

    def _warn_of_open_requests(self, request: HttpRequest, count: int) -> None:
        warning = ngettext(
            "%(count)d conversation has an open request. If you delete it, nobody can answer the request.",
            "%(count)d conversations have open requests. If you delete them, nobody can answer the requests.",
            count,
        )
        self.message_user(request, warning % {"count": count}, "warning")

    def _post(self, request: HttpRequest, conversation: Conversation) -> HttpResponse:
        text, user = typed_in(request.POST, "text"), request.user
        page = self.redirect("conversation_change", conversation.pk)
        if not text:
            self.message_user(request, gettext("Write a message first."), "warning")
            return page
        # Each rendering of the form has an id of its own, so a double click posts the message only once.
        once = digest(form_id, text) if (form_id := request.POST.get("form")) else None
        post = partial(Service.post, message=text, author=name_of(user), user=user, once=once)
        refusal = self.act(request, conversation, post, gettext("Posted a message."))
        # The page's script keeps what was typed until it sees this fragment.
        return (
            HttpResponseRedirect(f"{page.url}#posted") if isinstance(refusal, AlreadyPosted | None) else page
        )

    def _abort(self, request: HttpRequest, conversation: Conversation) -> HttpResponse:
        abort = partial(Service.abort, turn=self._seen_turn(request))
        return self._act(request, conversation, abort, gettext("Asked the run to stop."))

    def _retry(self, request: HttpRequest, conversation: Conversation) -> HttpResponse:
        retry = partial(Service.retry, turn=self._seen_turn(request))
        return self._act(request, conversation, retry, gettext("Started the failed turn again."))

    def _withdraw(self, request: HttpRequest, conversation: Conversation) -> HttpResponse:
        withdraw = partial(Service.withdraw, user=request.user, only=request.POST.get("interrupt", ""))
        return self._act(request, conversation, withdraw, gettext("Withdrew the request."))

    def _take_over(self, request: HttpRequest, conversation: Conversation) -> HttpResponse:
        take_over = partial(Service.take_over, user=request.user)
        return self._act(request, conversation, take_over, gettext("Took the conversation over."))

    def _hand_back(self, request: HttpRequest, conversation: Conversation) -> HttpResponse:
        # The form names the holder whom the page showed, so that a stale page cannot end someone else's hold.
        hand_back = partial(Service.hand_back, user=request.user, holder=request.POST.get("holder", ""))
        return self._act(
            request, conversation, hand_back, gettext("Handed the conversation back to the agent.")
        )

    def _seen_turn(self, request: HttpRequest) -> int:
        """The turn that the page showed, so that a stale page cannot stop or repeat a later one."""
        return whole_number(request.POST.get("turn", "")) or 0

    def _act(
        self,
        request: HttpRequest,
        conversation: Conversation,
        command: Callable[[Service, str], object],
        deed: str,
    ) -> HttpResponse:
        self.act(request, conversation, command, deed)
        return self.redirect("conversation_change", conversation.pk)
