"""What the console's pages share: the engine's database, tolerance of any text, and actions by POST."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db import models, transaction
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed, HttpResponseRedirect, QueryDict
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from mekik_django.access.tenants import tenants_of
from mekik_django.app import environment
from mekik_django.conf import mekik_settings
from mekik_django.engine.app import App, Options
from mekik_django.engine.service import Service
from mekik_django.models import Conversation
from mekik_django.protocol.errors import BadRequest, Refusal
from mekik_django.protocol.wire import clean_id
from mekik_django.stores.text import is_one_of, storable
from mekik_django.stores.transactions import writing

M = TypeVar("M", bound=models.Model)

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

    ModelAdmin = admin.ModelAdmin
else:

    class ModelAdmin(admin.ModelAdmin, Generic[M]):
        """Django's `ModelAdmin` takes a type argument only in its stubs, so this accepts one at run time."""


#: Query parameters are cut to this length, since SQLite refuses a long LIKE pattern. Any owner id still fits.
MAX_PARAMETER_LENGTH = 200
#: An open page sends this header when it asks for itself again, to keep up to date.
POLL_HEADER = "X-Mekik-Poll"


class Page(TemplateResponse):
    @property
    def rendered_content(self) -> str:
        if POLL_HEADER in self._request.headers:
            # Django drops a message once it has been rendered, so a poll must not render one that is meant
            # for the page that the user is opening.
            self.context_data = {**(self.context_data or {}), "messages": ()}
        return storable(super().rendered_content)


class ConsoleAdmin(ModelAdmin[M]):
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    #: The filters' query parameters. Any other lookup could scan a table or read a hidden column.
    lookups: tuple[str, ...] = ()
    #: The heading of the list, in place of Django's "Select … to change".
    list_title: "StrOrPromise"

    class Media:
        css = {"all": ["mekik/admin.css"]}

    def get_queryset(self, request: HttpRequest) -> models.QuerySet[M]:
        return super().get_queryset(request).using(mekik_settings().database)

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> M | None:
        return super().get_object(request, object_id, from_field) if clean_id(object_id) else None

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        return lookup in self.lookups

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        query = QueryDict(mutable=True)
        for name, values in request.GET.lists():
            query.setlist(name, [storable(value.strip()[:MAX_PARAMETER_LENGTH]) for value in values])
        request.GET = query  # type: ignore[assignment]
        response = super().changelist_view(request, {"title": self.list_title, **(extra_context or {})})
        if isinstance(response, TemplateResponse):
            return Page(request, response.template_name, response.context_data)
        return response

    def change_view(
        self,
        request: HttpRequest,
        object_id: str,
        form_url: str = "",
        extra_context: dict[str, Any] | None = None,
    ) -> HttpResponse:
        if request.method not in ("GET", "HEAD"):
            return HttpResponseNotAllowed(["GET", "HEAD"])
        return self._with_object(self.show, request, object_id)

    def show(self, request: HttpRequest, obj: M) -> HttpResponse:
        """The page of one object."""
        return self.page(request, obj, {})

    def page(self, request: HttpRequest, obj: M, context: dict[str, Any], status: int = 200) -> Page:
        request.current_app = self.admin_site.name
        common = {**self.admin_site.each_context(request), "opts": self.opts, "media": self.media}
        template = f"admin/mekik_django/{self.opts.model_name}/page.html"
        return Page(request, template, {**common, "original": obj, **context}, status=status)

    def action_url(self, verb: str, act: Callable[[HttpRequest, M], HttpResponse]) -> URLPattern:
        def after_login(request: HttpRequest, obj: M) -> HttpResponse:
            # A POST that finds its session expired goes to the login page, which comes back with a GET.
            self.message_user(
                request, _("Nothing was done. If you had to log in, please do it again."), "warning"
            )
            return self.redirect(f"{self.opts.model_name}_change", obj.pk)

        @require_http_methods(["GET", "POST"])
        def view(request: HttpRequest, object_id: str) -> HttpResponse:
            return self._with_object(act if request.method == "POST" else after_login, request, object_id)

        # With `ATOMIC_REQUESTS`, the request's transaction would have read before the action writes. SQLite
        # fails such a transaction at once if another writer holds the lock, where it would otherwise wait.
        guarded = transaction.non_atomic_requests(mekik_settings().database)(self.admin_site.admin_view(view))
        return path(f"<path:object_id>/{verb}/", guarded, name=f"mekik_django_{self.opts.model_name}_{verb}")

    def change_url(self, verb: str, act: Callable[[HttpRequest, M], HttpResponse]) -> URLPattern:
        """As `action_url`, for an action that needs the permission to change the object."""

        def if_permitted(request: HttpRequest, obj: M) -> HttpResponse:
            if not self.has_change_permission(request, obj):
                raise PermissionDenied
            return act(request, obj)

        return self.action_url(verb, if_permitted)

    @contextmanager
    def acting(self, request: HttpRequest, conversation: Conversation, deed: str) -> Iterator[Service]:
        """Gives the service for commands on a conversation, and logs `deed` in the same transaction."""
        with writing(mekik_settings().database):
            yield Service(App(conversation.app, environment, Options(graph=None)), door="admin")
            self.log_change(request, conversation, storable(deed))  # type: ignore[arg-type]

    def act(
        self,
        request: HttpRequest,
        conversation: Conversation,
        command: Callable[[Service, str], object],
        deed: str,
    ) -> Refusal | None:
        """Run a command, and tell the user how it went. Returns the refusal, if there was one.

        A command that returns `False` had nothing to do, and counts as refused.
        """
        try:
            with self.acting(request, conversation, deed) as service:
                if command(service, conversation.id) is False:
                    raise BadRequest(_("that was done already"))
        except Refusal as refusal:
            self.message_user(
                request, _("Nothing was changed: %(cause)s.") % {"cause": refusal.message}, "warning"
            )
            return refusal
        self.message_user(request, deed, "success")
        return None

    def redirect(self, view: str, *args: Any) -> HttpResponseRedirect:
        return HttpResponseRedirect(
            reverse(f"admin:mekik_django_{view}", args=args, current_app=self.admin_site.name)
        )

    def _with_object(
        self, view: Callable[[HttpRequest, M], HttpResponse], request: HttpRequest, object_id: str
    ) -> HttpResponse:
        obj = self.get_object(request, object_id)
        if not self.has_view_or_change_permission(request, obj):
            raise PermissionDenied
        if obj is None:
            gone = _("That %(name)s does not exist. Perhaps it was deleted.")
            self.message_user(request, gone % {"name": self.opts.verbose_name}, "warning")
            return self.redirect(f"{self.opts.model_name}_changelist")
        return view(request, obj)


class PartAdmin(ConsoleAdmin[M]):
    """For rows that are deleted only together with their conversation, and so have no delete page."""

    actions = None

    def get_queryset(self, request: HttpRequest) -> models.QuerySet[M]:
        return super().get_queryset(request).filter(self.in_scope(request))

    def in_scope(self, request: HttpRequest) -> Q:
        """A filter for the rows of the conversations that this user may see."""
        conversations = visible_conversations(request, self.admin_site)
        return Q(conversation__in=conversations.values("pk")) if conversations.query.where else Q()

    def has_delete_permission(self, request: HttpRequest, obj: M | None = None) -> bool:
        """The admin asks this before it deletes a user, whose conversations hold these rows."""
        return may(request, "delete", "conversation")

    def get_urls(self) -> list[URLPattern]:
        return [url for url in super().get_urls() if (url.name or "").endswith(("_changelist", "_change"))]


def in_tenants(request: HttpRequest, field: str = "tenant") -> Q:
    # Kept on the request, since a page needs the tenants several times, and `STAFF_TENANTS` may query.
    if "mekik_tenants" not in vars(request):
        vars(request)["mekik_tenants"] = tenants_of(request.user)
    tenants = vars(request)["mekik_tenants"]
    return Q() if tenants is None else is_one_of(field, tenants, mekik_settings().database)


def tenant_conversations(request: HttpRequest) -> models.QuerySet[Conversation]:
    return Conversation.objects.using(mekik_settings().database).filter(in_tenants(request))


def visible_conversations(request: HttpRequest, site: admin.AdminSite) -> models.QuerySet[Conversation]:
    """The conversations that the site's conversation admin lists for this user.

    Every other page is limited to these, so a project that narrows that admin's queryset narrows them all.
    """
    if site.is_registered(Conversation):
        listed = site.get_model_admin(Conversation).get_queryset(request).using(mekik_settings().database)
        # The tenants are applied here too, because that admin may not be a subclass of ours.
        return listed.filter(in_tenants(request)).order_by()
    return tenant_conversations(request)


def may(request: HttpRequest, action: str, model: str) -> bool:
    """As everywhere in the admin, who may change a thing may also view it."""
    actions = ("view", "change") if action == "view" else (action,)
    return any(request.user.has_perm(f"mekik_django.{each}_{model}") for each in actions)
