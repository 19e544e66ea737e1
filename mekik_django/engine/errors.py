"""The engine's own exceptions. Refusals of a caller are in `protocol.errors`."""


class UserError(Exception):
    """An error whose text is meant for the user, and is shown even with `DEBUG` off."""


class BudgetSpent(UserError):
    """A model was not called, because the owner's budget is spent. The text is the budget's `message`."""


class Misfit(Exception):
    """The stored run needs a node that this process's graph lacks. The run was left as it was."""


class StorageError(Exception):
    """Base of the errors below."""


class StorageUnavailable(StorageError):
    """The database could not be reached. The commit may or may not have happened."""


class ReadOnly(StorageUnavailable):
    """The database takes no writes, as during a failover. The commit has not happened."""


class LeaseLost(StorageError):
    """The turn now belongs to another worker, or has ended. Its old holder must stop."""
