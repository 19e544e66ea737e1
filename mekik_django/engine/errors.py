"""What can go wrong between the engine and its storage. Refusals of a caller are in `protocol.errors`."""


class StorageError(Exception):
    """Base of the errors below."""


class StorageUnavailable(StorageError):
    """The database could not be reached. The commit may or may not have happened."""


class LeaseLost(StorageError):
    """The turn now belongs to another node, or has ended. Its old holder must stop."""
