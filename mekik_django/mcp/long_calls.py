"""A call that takes long is answered with server-sent events, so that no proxy or client takes it for dead.

A quick call is still plain JSON, which keeps its HTTP status.
"""

import asyncio
from collections.abc import Coroutine, Sequence
from itertools import count
from typing import Any

from mekik_django.doors.door import Body, BodyStream, Json

#: How long a response may be silent. Proxies close one after half a minute or more.
QUIET_SECONDS = 10.0
#: How often a caller that sent a `progressToken` gets a progress notification.
PROGRESS_SECONDS = 1.0


async def kept_alive(
    response: Coroutine[Any, Any, Body | None], messages: Sequence[Any]
) -> Body | BodyStream | None:
    """The response to these messages if it comes soon, or else a stream that ends with it."""
    tokens = [token for message in messages if (token := _progress_token(message)) is not None]
    seconds = PROGRESS_SECONDS if tokens else QUIET_SECONDS
    task = asyncio.create_task(response)
    try:
        await asyncio.wait([task], timeout=seconds)
    except asyncio.CancelledError:
        task.cancel()
        raise
    return task.result() if task.done() else _events(task, tokens, seconds)


async def _events(task: asyncio.Task[Body | None], tokens: Sequence[str | int], seconds: float) -> BodyStream:
    try:
        for beat in count(1):
            if task.done():
                break
            for token in tokens:
                yield _progress(token, beat)
            if not tokens:
                yield None
            await asyncio.wait([task], timeout=seconds)
        yield task.result()
    finally:
        # If the caller hung up, this ends only the wait. The turn runs in a task of its own.
        task.cancel()


def _progress_token(message: Any) -> str | int | None:
    match message:
        case {
            "id": _,
            "method": "tools/call",
            "params": {"_meta": {"progressToken": str() | int() as token}},
        }:
            return None if isinstance(token, bool) else token
    return None


def _progress(token: str | int, beat: int) -> Json:
    """Nobody knows how much of a turn is left, so there is no `total`."""
    params = {"progressToken": token, "progress": beat}
    return {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
