"""Lets whoever runs a graph see each node and step as it runs. A step that is replayed does not run."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Literal

Observer = Callable[[Literal["node", "step"], str], AbstractContextManager[object]]

#: Called with a node's name or a step's key. The node or the step runs inside the context manager it returns.
observer: ContextVar[Observer] = ContextVar("ilmek_observer", default=lambda kind, name: nullcontext())
