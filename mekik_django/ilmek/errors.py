"""Every error that the runtime raises itself. A node's `Retry` does not apply to them."""


class IlmekError(Exception):
    """The base of the runtime's errors."""


class InvalidGraph(IlmekError):
    """The graph, or the document that describes it, is not well formed."""


class InvalidUpdate(IlmekError):
    """An update or a route named a channel or a node that the graph lacks, or had the wrong shape."""


class InvalidStep(IlmekError):
    """A step or an interrupt was used where it could not be recorded and replayed correctly."""


class OrderRefused(IlmekError):
    """The thread is in no state for this input or these answers. It was left as it was."""


class GraphChanged(IlmekError):
    """The stored run needs a node that the graph no longer has."""


class JournalMismatch(IlmekError):
    """Strict mode: a node finished without asking for a step that an earlier pass recorded."""


class NodeExited(IlmekError):
    """A node raised `SystemExit`, or a `CancelledError` that no abort caused. That is the `__cause__`."""


class RecursionLimitError(IlmekError):
    """The run needed more supersteps than its limit allows."""


class StepInDoubt(IlmekError):
    """An `at_most_once` step started earlier and left no result, so its effect may have happened."""


class Unstorable(IlmekError):
    """A value has no stored form."""
