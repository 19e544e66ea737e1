"""Group commit: one thread writes the changes of all conversations.

It commits at once when idle, and the next transaction carries all that arrived meanwhile. A conversation
has at most one change in a transaction, and its changes keep their order. One that cannot be written
fails alone, and one that needs a row which someone else has locked waits alone. Appends have a transaction of
their own.
"""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from queue import Empty, SimpleQueue

from django.db import Error, connections

from mekik_django.conf import mekik_settings
from mekik_django.engine.errors import ReadOnly, StorageError, StorageUnavailable
from mekik_django.engine.rules import hooks
from mekik_django.engine.rules.draft import Append, Change, Draft, News
from mekik_django.engine.rules.records import ConversationRecord
from mekik_django.integration.metrics import record_commit
from mekik_django.protocol.errors import NotFound
from mekik_django.stores.tables import Tables
from mekik_django.stores.threads import Threads, resolve
from mekik_django.stores.transactions import (
    ConnectionLost,
    connected,
    is_contention,
    is_lock_timeout,
    writing,
)

MAX_JOBS = 500
LOCKED_RETRY_SECONDS = 0.02
#: After it has run into a lock, the writer spends at least so many times as long on other work.
BLOCKED_REST = 4
#: SQLite's other writers poll for the lock, and get it only if this one leaves gaps.
SQLITE_REST = 0.25
SQLITE_MIN_REST_SECONDS = 0.005


@dataclass(slots=True, eq=False)
class Job:
    conversation_id: str
    change: Change
    create: ConversationRecord | None
    client_key: str | None
    future: "asyncio.Future[Draft]"
    since: float = field(default_factory=time.monotonic)
    #: When it last ran into a lock on another row than its conversation's, such as its owner's.
    blocked_at: float = 0


@dataclass(slots=True)
class AppendJob:
    appends: Sequence[Append]
    future: "asyncio.Future[Sequence[bool]]"


Outcomes = dict[Job, Draft | Exception]


class Writer:
    def __init__(self, storage: Tables) -> None:
        self._storage = storage
        self._alias = storage.alias
        self._retry_blocked_at = 0.0
        self.threads: Threads[Job | AppendJob] = Threads(storage.alias, "writer", 1, self._work)

    def _work(self, queue: "SimpleQueue[Job | AppendJob | None]") -> None:
        waiting: list[Job] = []
        more, stuck, rest = True, False, 0.0
        while more or waiting:
            idle_since = time.monotonic()
            timeout = LOCKED_RETRY_SECONDS if stuck else 0 if waiting else None
            appending: list[AppendJob] = []
            more = _take(queue, waiting, appending, timeout) and more
            began = time.monotonic()
            if appending:
                self._append(appending)
            done = {job for batch in self._batches(waiting) for job in self._write(batch)}
            waiting = [job for job in waiting if job not in done]
            stuck = bool(waiting) and not done
            # If their drafts lived through the next commit, they would cause full garbage collections.
            del appending, done
            if connections[self._alias].vendor == "sqlite":
                rest = max(0, rest - (began - idle_since)) + (time.monotonic() - began) * SQLITE_REST
                if rest > SQLITE_MIN_REST_SECONDS:
                    time.sleep(min(rest, 0.1))
                    rest = 0

    def _batches(self, waiting: Sequence[Job]) -> Iterator[list[Job]]:
        """Of each conversation's first job. Those that were blocked take turns, one at a time."""
        firsts: dict[str, Job] = {}
        for job in waiting:
            firsts.setdefault(job.conversation_id, job)
        blocked = [job for job in firsts.values() if job.blocked_at]
        if free := [job for job in firsts.values() if not job.blocked_at]:
            yield free[:MAX_JOBS]
        if blocked and time.monotonic() >= self._retry_blocked_at:
            yield [min(blocked, key=lambda job: job.blocked_at)]

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        began = time.monotonic()
        with connected(self._alias), writing(self._alias):
            yield
        record_commit(time.monotonic() - began)

    def _append(self, jobs: Sequence[AppendJob]) -> None:
        appends = [append for job in jobs for append in job.appends]
        try:
            with self._transaction():
                batches = self._storage.conversations.advance(appends)
                stored = [(a.conversation_id, b) for a, b in zip(appends, batches, strict=True) if b]
                self._storage.history.add(stored)
        except Exception as error:
            resolve([(job.future, error) for job in jobs])
            return
        self._storage.publish([News(id, (batch,), batch.revision) for id, batch in stored])
        results = map(bool, batches)
        resolve([(job.future, list(islice(results, len(job.appends)))) for job in jobs])

    def _write(self, batch: Sequence[Job]) -> set[Job]:
        """Returns the jobs that are dealt with. The others' rows are locked by someone else."""
        outcomes = self._attempt(batch)
        # The listeners hear first, so that a committer's frames are on their way by the time it wakes.
        self._storage.publish([draft.news() for draft in outcomes.values() if isinstance(draft, Draft)])
        resolve([(job.future, outcome) for job, outcome in outcomes.items()])
        return set(outcomes)

    def _attempt(self, batch: Sequence[Job], *, again: bool = True) -> Outcomes:
        committing, began = False, time.monotonic()
        try:
            with self._transaction():
                outcomes = self._decide(batch)
                self._storage.save([outcome for outcome in outcomes.values() if isinstance(outcome, Draft)])
                committing = True
        except Exception as error:
            if is_lock_timeout(error):
                return self._in_halves(batch) if len(batch) > 1 else self._set_aside(batch[0], began)
            # Before COMMIT was sent, nothing can have been stored, so a new connection may try again.
            is_undone = isinstance(error, ConnectionLost | ReadOnly) and not committing
            if again and (is_undone or is_contention(error)):
                return self._attempt(batch, again=False)
            if is_undone and type(error) is ConnectionLost and self._reachable():
                # The batch itself breaks connections, as a row above MariaDB's packet limit does.
                refused = StorageError(f"the database refused the write: {error}")
                return self._in_halves(batch) if len(batch) > 1 else {batch[0]: refused}
            if isinstance(error, StorageUnavailable) or is_contention(error):
                return {job: StorageUnavailable(str(error)) for job in batch}
            return self._in_halves(batch) if len(batch) > 1 else {batch[0]: error}
        return outcomes

    def _in_halves(self, batch: Sequence[Job]) -> Outcomes:
        middle = len(batch) // 2
        return self._attempt(batch[:middle]) | self._attempt(batch[middle:])

    def _set_aside(self, job: Job, began: float) -> Outcomes:
        job.blocked_at = now = time.monotonic()
        self._retry_blocked_at = now + max(LOCKED_RETRY_SECONDS, BLOCKED_REST * (now - began))
        return _unless_waiting(job)

    def _reachable(self) -> bool:
        try:
            with connected(self._alias):
                return True
        except StorageUnavailable:
            return False

    def _decide(self, batch: Sequence[Job]) -> Outcomes:
        store = self._storage.conversations
        ids = [job.conversation_id for job in batch if job.create is None]
        rows = store.lock(ids, wait=False, guard=True) if ids else {}
        absent = [id for id in ids if id not in rows]
        locked = store.heads(absent) if absent else {}
        now = next(iter(rows.values()))[1] if rows else store.now(guard=True)
        new_keys = store.not_accepted(
            {job.conversation_id: job.client_key for job in batch if job.client_key}
        )
        outcomes: Outcomes = {}
        for job in batch:
            if job.conversation_id in locked:
                outcomes |= _unless_waiting(job)
            elif job.create:
                outcomes[job] = self._draft(job, replace(job.create), now)
            elif job.conversation_id in rows:
                outcomes[job] = self._draft(
                    job, *rows[job.conversation_id], new_keys.get(job.conversation_id)
                )
            else:
                outcomes[job] = NotFound("no such conversation")
        return outcomes

    def _draft(
        self, job: Job, conversation: ConversationRecord, now: int, new_client_key: str | None = None
    ) -> Draft | Exception:
        draft = Draft(
            self._storage,
            conversation,
            now,
            created=bool(job.create),
            new_client_key=new_client_key,
            committer=job.future.get_loop(),
        )
        try:
            hooks.apply(job.change, draft, mekik_settings().event_handlers)
        except Error:
            raise  # The transaction itself may be broken.
        except Exception as refusal:
            return refusal
        return draft


def _unless_waiting(job: Job) -> Outcomes:
    """For a job that needs a locked row. It has no outcome until its patience ends."""
    if time.monotonic() - job.since > 2 * mekik_settings().lease_seconds:
        return {job: StorageUnavailable("another transaction keeps a row locked that the write needs")}
    return {}


def _take(
    queue: "SimpleQueue[Job | AppendJob | None]",
    waiting: list[Job],
    appending: list[AppendJob],
    timeout: float | None,
) -> bool:
    """Move the queued jobs to the two lists. Returns `False` when told to stop."""
    try:
        job = queue.get(timeout=timeout)
        while job:
            if isinstance(job, Job):
                waiting.append(job)
            else:
                appending.append(job)
            job = queue.get_nowait()
    except Empty:
        return True
    return False
