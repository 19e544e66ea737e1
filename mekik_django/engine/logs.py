"""Which conversation the current task or thread is working for, and putting that on log records."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Subject(NamedTuple):
    """What the current code is working for. A field that is not known is empty."""

    app: str = ""
    conversation_id: str = ""
    turn: int | None = None


subject: ContextVar[Subject] = ContextVar("subject", default=Subject())  # noqa: B039 (it is a tuple)


@contextmanager
def about(app: str, conversation_id: str, turn: int | None = None) -> Iterator[None]:
    token = subject.set(Subject(app, conversation_id, turn))
    try:
        yield
    finally:
        subject.reset(token)


class ConversationFilter(logging.Filter):
    """Gives each record `app`, `conversation_id` and `turn`, unless it has them. It drops none."""

    def filter(self, record: logging.LogRecord) -> bool:
        for name, value in subject.get()._asdict().items():
            vars(record).setdefault(name, value)
        return True
