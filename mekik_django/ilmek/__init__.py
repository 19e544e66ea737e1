"""A graph runtime with checkpoints, pauses and a journal of steps. It needs only the standard library."""

from . import channel
from .checkpoint import Checkpoint, Checkpointer, Entry
from .compiled import CompiledGraph, Result
from .context import Context
from .document import from_document, to_document
from .errors import (
    GraphChanged,
    IlmekError,
    InvalidGraph,
    InvalidStep,
    InvalidUpdate,
    JournalMismatch,
    NodeExited,
    OrderRefused,
    RecursionLimitError,
    StepInDoubt,
    Unstorable,
)
from .events import Event
from .graph import Graph
from .journal import idempotency_key
from .memory import InMemoryCheckpointer
from .orders import Abort, Proceed, Resume, Start
from .parts import END, START, Command, Retry, Send
from .session import Pause

__all__ = [
    "END",
    "START",
    "Abort",
    "Checkpoint",
    "Checkpointer",
    "Command",
    "CompiledGraph",
    "Context",
    "Entry",
    "Event",
    "Graph",
    "GraphChanged",
    "IlmekError",
    "InMemoryCheckpointer",
    "InvalidGraph",
    "InvalidStep",
    "InvalidUpdate",
    "JournalMismatch",
    "NodeExited",
    "OrderRefused",
    "Pause",
    "Proceed",
    "RecursionLimitError",
    "Result",
    "Resume",
    "Retry",
    "Send",
    "Start",
    "StepInDoubt",
    "Unstorable",
    "channel",
    "from_document",
    "idempotency_key",
    "to_document",
]
