"""What the engine needs from outside: storage, a graph runtime, a backplane and the host framework."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from mekik_django.engine.rules.draft import Append, Change, Draft, News
from mekik_django.engine.rules.reading import Stores
from mekik_django.engine.rules.records import (
    ConversationRecord,
    Notice,
    Pause,
)
from mekik_django.engine.settings import Settings
from mekik_django.ilmek import Abort
from mekik_django.ilmek.events import Event

if TYPE_CHECKING:
    from mekik_django.engine.writing.checkpointer import TurnLog

T = TypeVar("T")


class Storage(Stores, Protocol):
    """The stores, and the transaction across them."""

    async def read(self, fn: Callable[[], T]) -> T: ...

    def commit(
        self, conversation_id: str, change: Change, *, create: ConversationRecord | None = None
    ) -> "asyncio.Future[Draft]":
        """Apply a change, perhaps in one transaction with other conversations'.

        Fails with what the change raised, with `NotFound`, or with `StorageUnavailable`.
        """

    def append(self, appends: Sequence[Append]) -> "asyncio.Future[Sequence[bool]]":
        """Store those whose holder has the lease and was not asked to abort, and say which they were.

        It renews no lease. It may pass over any of them, as it does for a row that is locked.
        """

    def commit_now(self, conversation_id: str, change: Change) -> Draft:
        """Apply a change on this thread, as part of the caller's transaction if there is one."""

    def atomic(self) -> AbstractContextManager[None]:
        """A transaction in which a step's own writes and `commit_now` stand or fall together."""

    def on_commit(self, fn: Callable[[], None]) -> None:
        """Call `fn` once the caller's transaction has committed, or now if there is none."""

    def release(self) -> None:
        """Give back threads and connections. The next use takes new ones."""

    @property
    def listeners(self) -> set[Callable[[Sequence[News]], None]]:
        """Called after each commit, on the thread that made it."""


class Hint(NamedTuple):
    """News of a commit. It carries no frames: who cares reads them from the storage."""

    conversation_id: str
    revision: int
    wake: bool


class Backplane(Protocol):
    """The fast path between nodes. It may drop, repeat or reorder; the poll makes up for it."""

    async def publish(self, hints: Sequence[Hint]) -> None: ...

    async def listen(self, receive: Callable[[Sequence[Hint]], None]) -> None:
        """Pass on other nodes' hints until cancelled. If it raises, it is called again."""


@dataclass(frozen=True, slots=True)
class Run:
    """What a runtime gets for one run."""

    thread_id: str
    meta: Mapping[str, Any]
    recursion_limit: int
    abort: Abort
    #: Takes ilmek events as they happen, on the loop's thread.
    emit: Callable[[Event], None]
    #: The turn's fenced way to the storage. It is an ilmek checkpointer.
    log: "TurnLog"
    run_sync: Callable[[Callable[[], Any]], Awaitable[Any]]


class Runtime(Protocol):
    """A graph, as the engine drives it. Each run returns its `run_end` event."""

    @property
    def name(self) -> str: ...

    def default_input(self, text: str) -> Any: ...

    def default_reply(self, end: Event) -> Any: ...

    async def start(self, input: Any, run: Run) -> Event:
        """Run on new input. The engine has no pause open, whatever the runtime's own state says."""

    async def resume(self, answers: Mapping[str, Any], run: Run) -> Event:
        """Answer every open pause, by the runtime's own ids."""

    async def proceed(self, run: Run) -> Event:
        """Continue a run that was cut off or failed after its first write."""


class Environment(Protocol):
    """The host framework. Methods that may query are plain functions, for `run_sync`."""

    @property
    def settings(self) -> Settings: ...

    @property
    def debug(self) -> bool: ...

    async def run_sync(self, fn: Callable[[], T]) -> T:
        """Run user code on a pool of its own, with the current context variables."""

    async def tidy(self) -> None:
        """Drop stale database connections that async user code left behind."""

    def load_user(self, user_pk: str) -> Any: ...

    def authorize(self, pause: Pause, conversation: ConversationRecord, user: Any) -> None:
        """Raise `Forbidden` unless the user may answer this staff pause."""

    def clean_answer(self, pause: Pause, answer: Any) -> Any:
        """The value for the node, or `InvalidAnswer`."""

    def form_path(self, form: Any) -> str: ...

    def form_ui(self, pause: Pause) -> Mapping[str, Any]:
        """The component that shows the pause's form."""

    def restore_form(self, cleaned: Any) -> Any: ...

    def listens(self, notice: Notice) -> bool: ...

    def announce(self, notices: Sequence[Notice]) -> None: ...
