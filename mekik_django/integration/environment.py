"""Django behind the engine's `Environment` port, which describes each method."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync, iscoroutinefunction, sync_to_async
from django.apps import apps
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist
from django.db import DatabaseError
from django.urls import NoReverseMatch, get_script_prefix, reverse
from django.utils.module_loading import import_string

from mekik_django import signals
from mekik_django.access.permissions import Access, may_answer
from mekik_django.access.tenants import works_for
from mekik_django.backplane import default_backplane
from mekik_django.conf import mekik_settings
from mekik_django.engine.ports import Forms, PoolName, Storage
from mekik_django.engine.rules.outbox import PUSH
from mekik_django.engine.rules.questions import PauseRules
from mekik_django.engine.rules.records import Delivery, Notice, Owner
from mekik_django.engine.settings import Settings
from mekik_django.events import Event
from mekik_django.integration import answers, forms, threads
from mekik_django.integration.connections import close_broken_connections
from mekik_django.protocol.errors import Forbidden
from mekik_django.stores.transactions import connected


class DjangoEnvironment:
    run_sync = staticmethod(threads.run_sync)
    call = staticmethod(threads.call)
    default_backplane = staticmethod(default_backplane)
    read_answer = staticmethod(answers.read_answer)
    prepare = staticmethod(answers.prepare)
    forms: Forms = forms

    def __init__(self, signal_sender: type) -> None:
        self._signal_sender = signal_sender
        #: Sends an A2A push notification. The A2A door imports this module, so `MekikConfig` sets it.
        self.push: Callable[[Delivery, Storage], None]

    @property
    def settings(self) -> Settings:
        return mekik_settings()

    @property
    def debug(self) -> bool:
        return settings.DEBUG

    def call_now(self, fn: Callable[..., Any], *args: Any) -> Any:
        return (async_to_sync(fn) if iscoroutinefunction(fn) else fn)(*args)

    def full_pools(self) -> list[PoolName]:
        return [name for name, pool in list(threads.pools.items()) if pool.load().is_full]

    def default_storage(self) -> Storage:
        # It imports the models, and an app may be built before Django is set up.
        from mekik_django.stores.storage import shared_storage

        return shared_storage(self.settings.database)

    async def tidy(self) -> None:
        await sync_to_async(close_broken_connections)()

    def load_user(self, user_pk: str) -> Any:
        users = get_user_model()._default_manager.filter(pk=user_pk)
        with connected(users.db):
            return users.first()

    def require_may_answer(self, user: Any, rules: PauseRules, owner: Owner) -> None:
        access = may_answer(user, rules, owner.user_pk)
        if access is Access.OWN_CONVERSATION:
            raise Forbidden("nobody may decide on their own conversation")
        if not access:
            on = f" on {' '.join(rules.obj)}" if rules.obj else ""
            raise Forbidden(f"answering needs a user with the permission {rules.permission}{on}")

    def require_tenant(self, user: Any, owner: Owner) -> None:
        if str(user.pk) != owner.user_pk and not works_for(user, owner.tenant):
            raise Forbidden("the conversation belongs to a tenant that this user does not work for")

    def require_staff(self, user: Any, owner: Owner) -> None:
        if not getattr(user, "is_active", False):
            raise Forbidden("this needs a user who is active")
        if str(user.pk) == owner.user_pk:
            raise Forbidden("nobody may act as staff in their own conversation")
        self.require_tenant(user, owner)

    def require_active(self, owner: Owner) -> None:
        if owner.user_pk is not None and not getattr(self.load_user(owner.user_pk), "is_active", False):
            raise Forbidden("the conversation's owner has been deactivated")

    def listens(self, notice: Notice) -> bool:
        return notice.name in signals.__all__ and bool(getattr(signals, notice.name).receivers)

    def announce(self, notices: Sequence[Notice], storage: Storage) -> None:
        for notice in filter(self.listens, notices):
            details = _with_admin_url(notice, storage)
            getattr(signals, notice.name).send_robust(self._signal_sender, **details)

    async def deliver(self, delivery: Delivery, storage: Storage) -> None:
        call = partial(threads.call, pool="handlers")
        if delivery.target.startswith(PUSH):
            await call(self.push, delivery, storage)
        else:
            await call(*await call(_handler_and_event, delivery, storage))


def _handler_and_event(delivery: Delivery, storage: Storage) -> tuple[Callable[[Event], Any], Event]:
    data = _with_admin_url(Notice(delivery.name, delivery.data), storage)
    return import_string(delivery.target), Event(
        delivery.event_id, delivery.name, data.pop("conversation_id"), data
    )


def _with_admin_url(notice: Notice, storage: Storage) -> dict[str, Any]:
    details = dict(notice.details)
    if notice.name in ("interrupt_opened", "handed_off"):
        details["admin_url"] = _admin_url(storage, details["conversation_id"], details.get("interrupt_id"))
    return details


def _admin_url(storage: Storage, conversation_id: str, interrupt_id: str | None) -> str | None:
    """The path of the interrupt's page, or without one, of the conversation's."""
    alias = getattr(storage, "alias", None)
    if alias is None or not getattr(settings, "ROOT_URLCONF", None):
        return None
    rows = apps.get_model("mekik_django", "Interrupt").objects.using(alias)
    try:
        if interrupt_id is None:
            path = reverse("admin:mekik_django_conversation_change", args=[conversation_id])
        else:
            pk = rows.find(conversation_id, interrupt_id).pk
            path = reverse("admin:mekik_django_interrupt_change", args=[pk])
    except (NoReverseMatch, ObjectDoesNotExist, DatabaseError):
        return None
    # Outside a request, Django may not know the prefix under which the site is served.
    return path if get_script_prefix() != "/" else (settings.FORCE_SCRIPT_NAME or "").rstrip("/") + path
