"""Enter the nodes of a paused superstep as a resume would, but run no step and store nothing."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import fit
from .checkpoint import Checkpoint, Entry
from .events import describe
from .journal import Journal, _Step
from .memory import InMemoryCheckpointer
from .parts import Shape
from .session import Pause, RunSync, Session
from .task import TaskRun


@dataclass
class Rehearsal:
    #: Why a resume would go wrong, a sentence each.
    faults: list[str] = field(default_factory=list)
    #: What cannot be known without running a step.
    doubts: list[str] = field(default_factory=list)
    #: The payload of each open interrupt that was asked again, by its id.
    questions: dict[str, Any] = field(default_factory=dict)


class _DryJournal(Journal):
    """A journal that runs nothing. At a step that has no record, it stops the node as a pause would."""

    def __init__(self, session: Session, task_id: str, entries: dict[str, str]) -> None:
        super().__init__(session, task_id, entries)
        self.unrecorded: list[str] = []

    async def _perform(self, step: _Step, fn: Callable[[], Any], *, mark: bool) -> BaseException | None:
        self.unrecorded.append(step.key)
        self.questions[step.key] = None
        return Pause(step.key)


class _DryTask(TaskRun):
    def _open_journal(self, entries: dict[str, str]) -> Journal:
        self.journal = _DryJournal(self._session, self.id, entries)
        return self.journal


async def rehearse(
    shape: Shape, checkpoint: Checkpoint, entries: Sequence[Entry], meta: Mapping[str, Any], run_sync: RunSync
) -> Rehearsal:
    if reason := fit.misfit(shape, checkpoint):
        return Rehearsal([f"{reason}: give the node that took its place was=..."])
    checkpoint, _ = fit.fitted(shape, checkpoint)
    copy = InMemoryCheckpointer()
    await copy.put(checkpoint, entries=entries)
    session = Session(
        shape,
        thread_id=checkpoint.thread_id,
        checkpointer=copy,
        on_event=lambda event: None,
        meta=meta,
        recursion_limit=1,
        abort=None,
        run_sync=run_sync,
    )
    found = Rehearsal()
    tasks = [_DryTask(session, checkpoint, task) for task in checkpoint.next]
    try:
        await asyncio.gather(*(task.run(fresh=False) for task in tasks))
    finally:
        session.close()
    for task in tasks:
        _judge(
            task, {each["key"]: each["id"] for each in checkpoint.pending if each["taskId"] == task.id}, found
        )
    return found


def _judge(task: _DryTask, open_ids: Mapping[str, str], found: Rehearsal) -> None:
    node = f"the node {task.node!r}"
    if task.error is not None:
        found.faults.append(f"{node} raises {type(task.error).__name__}: {describe(task.error)}")
        return
    new_steps = task.journal.unrecorded
    asked = {key: payload for key, payload in task.journal.questions.items() if key not in new_steps}
    found.questions |= {open_ids[key]: payload for key, payload in asked.items() if key in open_ids}
    # A step that paused inside has no record yet, though the steps before its question have. The rehearsal
    # cannot enter it, so those do not count as missed.
    inside_new = tuple(f"{key}/" for key in new_steps)
    missed = [key for key in task.journal.not_asked() if not key.startswith(inside_new)]
    if missed and new_steps:
        found.faults.append(
            f"{node} comes to the unrecorded step {_listed(new_steps)} before the recorded "
            f"{_listed(missed)}: if a key was changed, its step would run again"
        )
    elif new_steps:
        found.doubts.append(
            f"{node} was followed only up to the step {_listed(new_steps)}, which has no record"
        )
    elif asked.keys() != open_ids.keys():
        found.faults.append(f"{node} asks {_listed(asked)}, where the open question is {_listed(open_ids)}")
    elif missed:
        found.faults.append(f"{node} no longer comes to the recorded step {_listed(missed)}")


def _listed(keys: Sequence[str] | Mapping[str, Any]) -> str:
    return ", ".join(map(repr, keys)) or "nothing"
