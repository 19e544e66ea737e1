"""One run of a thread: carry out the order, then take supersteps until nothing is planned.

Each change of the thread is a single `put`, so a crash leaves it before or after that change. A superstep
that fails or is aborted puts nothing, and leaves its journals for `Proceed`.
"""

import asyncio
import time
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import replace
from typing import Any

from . import codec, fit, plan
from .checkpoint import Checkpoint, Entry, Task
from .context import Context
from .errors import GraphChanged, InvalidUpdate, OrderRefused, RecursionLimitError
from .events import Event, describe
from .journal import answer_entry
from .orders import Order, Resume, Start
from .parts import END, START, Edge, Send
from .plan import Blamed
from .session import Session, new_id
from .task import TaskRun, as_error

#: The `next` of a checkpoint for new input, until the guards and routers of START have chosen the first
#: nodes.
_UNROUTED = (Task(START, START),)


class _Stopped(Exception):
    """The run was aborted."""


class Run:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._shape = session.shape
        self._limit = session.remaining_steps
        #: The stored channels that this graph lacks. Another version may need them, so every put keeps them.
        self._unknown_channels: dict[str, Any] = {}

    async def drive(self, order: Order, checkpoint_id: str | None) -> Event:
        session = self._session
        try:
            session.send("run_start")
            try:
                ending = await self._carry_out(order, checkpoint_id)
            except _Stopped:
                ending = {"status": "aborted", "reason": session.abort.reason}
            except Blamed as blamed:
                ending = _failed(blamed.errors)
            except Exception as error:
                ending = _failed([(self._shape.name, error)])
            return session.send("run_end", **ending)
        finally:
            session.close()

    async def _carry_out(self, order: Order, checkpoint_id: str | None) -> dict[str, Any]:
        session = self._session
        last = await session.store.get(session.thread_id)
        forked = checkpoint_id is not None and (last is None or last.id != checkpoint_id)
        if forked:
            last = await session.store.get(session.thread_id, checkpoint_id)
            if last is None:
                raise OrderRefused(f"the thread {session.thread_id!r} has no checkpoint {checkpoint_id!r}")
        if last is not None:
            last, self._unknown_channels = fit.fitted(self._shape, last)
        if isinstance(order, Start):
            return await self._supersteps(await self._start(last, order.input), fresh=True)
        if last is None:
            raise OrderRefused(f"the thread {session.thread_id!r} has never run: start it with input")
        parent_id = last.id
        if forked:
            last = _fork(last)
        changed = fit.misfit(self._shape, last)
        entries = _answers(last, order.answers) if isinstance(order, Resume) else []
        if last.pending and (entries or changed):
            last = _child(last, pending=(), parent_id=parent_id)
            await self._put(last, entries=entries, drop_journals=forked)
        elif forked:
            await self._put(last, drop_journals=True)
        if changed:
            raise GraphChanged(f"{changed}: start again with new input")
        return await self._supersteps(last, fresh=False)

    async def _start(self, last: Checkpoint | None, given: Mapping[str, Any] | None) -> Checkpoint:
        shape = self._shape
        # A pause in a node that is gone can never be resumed, so it must not block new input.
        if last is not None and last.pending and not fit.misfit(shape, last):
            raise OrderRefused(f"the thread is paused: answer {_ids(last)} before giving it new input")
        try:
            update = plan.check_update(shape, given)
        except InvalidUpdate as error:
            raise Blamed((START, error)) from error
        before = codec.loads(shape.defaults if last is None else last.state)
        state = plan.reduce(shape, before, [(START, update)])
        fixed = self._fixed_targets(START)
        identity = new_id()
        checkpoint = Checkpoint(
            id=identity,
            parent_id=None if last is None else last.id,
            thread_id=self._session.thread_id,
            plan_id=identity,
            state=state,
            next=_UNROUTED if fixed is None else plan.order(shape, [(START, name) for name in fixed]),
            pending=(),
            written=(),
            step=0,
            time=time.time(),
        )
        await self._put(checkpoint, drop_journals=True)
        return checkpoint

    async def _supersteps(self, checkpoint: Checkpoint, *, fresh: bool) -> dict[str, Any]:
        session = self._session
        if checkpoint.next == _UNROUTED:
            targets = await self._route(START, checkpoint, checkpoint.state)
            checkpoint = _child(checkpoint, next=plan.order(self._shape, [(START, to) for to in targets]))
            await self._put(checkpoint)
        while checkpoint.next and not checkpoint.pending:
            self._check_not_stopped()
            if session.remaining_steps <= 0:
                error = RecursionLimitError(
                    f"the run reached its recursion limit of {self._limit} supersteps: "
                    "end the loop, or raise recursion_limit"
                )
                raise Blamed((checkpoint.next[0].node, error))
            checkpoint = await self._superstep(checkpoint, fresh=fresh)
            session.remaining_steps -= 1
            fresh = True
        if checkpoint.pending:
            session.send("interrupt", pending=list(checkpoint.pending))
            return {"status": "interrupted", "pending": list(checkpoint.pending)}
        return {"status": "done", "state": checkpoint.channels, "written": list(checkpoint.written)}

    async def _superstep(self, checkpoint: Checkpoint, *, fresh: bool) -> Checkpoint:
        session = self._session
        session.send("step_start", step=checkpoint.step, tasks=[task.key for task in checkpoint.next])
        tasks = [TaskRun(session, checkpoint, task) for task in checkpoint.next]
        await self._together([task.run(fresh=fresh) for task in tasks])
        if errors := [(task.node, task.error) for task in tasks if task.error is not None]:
            raise Blamed(*errors)
        if pending := tuple(each for task in tasks for each in task.pending):
            checkpoint = _child(checkpoint, pending=pending)
            await self._put(checkpoint)
            return checkpoint

        state = plan.reduce(self._shape, checkpoint.channels, [(task.node, task.update) for task in tasks])
        targets = [(task.node, target) for task in tasks for target in task.goto or ()]
        # A node is routed once, however many tasks it had. Each would see the same state, and repeat the
        # sends.
        for node in dict.fromkeys(task.node for task in tasks if task.goto is None):
            targets += [(node, target) for target in await self._route(node, checkpoint, state)]
        targets.sort(key=lambda pair: self._shape.rank[pair[0]])
        written = dict.fromkeys([*checkpoint.written, *(name for task in tasks for name in task.update)])
        checkpoint = _child(
            checkpoint,
            state=state,
            next=plan.order(self._shape, targets),
            written=tuple(written),
            step=checkpoint.step + 1,
        )
        await session.store.put(self._whole(checkpoint), drop_journals=True)
        session.send("state", channels=checkpoint.channels)
        session.send("checkpoint", id=checkpoint.id)
        return checkpoint

    async def _together(self, coroutines: Sequence[Coroutine[Any, Any, None]]) -> None:
        """Run user code in asyncio tasks, so that an abort can cancel it without cancelling the run."""
        session = self._session
        tasks = [session.loop.create_task(coroutine) for coroutine in coroutines]
        session.cancellable.update(tasks)
        await asyncio.wait(tasks)
        session.cancellable.difference_update(tasks)
        for task in tasks:
            if not task.cancelled():
                task.result()
        self._check_not_stopped()
        if any(task.cancelled() for task in tasks):
            # Cancelled from elsewhere, as at the loop's shutdown, maybe before it began: commit nothing.
            raise RuntimeError("a task of the run was cancelled from outside")

    def _check_not_stopped(self) -> None:
        if self._session.failure is not None:
            raise self._session.failure
        if self._session.abort.is_set:
            raise _Stopped

    def _fixed_targets(self, node: str) -> list[str | Send] | None:
        """Return the node's successors, or `None` if a guard or a router has a say."""
        targets: list[str | Send] = []
        for link in self._shape.exits.get(node, ()):
            if not isinstance(link, Edge) or link.when is not None:
                return None
            if link.target != END:
                targets.append(link.target)
        return targets

    async def _route(self, node: str, checkpoint: Checkpoint, state_text: str) -> list[str | Send]:
        if (fixed := self._fixed_targets(node)) is not None:
            return fixed
        session, state = self._session, codec.loads(state_text)
        task_id = checkpoint.task_id(node)
        ctx = Context(
            session, node=node, task_id=task_id, step_index=checkpoint.step, state=state, journal=None
        )
        targets: list[str | Send] = []

        async def choose() -> None:
            try:
                for link in self._shape.exits[node]:
                    if not isinstance(link, Edge):
                        targets.extend(
                            plan.check_targets(self._shape, await session.call(link.fn, state, ctx))
                        )
                    elif link.when is None or await session.call(link.when, state, ctx):
                        targets.extend(plan.check_targets(self._shape, link.target))
            except KeyboardInterrupt:
                raise
            except BaseException as raised:
                if (error := as_error(raised, stopping=session.stopping)) is not None:
                    raise Blamed((node, error)) from raised

        await self._together([choose()])
        return targets

    async def _put(
        self, checkpoint: Checkpoint, *, entries: Sequence[Entry] = (), drop_journals: bool = False
    ) -> None:
        await self._session.store.put(self._whole(checkpoint), entries=entries, drop_journals=drop_journals)
        self._session.send("checkpoint", id=checkpoint.id)

    def _whole(self, checkpoint: Checkpoint) -> Checkpoint:
        """The checkpoint as it is stored: with the channels that this graph lacks put back."""
        if not self._unknown_channels:
            return checkpoint
        return replace(checkpoint, state=codec.dumps(checkpoint.channels | self._unknown_channels))


def _child(parent: Checkpoint, **changes: Any) -> Checkpoint:
    """Return the checkpoint after `parent`. A new `next` is a new plan, with new task ids."""
    identity = new_id()
    plan_id = identity if "next" in changes else parent.plan_id
    changes.setdefault("parent_id", parent.id)
    return replace(parent, id=identity, plan_id=plan_id, time=time.time(), **changes)


def _fork(old: Checkpoint) -> Checkpoint:
    """Plan an old checkpoint's tasks again, under new task ids.

    The journals of the old ids are gone, and their idempotency keys have been used.
    """
    fork = _child(old, next=old.next)
    task_ids = {old.task_id(task.key): fork.task_id(task.key) for task in old.next}
    return replace(fork, pending=tuple({**each, "taskId": task_ids[each["taskId"]]} for each in old.pending))


def _answers(checkpoint: Checkpoint, answers: Mapping[str, Any]) -> list[Entry]:
    if not checkpoint.pending:
        raise OrderRefused("the thread is not paused, so there is nothing to answer")
    if answers.keys() != {each["id"] for each in checkpoint.pending}:
        raise OrderRefused(f"answer exactly the open interrupts, {_ids(checkpoint)}, not {list(answers)!r}")
    return [answer_entry(each["taskId"], each["key"], answers[each["id"]]) for each in checkpoint.pending]


def _ids(checkpoint: Checkpoint) -> str:
    return ", ".join(repr(each["id"]) for each in checkpoint.pending)


def _failed(errors: Sequence[tuple[str, Exception]]) -> dict[str, Any]:
    return {
        "status": "error",
        "errors": [[node, describe(error)] for node, error in errors],
        "exceptions": [error for _, error in errors],
    }
