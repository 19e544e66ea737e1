"""Django behind the engine's `Environment` port, which describes each method."""

from collections.abc import Sequence
from typing import Any

from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist
from django.db import DatabaseError, connections
from django.urls import NoReverseMatch, get_script_prefix, reverse

from mekik_django import signals
from mekik_django.access.permissions import Access, may_answer
from mekik_django.access.tenants import works_for
from mekik_django.backplane import default_backplane
from mekik_django.conf import mekik_settings
from mekik_django.engine.ports import Forms, Storage
from mekik_django.engine.rules.questions import PauseRules
from mekik_django.engine.rules.records import Notice, Owner
from mekik_django.engine.settings import Settings
from mekik_django.integration import answers, forms, threads
from mekik_django.protocol.errors import Forbidden


class DjangoEnvironment:
    run_sync = staticmethod(threads.run_sync)
    call = staticmethod(threads.call)
    default_backplane = staticmethod(default_backplane)
    read_answer = staticmethod(answers.read_answer)
    prepare = staticmethod(answers.prepare)
    forms: Forms = forms

    def __init__(self, signal_sender: type) -> None:
        self._signal_sender = signal_sender

    @property
    def settings(self) -> Settings:
        return mekik_settings()

    @property
    def debug(self) -> bool:
        return settings.DEBUG

    def default_storage(self) -> Storage:
        # It imports the models, and an app may be built before Django is set up.
        from mekik_django.stores.storage import shared_storage

        return shared_storage(self.settings.database)

    async def tidy(self) -> None:
        await sync_to_async(_close_broken_connections)()

    def load_user(self, user_pk: str) -> Any:
        return get_user_model()._default_manager.filter(pk=user_pk).first()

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

    def require_active(self, owner: Owner) -> None:
        if owner.user_pk is not None and not getattr(self.load_user(owner.user_pk), "is_active", False):
            raise Forbidden("the conversation's owner has been deactivated")

    def listens(self, notice: Notice) -> bool:
        return bool(getattr(signals, notice.name).receivers)

    def announce(self, notices: Sequence[Notice], storage: Storage) -> None:
        for notice in filter(self.listens, notices):
            details = dict(notice.details)
            if notice.name == "interrupt_opened":
                details["admin_url"] = _admin_url(
                    storage, details["conversation_id"], details["interrupt_id"]
                )
            getattr(signals, notice.name).send_robust(self._signal_sender, **details)


def _admin_url(storage: Storage, conversation_id: str, interrupt_id: str) -> str | None:
    alias = getattr(storage, "alias", None)
    if alias is None or not getattr(settings, "ROOT_URLCONF", None):
        return None
    rows = apps.get_model("mekik_django", "Interrupt").objects.using(alias)
    try:
        path = reverse(
            "admin:mekik_django_interrupt_change", args=[rows.find(conversation_id, interrupt_id).pk]
        )
    except (NoReverseMatch, ObjectDoesNotExist, DatabaseError):
        return None
    # Outside a request, Django may not know the prefix under which the site is served.
    return path if get_script_prefix() != "/" else (settings.FORCE_SCRIPT_NAME or "").rstrip("/") + path


def _close_broken_connections() -> None:
    for connection in connections.all(initialized_only=True):
        is_idle = connection.connection is not None and not connection.in_atomic_block
        if is_idle and not connection.is_usable():
            connection.close()
