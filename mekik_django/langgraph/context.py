"""The `ctx` that the `mekik.*` helpers take, for a LangGraph node or tool.

Steps and pauses use ilmek's journal. A pause goes by its key, and not by its position as `interrupt()` does,
so skipping a recorded step that paused cannot hand its answer to the next question.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.messages import BaseMessage
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from mekik_django.engine.rules.records import digest
from mekik_django.ilmek.journal import Journal
from mekik_django.ilmek.session import Pause, Session
from mekik_django.langgraph.threads import wait_on

T = TypeVar("T")


class Paused(GraphInterrupt, Pause):
    """A pause that both LangGraph and the helpers know for one."""


@dataclass
class Stage:
    """What the contexts of one run share."""

    session: Session
    #: The answers so far to the helpers' pauses, by id.
    answers: Mapping[str, Any]
    #: The payloads of the helpers' open pauses, by id. Rules in any other pause's payload are dropped.
    questions: dict[str, Any] = field(default_factory=dict)
    #: The node or tool that each open LangChain run belongs to.
    contexts: dict[UUID | None, "Context"] = field(default_factory=dict)


current_stage: ContextVar[Stage | None] = ContextVar("current_stage", default=None)


def task_of(namespace: str) -> str:
    """LangGraph's id for the innermost task of a namespace."""
    return namespace.rpartition(":")[2]


def get_context() -> "Context":
    """The `ctx` of the running node or tool, in sync or async code. Raises `RuntimeError` outside a turn."""
    if stage := current_stage.get():
        caller = getattr(get_config().get("callbacks"), "parent_run_id", None)
        if context := stage.contexts.get(caller):
            return context
    raise RuntimeError("get_context() works only in a node or a tool of a graph that a MekikApp is running")


class Context:
    """Get it from `get_context()`."""

    def __init__(
        self,
        stage: Stage,
        node: str,
        namespace: str,
        caller: "Context | None",
        *,
        call: str = "",
        given: Sequence[BaseMessage] = (),
        is_task: bool = False,
    ) -> None:
        """`call` tells a node's tool calls apart. `given` has a node's messages. `is_task` is for `@task`."""
        self.node = node
        self.thread_id = stage.session.thread_id
        self.meta: Mapping[str, Any] = stage.session.meta
        #: The same across a pause, a retry and a crash, and never the same in two turns.
        self.task_id = digest(self.thread_id, namespace, call)[:24]
        self._namespace = namespace
        #: The nodes and tools that it runs inside of, the outermost first.
        self._callers: tuple[Context, ...] = (*caller._callers, caller) if caller else ()
        self._is_in_tool: bool = bool(call) or (caller is not None and caller._is_in_tool)
        self._given = given
        self._is_task = is_task
        self._stage = stage
        self._session = stage.session
        self._entries: dict[str, str] = {}
        self._loaded = False
        self._journal = Journal(stage.session, self.task_id, self._entries)

    def emit(self, payload: Any) -> None:
        self._session.emit(payload)

    def emit_token(self, text: str) -> None:
        self._session.emit({"type": "token", "text": text})

    def count(self, kind: str) -> int:
        return self._journal.count(kind)

    async def step(
        self,
        key: str,
        fn: Callable[[], Any],
        *,
        atomic: bool = False,
        at_most_once: bool = False,
        cancellable: bool = False,
    ) -> Any:
        """Return the recorded value of this step, or else call `fn` and record it, as in an ilmek node."""
        if not self._loaded:
            self._entries.update(await self._session.store.read_journal(self.thread_id, self.task_id))
            self._loaded = True
        try:
            return await self._journal.step(
                key, fn, atomic=atomic, at_most_once=at_most_once, cancellable=cancellable
            )
        except GraphInterrupt as interrupt:
            raise Paused(*interrupt.args) from None

    async def interrupt(self, payload: Any = None, key: str = "interrupt") -> Any:
        """Return the answer to this question, or pause the run. Once answered, the node runs again."""
        return (await self._interrupt_with_id(payload, key))[1]

    async def _interrupt_with_id(self, payload: Any, key: str) -> tuple[str, Any]:
        try:
            # This always raises, with a key that tells repeats apart. The answers are kept in the ledger.
            self._journal.interrupt(payload, key)
        except Pause as pause:
            key = pause.args[0]
        interrupt_id = f"{self.task_id}:{digest(key)[:8]}"
        if interrupt_id in self._stage.answers:
            return interrupt_id, self._stage.answers[interrupt_id]
        self._stage.questions[interrupt_id] = self._journal.questions[key]
        raise Paused([Interrupt(self._journal.questions[key], interrupt_id)])

    def wait(self, helper: Awaitable[T]) -> T:
        """`await` for a sync node or tool: `ctx.wait(mekik.approve(ctx, "Refund?"))`."""
        return wait_on(self._session.loop, _awaited(helper), "ctx.wait() is for sync code: use `await` here")


async def _awaited(helper: Awaitable[T]) -> T:
    return await helper
