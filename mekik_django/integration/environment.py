"""Django behind the engine's `Environment` port, which describes each method."""

from collections.abc import Sequence
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.contrib.auth import get_user_model
from django.db import connections
from django.utils.module_loading import import_string

from mekik_django import signals
from mekik_django.access.permissions import Verdict, may_answer
from mekik_django.backplane import default_backplane
from mekik_django.conf import mekik_settings
from mekik_django.engine.ports import Storage
from mekik_django.engine.rules.records import Notice, Pause
from mekik_django.engine.settings import Settings
from mekik_django.integration import forms, threads
from mekik_django.protocol.errors import Forbidden

#: A pause names one of these and never a path of its own: a raw `ctx.interrupt` may carry a client's data.
CHECKS = {
    "decision": "mekik_django.langgraph.approvals.check_decision",
    "schema": "mekik_django.langgraph.approvals.check_schema",
}


class DjangoEnvironment:
    run_sync = staticmethod(threads.run_sync)
    call = staticmethod(threads.call)
    default_backplane = staticmethod(default_backplane)
    form_path = staticmethod(forms.path_of)
    form_ui = staticmethod(forms.describe)
    restore_form = staticmethod(forms.restore)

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

    def require_may_answer(self, user: Any, permission: str, owner_pk: str | None) -> None:
        verdict = may_answer(user, permission, owner_pk)
        if verdict is Verdict.OWN_CONVERSATION:
            raise Forbidden("nobody may decide on their own conversation")
        if not verdict:
            raise Forbidden(f"answering needs a user with the permission {permission}")

    def clean_answer(self, pause: Pause, answer: Any) -> Any:
        if pause.rules.form is not None:
            return forms.clean(pause, answer)
        if pause.rules.check is not None:
            return import_string(CHECKS[pause.rules.check])(pause, answer)
        return answer

    def listens(self, notice: Notice) -> bool:
        return bool(getattr(signals, notice.name).receivers)

    def announce(self, notices: Sequence[Notice]) -> None:
        for notice in notices:
            getattr(signals, notice.name).send_robust(self._signal_sender, **notice.details)


def _close_broken_connections() -> None:
    for connection in connections.all(initialized_only=True):
        is_idle = connection.connection is not None and not connection.in_atomic_block
        if is_idle and not connection.is_usable():
            connection.close()
