"""Random ids, and this process's clock."""

import secrets
import time


def mint(prefix: str) -> str:
    """A new id with 128 random bits, because anyone who knows an anonymous conversation's ids can open it."""
    return f"{prefix}-{secrets.token_hex(16)}"


def mint_reference() -> str:
    """What a client is told in place of an error's text, and the log repeats beside the traceback."""
    return secrets.token_hex(6)


def now_ms() -> int:
    """Milliseconds since the epoch."""
    return time.time_ns() // 1_000_000
