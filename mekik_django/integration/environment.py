"""Django, as the engine's environment: settings, users, forms, signals and a pool for user code."""

import asyncio
import contextvars
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.conf import settings
from django.contrib.auth import get_user_model
from django.db import close_old_connections, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.sqlite3.base import DatabaseWrapper as SqliteWrapper
from django.utils.module_loading import import_string

from mekik_django import signals
from mekik_django.conf import mekik_settings
from mekik_django.engine.rules.records import ConversationRecord, Notice, Pause
from mekik_django.engine.settings import Settings
from mekik_django.integration import forms
from mekik_django.protocol.errors import Forbidden

T = TypeVar("T")

#: A pause names one of these and never a path of its own: a raw `ctx.interrupt` may carry a client's data.
CHECKS = {
    "decision": "mekik_django.langgraph.approvals.check_decision",
    "schema": "mekik_django.langgraph.approvals.check_schema",
}


class DjangoEnvironment:
    @property
    def settings(self) -> Settings:
        return mekik_settings()

    @property
    def debug(self) -> bool:
        return settings.DEBUG

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        # Not asgiref's shared thread: there, one slow tool would hold up every socket.
        return ThreadPoolExecutor(self.settings.threads, thread_name_prefix="mekik-user")

    async def run_sync(self, fn: Callable[[], T]) -> T:
        context = contextvars.copy_context()
        return await asyncio.get_running_loop().run_in_executor(self._pool, context.run, like_a_request, fn)

    async def tidy(self) -> None:
        await sync_to_async(_close_broken_connections)()

    def load_user(self, user_pk: str) -> Any:
        return get_user_model()._default_manager.filter(pk=user_pk).first()

    def authorize(self, pause: Pause, conversation: ConversationRecord, user: Any) -> None:
        if user is None or not user.is_authenticated or not user.has_perm(pause.rules.permission):
            raise Forbidden(f"answering needs a user with the permission {pause.rules.permission}")
        if str(user.pk) == conversation.owner.user_pk:
            raise Forbidden("nobody may decide on their own conversation")

    def clean_answer(self, pause: Pause, answer: Any) -> Any:
        if pause.rules.form:
            return forms.clean(pause, answer)
        if pause.rules.check:
            return import_string(CHECKS[pause.rules.check])(pause, answer)
        return answer

    def form_path(self, form: Any) -> str:
        return forms.path_of(form)

    def form_ui(self, pause: Pause) -> Mapping[str, Any]:
        return forms.describe(pause)

    def restore_form(self, cleaned: Any) -> Any:
        return forms.restore(cleaned)

    def listens(self, notice: Notice) -> bool:
        return bool(getattr(signals, notice.name).receivers)

    def announce(self, notices: Sequence[Notice]) -> None:
        sender = import_string("mekik_django.MekikApp")
        for notice in notices:
            getattr(signals, notice.name).send_robust(sender, **notice.details)


def like_a_request(fn: Callable[[], T]) -> T:
    close_old_connections()
    try:
        return fn()
    except StopIteration as error:
        # A future cannot carry this one, and would never finish.
        raise RuntimeError("the function raised StopIteration") from error
    finally:
        close_old_connections()
        for connection in connections.all(initialized_only=True):
            leave_test_database(connection)


def leave_test_database(connection: BaseDatabaseWrapper) -> None:
    """Django never closes a connection to an in-memory database, so a thread's would outlive its test."""
    if isinstance(connection, SqliteWrapper) and connection.is_in_memory_db():
        BaseDatabaseWrapper.close(connection)


def _close_broken_connections() -> None:
    for connection in connections.all(initialized_only=True):
        if (
            connection.connection is not None
            and not connection.in_atomic_block
            and not connection.is_usable()
        ):
            connection.close()


environment = DjangoEnvironment()

if hasattr(os, "register_at_fork"):
    # A child has none of its parent's threads, and the pool would wait for them for ever.
    os.register_at_fork(after_in_child=lambda: vars(environment).pop("_pool", None))
