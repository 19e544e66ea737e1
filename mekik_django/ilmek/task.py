"""One task of a superstep: enter its node, retry it, and keep what came of it."""

import asyncio
import weakref
from collections.abc import Mapping
from typing import Any

from . import codec
from .checkpoint import Checkpoint, Task
from .context import Context, find_context
from .errors import IlmekError, NodeExited
from .events import describe
from .journal import Journal
from .observing import observer
from .parts import Command, Send
from .plan import check_targets, check_update
from .session import Session, Unwind


class TaskRun:
    """One task. After `run`, one of `error`, `pending` and `update` says how it ended.

    None of them is set if the run is stopping.
    """

    def __init__(self, session: Session, checkpoint: Checkpoint, task: Task) -> None:
        self.node = task.node
        self.id = checkpoint.task_id(task.key)
        self.update: Mapping[str, Any] = {}
        self.goto: list[str | Send] | None = None
        self.pending: list[dict[str, Any]] = []
        self.error: Exception | None = None
        self._session = session
        self._checkpoint = checkpoint
        self._task = task

    async def run(self, *, fresh: bool) -> None:
        """`fresh` says that this run planned the task, so that its journal is known to be empty."""
        session = self._session
        try:
            session.send("node_start", node=self.node, taskId=self.id)
            entries: dict[str, str] = {}
            if not fresh:
                entries.update(await session.stored(session.store.read_journal(session.thread_id, self.id)))
            await self._attempts(entries)
        except KeyboardInterrupt:
            raise
        except BaseException as raised:
            self.error = as_error(raised, stopping=session.stopping)
            if self.error is not None:
                session.send("node_error", node=self.node, error=describe(self.error))

    async def _attempts(self, entries: dict[str, str]) -> None:
        session = self._session
        retry = session.shape.nodes[self.node].retry
        if retry is not None:
            delay = retry.backoff
            for attempt in range(1, retry.max_attempts):
                try:
                    return await self._enter(entries)
                except Exception as error:
                    futile = session.stopping or isinstance(error, IlmekError)
                    if futile or (retry.retry_on is not None and not retry.retry_on(error)):
                        raise
                    session.send("node_retry", node=self.node, attempt=attempt, error=describe(error))
                await asyncio.sleep(min(delay, retry.max_backoff))
                delay *= retry.factor
        await self._enter(entries)

    async def _enter(self, entries: dict[str, str]) -> None:
        session, checkpoint, task = self._session, self._checkpoint, self._task
        if session.stopping:
            return
        journal = self._open_journal(entries)
        state = codec.loads(checkpoint.state if task.input is None else task.input)
        ctx = Context(
            session,
            node=self.node,
            task_id=self.id,
            task_key=task.key,
            step_index=checkpoint.step,
            state=state,
            journal=journal,
        )
        # The reference is weak because a cancelled asyncio timer keeps its context variables until it is due,
        # and would keep `ctx` and the whole state alive with them.
        find_context.set(weakref.ref(ctx))
        result = None
        try:
            with observer.get()("node", self.node):
                result = await session.call(session.shape.nodes[self.node].fn, state, ctx)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as raised:
            error = as_error(raised, stopping=session.stopping or bool(journal.questions))
            if error is not None or not journal.questions:
                await journal.close()
                if error is None:
                    raise
                raise error from error.__cause__
        await journal.close()
        if journal.questions:
            self.pending = [
                {
                    "id": f"{task.key}:{key}",
                    "taskId": self.id,
                    "node": self.node,
                    "key": key,
                    "payload": asked,
                }
                for key, asked in journal.questions.items()
            ]
        elif not session.stopping:
            if session.shape.strict and entries:
                journal.check_all_asked()
            self._accept(result)

    def _open_journal(self, entries: dict[str, str]) -> Journal:
        return Journal(self._session, self.id, entries)

    def _accept(self, result: Any) -> None:
        session = self._session
        if isinstance(result, Command):
            if result.goto is not None:
                self.goto = check_targets(session.shape, result.goto)
            result = result.update
        self.update = check_update(session.shape, result)
        session.send("node_end", node=self.node, update=self.update)


def as_error(raised: BaseException, *, stopping: bool) -> Exception | None:
    """Return the failure in what user code raised, or `None` if it only unwound for a pause or a stop."""
    if isinstance(raised, BaseExceptionGroup):
        errors = [error for each in raised.exceptions if (error := as_error(each, stopping=stopping))]
        if len(errors) > 1:
            return ExceptionGroup("; ".join(map(describe, errors)), errors)
        return errors[0] if errors else None
    if isinstance(raised, Exception):
        return raised
    if stopping and isinstance(raised, Unwind | asyncio.CancelledError):
        return None
    exited = NodeExited(f"the node raised {raised!r}")
    exited.__cause__ = raised
    return exited
