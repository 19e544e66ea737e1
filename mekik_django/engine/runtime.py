"""The port through which a worker drives a graph, whatever built it. See `runtimes/registry.py`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from mekik_django.engine.ports import Environment, Storage
from mekik_django.engine.rules.records import Owner, TurnRecord
from mekik_django.engine.writing.checkpointer import TurnCheckpointer
from mekik_django.ilmek import Abort
from mekik_django.ilmek.events import Event
from mekik_django.ilmek.rehearsal import Rehearsal


@dataclass(frozen=True, slots=True)
class Run:
    """What a runtime gets for one run."""

    thread_id: str
    meta: Mapping[str, Any]
    recursion_limit: int
    abort: Abort
    #: Takes ilmek events as they happen, on the loop's thread.
    emit: Callable[[Event], None]
    checkpointer: TurnCheckpointer
    turn: TurnRecord
    #: Whether `require_budget` may ever refuse a call to a model.
    has_budget: bool
    #: Whether the app has a `reply=`, which then replaces the runtime's own reply.
    has_reply: bool
    app_name: str
    owner: Owner


@dataclass(frozen=True, slots=True)
class PausedRun:
    """What a runtime gets to look at a paused run."""

    thread_id: str
    meta: Mapping[str, Any]
    storage: Storage
    env: Environment


@dataclass(frozen=True, slots=True)
class Finished:
    state: Any
    #: What the graph says last. An app's `reply=` replaces it.
    reply: Any


@dataclass(frozen=True, slots=True)
class Paused:
    #: The payload of each open interrupt, by the runtime's own id.
    questions: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Failed:
    #: Each error with the name of the node that raised it. If the only one is a `Misfit`, the turn is left
    #: for a process whose graph has the node.
    errors: Sequence[tuple[str, BaseException]]


@dataclass(frozen=True, slots=True)
class Aborted:
    pass


Outcome = Finished | Paused | Failed | Aborted


class Runtime(Protocol):
    #: Whether the result of the app's `context=` is stored with the turn. If not, it is called on every run,
    #: and may return objects that cannot be stored.
    stores_context: bool

    @property
    def name(self) -> str: ...

    def default_input(self, text: str) -> Any:
        """The graph's input for a message, if the app has no `input=`."""

    async def start(self, input: Any, run: Run) -> Outcome:
        """Run on new input. The engine has no pause open, whatever the runtime's own state says."""

    async def resume(self, answers: Mapping[str, Any], run: Run) -> Outcome:
        """Answer every open pause, by the runtime's own ids."""

    async def proceed(self, run: Run) -> Outcome:
        """Continue a run that was cut off or failed after its first write."""

    async def rehearse(self, run: PausedRun) -> Rehearsal:
        """Find out whether `resume` would go wrong, without running a step or storing anything."""
