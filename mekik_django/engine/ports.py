"""What the engine needs from outside: a storage, a backplane, and the framework around it."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from mekik_django.engine.rules.draft import Append, Change, Draft, News
from mekik_django.engine.rules.questions import Pause, PauseRules, Vote
from mekik_django.engine.rules.reading import Stores
from mekik_django.engine.rules.records import ConversationRecord, Delivery, Notice, Owner
from mekik_django.engine.settings import Settings

T = TypeVar("T")
#: The pools of threads. "engine" is for the package's own queries, and the others run users' code.
#: docs/deployment.md says what each is for.
PoolName = Literal["engine", "nodes", "tools", "callbacks", "logins", "calls", "receivers", "handlers"]


class Storage(Stores, Protocol):
    """All the stores for reading, and the commits that change them together."""

    async def read(self, fn: Callable[[], T]) -> T:
        """Call `fn`, which reads from the stores and may block, without blocking the event loop."""

    def commit(
        self,
        conversation_id: str,
        change: Change,
        *,
        create: ConversationRecord | None = None,
        client_key: str | None = None,
    ) -> asyncio.Future[Draft]:
        """Apply a change, perhaps in one transaction with other conversations'.

        Fails with what the change raised, with `NotFound`, or with `StorageUnavailable`. `client_key` is
        one that the change will ask about, so that the storage may look it up together with others.
        """

    def append(self, appends: Sequence[Append]) -> asyncio.Future[Sequence[bool]]:
        """Store each append whose holder has the lease and was not asked to abort. Returns which were stored.

        This renews no lease. It may skip any append, as it does when the row is locked, and the caller then
        sends that one again through `commit`.
        """

    def commit_now(
        self, conversation_id: str, change: Change, *, create: ConversationRecord | None = None
    ) -> Draft:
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
    """Tells other processes of a commit. It carries no frames: those are read from the storage."""

    conversation_id: str
    revision: int
    wake: bool


class Backplane(Protocol):
    """Carries hints between processes. It may drop, repeat or reorder them: polling makes up for that."""

    async def publish(self, hints: Sequence[Hint]) -> None: ...

    async def listen(self, receive: Callable[[Sequence[Hint]], None]) -> None:
        """Pass on other processes' hints until cancelled. If it raises, it is called again."""


class Forms(Protocol):
    """Django's forms and models, as a pause refers to them. Any process finds them again by name."""

    def path_of(self, form_class: Any, /) -> str: ...

    def reference_to(self, obj: Any, /) -> list[str]:
        """The model's label and the primary key. It does not query."""

    async def store_initial(self, initial: Mapping[str, Any], /) -> dict[str, Any]:
        """A form's initial values in a shape that can be stored."""

    def restore(self, stored: Any, /) -> Any:
        """Turn a stored answer back into `cleaned_data`. It may query."""


class Environment(Protocol):
    """The framework around the engine. Methods that may query are plain functions, for `run_sync`."""

    @property
    def settings(self) -> Settings: ...

    @property
    def debug(self) -> bool: ...

    async def run_sync(self, fn: Callable[[], T], pool: PoolName = "callbacks") -> T:
        """Run blocking code on a thread, with the current context variables."""

    async def call(self, fn: Callable[..., Any], *args: Any, pool: PoolName = "callbacks") -> Any:
        """Await an `async def`. Run anything else through `run_sync`, where it may block or use the ORM."""

    def call_now(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Call a `def` or an `async def` from blocking code."""

    def full_pools(self) -> list[PoolName]:
        """The pools whose threads are all stuck, or in which a call has waited too long. It logs them too."""

    def default_storage(self) -> Storage: ...

    def default_backplane(self) -> Backplane | None: ...

    async def tidy(self) -> None:
        """Drop stale database connections that async user code left behind."""

    def load_user(self, user_pk: str) -> Any: ...

    def require_may_answer(self, user: Any, rules: PauseRules, owner: Owner) -> None:
        """Raise `Forbidden` unless the user may answer a staff pause with these rules."""

    def require_tenant(self, user: Any, owner: Owner) -> None:
        """Raise `Forbidden` if the user is neither this owner nor staff of the owner's tenant."""

    def require_staff(self, user: Any, owner: Owner) -> None:
        """Raise `Forbidden` unless the user is active, works for the owner's tenant, and is not the owner."""

    def require_active(self, owner: Owner) -> None:
        """Raise `Forbidden` if the owner is a user who has been deactivated."""

    def read_answer(self, pause: Pause, answer: Any) -> Vote:
        """The answer as a vote that names no user yet. Raises `InvalidAnswer` if the rules refuse it."""

    def prepare(self, pause: Pause) -> Pause:
        """The pause as it opens, with its form drawn. Raises if its rules name something unusable."""

    @property
    def forms(self) -> Forms: ...

    def listens(self, notice: Notice) -> bool:
        """Whether the notice's signal has a receiver."""

    def announce(self, notices: Sequence[Notice], storage: Storage) -> None:
        """Send the Django signals for these notices."""

    async def deliver(self, delivery: Delivery, storage: Storage) -> None:
        """Give an event to its target. If this raises, it is tried again."""
