"""One pass of a node over its task's journal: steps and interrupts.

A *pass* is one run of the node's function. Its n-th use of a key, counting from 0, is stored as `<key>#<n>`.
Inside another step it is `<outer key>/<key>#<n>`, so that when a recorded step is skipped, the steps inside
it change no other step's number.

A *branch* is an asyncio task that the node started, as `gather` does. Branches may reach their steps in a
different order on each pass, so after its first step a branch numbers its keys by itself. They are stored as
`<the branch's first key>><key>#<n>`.

The first character of an entry says what it holds. A step runs in an asyncio task of its own, so that it can
finish and be recorded even if its caller is cancelled.
"""

import asyncio
import hashlib
import inspect
import re
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from . import codec
from .checkpoint import Entry
from .errors import InvalidStep, JournalMismatch, StepInDoubt, Unstorable
from .observing import observer
from .parts import is_async
from .session import Pause, Session, StorageFailed, call_plain

_VALUE = "="  # The value follows. If the step used `ctx.count`, a line with those counts follows it.
_STARTED = "?"  # An `at_most_once` step began.
_UNSTORABLE = "!"  # The step ran, but its result could not be stored. The error's message follows.

#: Marks the key of a step or an interrupt that another framework's loop makes, in an order and from tasks of
#: its own choosing. Such a key belongs to no branch, and a pass may skip it. If its step raises, the next
#: attempt gets the same number.
FREE = "$mekik:"

#: Finds text in a user's key that would pass for an outer step's or a branch's prefix, so that it is escaped.
_LOOKS_NESTED = re.compile(r"(#\d+%*)([/>])")


@dataclass(slots=True)
class _Step:
    journal: "Journal"
    #: The key as it was given, and as it is numbered in the journal.
    name: str
    key: str
    outer: "_Step | None"
    atomic: bool
    #: These two are inherited from the enclosing steps. An abort lets a `protected` step finish.
    at_most_once: bool
    protected: bool
    counts: Counter[str] = field(default_factory=Counter)
    task: object = None


@dataclass(frozen=True, slots=True)
class _Branch:
    """An asyncio task that a node or a step started. It becomes a branch at its first step or interrupt."""

    parent: "Journal | _Step"
    task: object
    prefix: str


_current: ContextVar[_Step | None] = ContextVar("ilmek_step", default=None)
_branch: ContextVar[_Branch | None] = ContextVar("ilmek_branch", default=None)


def idempotency_key() -> str:
    """Return 64 hex digits that are the same each time this step runs, and differ for any other."""
    step = _current.get()
    if step is None:
        raise InvalidStep("idempotency_key() works only inside a step: call it in the function given to one")
    return hashlib.sha256(codec.dumps([step.journal.task_id, step.key]).encode()).hexdigest()


def in_step() -> bool:
    return _current.get() is not None


def answer_entry(task_id: str, key: str, answer: Any) -> Entry:
    return Entry(task_id, key, _VALUE + codec.dumps(answer))


class Journal:
    def __init__(self, session: Session, task_id: str, entries: dict[str, str]) -> None:
        self.task_id = task_id
        #: The payloads of unanswered interrupts, by key. The task pauses even if the node caught the `Pause`.
        self.questions: dict[str, Any] = {}
        self.task = _running_task()
        self._session = session
        self._entries = entries
        self._uses: dict[str, int] = {}
        self._counts: dict[str, int] = {}
        self._asked: set[str] = set()
        self._replayed: list[str] = []
        self._running: set[asyncio.Task[Any]] = set()
        self._closed = False

    def count(self, kind: str, amount: int = 1) -> int:
        number = self._counts.get(kind, 0)
        self._counts[kind] = number + amount
        step = self._outer()
        while step is not None:
            step.counts[kind] += amount
            step = step.outer
        return number

    def interrupt(self, payload: Any, key: str) -> tuple[str, Any]:
        """Return the numbered key and its answer, or raise `Pause` if there is no answer yet."""
        outer = self._outer()
        self._admit(outer)
        if not self._session.can_pause:
            raise InvalidStep(f"the interrupt {key!r} needs a checkpointer: pass one to the run")
        if outer is not None and outer.at_most_once:
            raise InvalidStep(
                f"the interrupt {key!r} is inside an at_most_once step, which could not be entered again "
                "with the answer: ask before the step"
            )
        key = self._claim(key, outer)
        if key in self._entries:
            return key, self._replay(key)
        try:
            self.questions[key] = codec.copy(payload)
        except Unstorable as error:
            raise Unstorable(f"the payload of the interrupt {key!r}: {error}") from error
        raise Pause(key)

    async def step(
        self, key: str, fn: Callable[[], Any], *, atomic: bool, at_most_once: bool, cancellable: bool
    ) -> Any:
        session, outer = self._session, self._outer()
        self._admit(outer)
        if not callable(fn):
            raise InvalidStep(f"the step {key!r} needs a function, not its result: pass `lambda: ...`")
        if atomic and is_async(fn):
            raise _not_plain(key)
        name, key = key, self._claim(key, outer)
        if key in self._entries:
            return self._replay(key)
        if asyncio.get_running_loop() is not session.loop:
            raise InvalidStep(f"the step {key!r} was called from another event loop: use an `async def` node")
        step = _Step(
            self,
            name.replace(FREE, ""),
            key,
            outer,
            atomic=atomic,
            at_most_once=at_most_once or (outer is not None and outer.at_most_once),
            protected=atomic or not cancellable or (outer is not None and outer.protected),
        )
        work = session.loop.create_task(self._perform(step, fn, mark=at_most_once))
        for group in (self._running, session.protected if step.protected else session.cancellable):
            group.add(work)
            work.add_done_callback(group.discard)
        error = await self._wait(step, work)
        if error is not None:
            if FREE in name:
                self._give_back(key)
            raise error
        return self._read(key)[0]

    async def close(self) -> None:
        """Start no more steps, and wait for those that `gather` or a timeout left running."""
        self._closed = True
        while self._running:
            try:
                await asyncio.wait(self._running)
                await asyncio.sleep(0)  # Let the steps' callers run first, so that they can emit the results.
            except asyncio.CancelledError:
                if self._session.ended:
                    raise

    def not_asked(self) -> list[str]:
        """The recorded keys that this pass has not come to."""
        inside_replayed = tuple(f"{key}/" for key in self._replayed)
        return [k for k in self._entries if k not in self._asked and not k.startswith(inside_replayed)]

    def would_replay(self, key: str) -> bool:
        """Whether the next step under this key has a record."""
        name = self._full_name(key, self._outer())
        return f"{name}#{self._uses.get(name, 0)}" in self._entries

    def check_all_asked(self) -> None:
        if missed := [key for key in self.not_asked() if FREE not in key]:
            raise JournalMismatch(
                f"the node finished without asking for {', '.join(map(repr, sorted(missed)))}, "
                "which an earlier pass recorded: choose a node's path only from its state and its steps"
            )

    def _outer(self) -> _Step | None:
        step = _current.get()
        return step if step is not None and step.journal is self else None

    def _admit(self, outer: _Step | None) -> None:
        """Raise unless a new step or interrupt may begin.

        After an abort, one may still begin inside a protected step, which has to be able to finish.
        """
        session = self._session
        if session.failure is not None:
            raise StorageFailed
        if outer is not None and outer.atomic:
            raise InvalidStep(f"the atomic step {outer.key!r} cannot hold another step or an interrupt")
        if outer is None and self._closed:
            raise asyncio.CancelledError
        if session.ended or (session.abort.is_set and not (outer is not None and outer.protected)):
            raise asyncio.CancelledError

    def _full_name(self, name: str, outer: _Step | None) -> str:
        """`name` with the prefix of the branch or the step that uses it."""
        name, branch = _LOOKS_NESTED.sub(r"\1%\2", name), _branch.get()
        if branch is not None and branch.parent is (outer or self) and FREE not in name:
            return branch.prefix + name
        return name if outer is None else f"{outer.key}/{name}"

    def _claim(self, name: str, outer: _Step | None) -> str:
        """Return the numbered key for this use of `name`."""
        parent, branch, task = outer or self, _branch.get(), _running_task()
        is_free = FREE in name
        name = self._full_name(name, outer)
        number = self._uses.get(name, 0)
        self._uses[name] = number + 1
        key = f"{name}#{number}"
        self._asked.add(key)
        if not is_free and task is not parent.task and (branch is None or branch.task is not task):
            _branch.set(_Branch(parent, task, f"{key}>"))
        return key

    def _give_back(self, key: str) -> None:
        """Let the next use of the key have this number again, unless a later number has been taken."""
        name, _, number = key.rpartition("#")
        if self._uses[name] == int(number) + 1:
            self._uses[name] -= 1

    def _replay(self, key: str) -> Any:
        self._replayed.append(key)
        value, counts = self._read(key)
        # Skip the numbers that the step took when it ran, or later callers would get them a second time.
        for kind, amount in counts.items():
            self.count(kind, amount)
        return value

    def _read(self, key: str) -> tuple[Any, dict[str, int]]:
        text = self._entries[key]
        if text == _STARTED:
            raise StepInDoubt(
                f"the at_most_once step {key!r} started earlier and left no result, so it is not run again: "
                "check whether its effect happened"
            )
        if text.startswith(_UNSTORABLE):
            raise Unstorable(codec.loads(text.removeprefix(_UNSTORABLE)))
        value, _, counts = text.removeprefix(_VALUE).partition("\n")
        return codec.loads(value), codec.loads(counts) if counts else {}

    async def _wait(self, step: _Step, work: asyncio.Task[BaseException | None]) -> BaseException | None:
        """Wait for the step's task. An abort's cancellation is held back until a protected step has ended."""
        session = self._session
        deferred = 0
        while not work.done():
            try:
                await asyncio.wait([work])
            except asyncio.CancelledError:
                if not step.protected:
                    if not session.stopping:  # A session that is stopping has cancelled the step already.
                        work.cancel()
                    raise
                if session.ended or not session.stopping:
                    raise  # A timeout or a task group gave up. The step goes on, and `close` waits for it.
                deferred += 1
        if deferred and (caller := asyncio.current_task()):
            caller.uncancel()
            caller.cancel()  # This takes effect at the caller's next await, so it gets the value first.
        return work.result()

    async def _perform(self, step: _Step, fn: Callable[[], Any], *, mark: bool) -> BaseException | None:
        """Run and record the step. An error is returned, because a `SystemExit` in a task stops the loop."""
        session = self._session
        _current.set(step)
        step.task = _running_task()
        try:
            await session.stored(session.store.before_step(session.thread_id))
            if mark:
                await self._write(step.key, _STARTED)
            if session.stopping:
                try:
                    self._admit(step.outer)
                except asyncio.CancelledError:
                    if mark and not session.ended:
                        await self._write(step.key, None)  # It never began, so nothing is in doubt.
                    raise
            with observer.get()("step", step.name):
                if step.atomic:
                    await self._perform_atomically(step, fn)
                    return None
                value = await session.call(fn)
            try:
                text = _value_text(step, value)
            except Unstorable as error:
                text = _UNSTORABLE + codec.dumps(str(error))
            await self._write(step.key, text)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return error
        return None

    async def _perform_atomically(self, step: _Step, fn: Callable[[], Any]) -> None:
        session = self._session
        raised: list[Exception] = []

        def work() -> Entry:
            try:
                value = call_plain(fn)
                if inspect.isawaitable(value):
                    if inspect.iscoroutine(value):
                        value.close()
                    raise _not_plain(step.key)
                return Entry(self.task_id, step.key, _value_text(step, value))
            except Exception as error:
                raised.append(error)
                raise

        try:
            entry = await session.store.atomically(session.thread_id, work)
        except Exception as error:
            # The step's own error is told from the storage's by its type, and not by identity, because
            # asyncio replaces a `TimeoutError` that crosses threads with a copy.
            if raised and type(error) is type(raised[-1]):
                raise
            raise session.fail(error) from error
        self._note(entry)

    async def _write(self, key: str, text: str | None) -> None:
        session, entry = self._session, Entry(self.task_id, key, text)
        await session.stored(session.store.write_journal(session.thread_id, entry))
        self._note(entry)

    def _note(self, entry: Entry) -> None:
        if entry.value is None:
            del self._entries[entry.key]
        else:
            self._entries[entry.key] = entry.value


def _running_task() -> object:
    try:
        return asyncio.current_task()
    except RuntimeError:  # A thread with no loop.
        return None


def _value_text(step: _Step, value: Any) -> str:
    try:
        text = _VALUE + codec.dumps(value)
    except Unstorable as error:
        raise Unstorable(f"the result of the step {step.key!r}: {error}; return plain data") from error
    return f"{text}\n{codec.dumps(step.counts)}" if step.counts else text


def _not_plain(key: str) -> InvalidStep:
    return InvalidStep(f"the atomic step {key!r} must be a plain `def`, since a transaction cannot await")
