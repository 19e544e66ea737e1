"""The second argument of nodes, guards and routers."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from .errors import InvalidStep
from .journal import Journal
from .session import Session

T = TypeVar("T")

_logger = logging.getLogger("mekik_django.ilmek")

#: Gives the context of the innermost running node, whichever kind of graph it belongs to.
find_context: ContextVar[Callable[[], Any] | None] = ContextVar("find_context", default=None)


class Context:
    """Where a node is running, and its ways to reach the outside. The runtime builds it."""

    def __init__(
        self,
        session: Session,
        *,
        node: str,
        task_id: str,
        step_index: int,
        state: Any,
        journal: Journal | None,
        task_key: str = "",
    ) -> None:
        #: The graph's name.
        self.graph = session.shape.name
        self.state = state
        self.thread_id = session.thread_id
        self.run_id = session.run_id
        self.node = node
        #: The same across a pause, a retry and a crash, and never the same in two turns.
        self.task_id = task_id
        #: The supersteps committed since the last new input.
        self.step_index = step_index
        #: The supersteps that this run may still take, counting the current one.
        self.remaining_steps = session.remaining_steps
        self.meta: Mapping[str, Any] = session.meta
        self._session = session
        self._journal = journal
        self._task_key = task_key

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger whose records carry `graph`, `thread_id`, `run_id` and `node`."""
        extra = {"graph": self.graph, "thread_id": self.thread_id, "run_id": self.run_id, "node": self.node}
        return logging.LoggerAdapter(_logger, extra)

    def emit(self, payload: Any) -> None:
        """Send a `custom` event now, from any thread. It is not journaled, so a replay sends it again."""
        self._session.emit(payload)

    def emit_token(self, text: str, meta: Mapping[str, Any] | None = None) -> None:
        """Emit `{"type": "token", "text": text}`, with `meta` if there is any."""
        token: dict[str, Any] = {"type": "token", "text": text}
        if meta is not None:
            token["meta"] = meta
        self._session.emit(token)

    def count(self, kind: str) -> int:
        """Return 0, 1, 2 and so on for each `kind`, from 0 again whenever the node is entered.

        A recorded step skips the numbers that its function took, so later ones are the same on every pass.
        """
        return self._own_journal().count(kind)

    async def step(
        self,
        key: str,
        fn: Callable[[], Any],
        *,
        atomic: bool = False,
        at_most_once: bool = False,
        cancellable: bool = False,
    ) -> Any:
        """Return the recorded value of this step, or else call `fn`, record its value and return that.

        Even on the first pass, the value is returned as it would be read back from the journal. A step that
        raises, or is cut off before it is recorded, runs again on the next pass, under the same
        `idempotency_key()`.

        `atomic` calls a plain `def` inside the transaction that records it. `at_most_once` raises
        `StepInDoubt` rather than run again. `cancellable` lets an abort cut the step off.
        """
        return await self._own_journal().step(
            key, fn, atomic=atomic, at_most_once=at_most_once, cancellable=cancellable
        )

    async def interrupt(self, payload: Any = None, key: str = "interrupt") -> Any:
        """Return the answer to this question, or pause the run.

        Once answered, the node runs again from its first line.
        """
        return (await self._interrupt_with_id(payload, key))[1]

    def wait(self, helper: Awaitable[T]) -> T:
        """`await` for a plain `def`: `ctx.wait(ctx.step("refund", refund, atomic=True))`."""
        return self._session.wait(helper)

    async def _call(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Call a function as a node is called: on the loop if it is async, and otherwise on a thread."""
        return await self._session.call(fn, *args)

    async def _interrupt_with_id(self, payload: Any, key: str) -> tuple[str, Any]:
        """The id that the interrupt had while it was open, and its answer."""
        key, answer = self._own_journal().interrupt(payload, key)
        return f"{self._task_key}:{key}", answer

    def _would_replay(self, key: str) -> bool:
        return self._own_journal().would_replay(key)

    def _own_journal(self) -> Journal:
        if self._journal is None:
            raise InvalidStep(f"the guards and routers of {self.node!r} have no journal: do this in a node")
        return self._journal
