"""A pool of threads that conversations share fairly, that says when it is full, and that holds up no exit.

`ThreadPoolExecutor` does none of the three: it serves one conversation's thousand calls before anyone else's
one, and Python waits for its threads when the process ends.
"""

import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from time import monotonic
from typing import Any, NamedTuple, ParamSpec, TypeVar

from mekik_django.engine.logs import subject

logger = logging.getLogger("mekik_django")

P = ParamSpec("P")
T = TypeVar("T")

#: A pool is full once a call has waited this long for a thread, or every thread has been busy for as long.
FULL_AFTER_SECONDS = 1
LOG_EVERY_SECONDS = 60


@dataclass(slots=True, eq=False)
class _Call:
    work: Callable[[], Any]
    future: Future[Any]
    #: The id of the call's conversation. A call outside any conversation gets a unique object as its owner.
    owner: Hashable
    #: When it began to wait, and later when it began to run.
    since: float


class Load(NamedTuple):
    busy: int
    waiting: int
    is_full: bool


class Pool(Executor):
    def __init__(self, name: str, size: int, prepare_thread: Callable[[], None] = lambda: None) -> None:
        self.name = name
        self.size = size
        #: When a few conversations hold every thread, up to this many more are started for those that hold
        #: none.
        self.spare = max(1, size // 8)
        self._prepare_thread = prepare_thread
        self._lock = threading.Lock()
        #: The owners take turns, in the order of this dictionary.
        self._waiting: dict[Hashable, deque[_Call]] = {}
        self._running: set[_Call] = set()
        self._holders: Counter[Hashable] = Counter()
        #: The inboxes of the idle threads. The last to finish is used first, so that few threads do the work
        #: and keep a database connection open.
        self._idle: list[SimpleQueue[_Call]] = []
        self._quiet_until = 0.0

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        owner = subject.get().conversation_id or object()
        call = _Call(partial(fn, *args, **kwargs), Future(), owner, monotonic())
        with self._lock:
            self._waiting.setdefault(owner, deque()).append(call)
            self._start_what_fits()
        return call.future

    def load(self) -> Load:
        """How busy the pool is. If it is full, this also logs an error, at most once a minute."""
        long_ago = monotonic() - FULL_AFTER_SECONDS
        with self._lock:
            queues = self._waiting.values()
            stuck = sum(call.since < long_ago for call in self._running)
            is_full = stuck >= self.size or any(queue[0].since < long_ago for queue in queues)
            load = Load(len(self._running), sum(map(len, queues)), is_full)
            holders = [owner for owner, _ in self._holders.most_common(3) if isinstance(owner, str)]
        if is_full and monotonic() >= self._quiet_until:
            self._quiet_until = monotonic() + LOG_EVERY_SECONDS
            logger.error(
                "The pool %r is full: %d threads are busy, and %d calls wait. Among its users are: %s",
                *(self.name, load.busy, load.waiting, ", ".join(holders) or "callers with no conversation"),
            )
        return load

    def _start_what_fits(self) -> None:
        while (owner := self._next_owner()) is not None:
            if not self._idle:
                inbox: SimpleQueue[_Call] = SimpleQueue()
                name = f"mekik-{self.name}"
                threading.Thread(target=self._serve, args=[inbox], name=name, daemon=True).start()
                self._idle.append(inbox)
            queue = self._waiting.pop(owner)
            call = queue.popleft()
            if queue:
                self._waiting[owner] = queue
            if call.future.set_running_or_notify_cancel():
                call.since = monotonic()
                self._running.add(call)
                self._holders[owner] += 1
                self._idle.pop().put(call)

    def _next_owner(self) -> Hashable | None:
        if len(self._running) < self.size:
            return next(iter(self._waiting), None)
        if len(self._running) < self.size + self.spare and len(self._holders) < self.size:
            return next((owner for owner in self._waiting if owner not in self._holders), None)
        return None

    def _serve(self, inbox: "SimpleQueue[_Call]") -> None:
        self._prepare_thread()
        while True:
            self._run(inbox.get(), inbox)

    def _run(self, call: _Call, inbox: "SimpleQueue[_Call]") -> None:
        try:
            report = partial(call.future.set_result, call.work())
        except BaseException as error:
            report = partial(call.future.set_exception, error)
        # The thread is marked idle before the caller gets the result, so that the caller's next call can use
        # it and need not start another.
        with self._lock:
            self._running.remove(call)
            self._holders[call.owner] -= 1
            if not self._holders[call.owner]:
                del self._holders[call.owner]
            self._idle.append(inbox)
            self._start_what_fits()
        report()
        # An error's traceback refers to this frame, and these two refer to the error. That would be a cycle.
        del report, call
