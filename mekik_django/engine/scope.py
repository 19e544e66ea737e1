"""The running turn, as the `mekik.*` helpers see it from inside a node of any runtime."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from mekik_django.catalogs.skills import SkillSource
from mekik_django.engine.ports import Forms, PoolName
from mekik_django.engine.rules.questions import Pause
from mekik_django.engine.rules.records import TaskRecord, TurnRecord, Usage
from mekik_django.protocol.attachments import Attachment
from mekik_django.protocol.frames import Frame
from mekik_django.protocol.history import Said


class TurnScope(Protocol):
    @property
    def conversation_id(self) -> str: ...

    @property
    def skills(self) -> SkillSource | None:
        """The app's own skills."""

    async def user(self) -> Any:
        """The Django user who owns the conversation, or `None`."""

    async def load_user(self, user_pk: str) -> Any:
        """Any Django user, or `None` if they have been deleted."""

    async def task(self) -> TaskRecord | None:
        """The A2A task that the turn belongs to, if any."""

    async def call(self, fn: Callable[..., Any], *args: Any, pool: PoolName = "callbacks") -> Any:
        """Call a `def` on a thread, or await an `async def`."""

    async def drain(self) -> None:
        """Wait while many emitted frames are still uncommitted."""

    def describe(self, error: BaseException) -> str:
        """Log the error, once, and return the text that a client may see."""

    @property
    def forms(self) -> Forms: ...

    async def take_answer(self, source_id: str, payload: Any, mark: bytes | None) -> Pause | None:
        """The answered pause of that id, or `None` if its answer does not count for what is asked now.

        `payload` is what the node asks on this pass, and `mark` is that of the answer in its journal.
        """

    async def turns(self, *, since: int, limit: int) -> list[TurnRecord]:
        """The latest `limit` turns whose number is at least `since`. The current turn is always the last."""

    async def history(self, limit: int) -> list[Said]:
        """The last `limit` things that were said, ending with the message that began this turn."""

    async def files(self) -> Sequence[Frame]:
        """The files of the run's latest typed answer, or else of its first message, as frames list them."""

    async def attachments(self, ids: Sequence[str]) -> list[Attachment]:
        """This conversation's files of these ids, in that order. An id that it lacks is left out."""

    def hand_off(self, reason: str) -> None:
        """Have the conversation wait for staff once this turn ends. Call it on the loop's thread."""

    async def require_budget(self) -> None:
        """Raise `BudgetSpent` if the owner has used all the tokens that the app allows."""

    def record_usage(self, usage: Usage) -> None:
        """Store what a call to a model used, from any thread. Zero tokens mean that it reported no usage."""

    def note(self, key: str, value: Any) -> None:
        """Store a value with the turn, off the wire. A later value under the same key replaces it."""


#: `None` when a graph runs outside the engine.
current_turn: ContextVar[TurnScope | None] = ContextVar("current_turn", default=None)
