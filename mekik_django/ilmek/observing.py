"""Lets whoever runs a graph see each node and step as it runs. A step that is replayed does not run."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Literal

Observer = Callable[[Literal["node", "step"], str], AbstractContextManager[object]]

#: It is given a node's name or a step's key, and what it returns is entered around the work.
observer: ContextVar[Observer] = ContextVar("ilmek_observer", default=lambda kind, name: nullcontext())
