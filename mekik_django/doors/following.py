"""Waiting for a conversation's frames, whichever node writes them. A wait is a coroutine and nothing more."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from mekik_django.engine.app import App
from mekik_django.engine.delivery.feed import Feed
from mekik_django.engine.rules.records import ConversationRecord, has_seq
from mekik_django.protocol.errors import NotFound

QUEUED_LINES = 256


@contextmanager
def following(engine: App, conversation: ConversationRecord) -> Iterator[Callable[[], Awaitable[str]]]:
    """Gives a function that awaits the next frame after the record's cursor, as JSON text.

    That function raises `NotFound` if the conversation is deleted.
    """
    lines: asyncio.Queue[str] = asyncio.Queue(QUEUED_LINES)

    async def gone() -> None:
        while not lines.empty():
            lines.get_nowait()
        lines.put_nowait("")

    async def next_line() -> str:
        if line := await lines.get():
            return line
        raise NotFound("the conversation was deleted")

    feed = Feed(engine.host(), conversation.id, conversation.cursor, lines.put, gone)
    feed.start()
    try:
        yield next_line
    finally:
        feed.close()


def is_run_frame(line: str) -> bool:
    """No other frame is stored without a `seq`."""
    return not has_seq(line)


async def next_change(engine: App, conversation: ConversationRecord) -> None:
    """Wait until a turn starts or ends. If the record shows one running, that is its end."""
    with following(engine, conversation) as next_line:
        while not is_run_frame(await next_line()):
            pass
