"""Refusals: what a client is told when its frame is not acted on (PROTOCOL.md §8).

A refusal's message goes on the wire as it is, so it never holds a secret or a traceback.
"""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

from mekik_django.protocol.frames import Frame


class Refusal(Exception):
    """A request that was turned down. `code` is stable; `message` is for people."""

    code: ClassVar[str] = "internal"

    def __init__(self, message: str) -> None:
        self.message = str(message)
        super().__init__(self.message)

    def frame(self) -> Frame:
        """The `error` frame for the socket that caused this."""
        return {"type": "error", "data": {"code": self.code, "message": self.message}}

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls `cls(message)`, which does not fit the subclasses that build their message.
        return _restore, (type(self), self.message), self.__dict__


def _restore(cls: type[Refusal], message: str) -> Refusal:
    return cls.__new__(cls, message)


class BadRequest(Refusal):
    """The frame is malformed."""

    code = "bad_request"


class AlreadyPosted(BadRequest):
    """The same form was sent twice, as by a double click."""


class InvalidFiles(Refusal):
    """A message's files cannot be sent. `ids` has those that are not unsent uploads of its conversation."""

    code = "invalid_files"

    def __init__(self, message: str, ids: Iterable[str] = ()) -> None:
        self.ids = list(ids)
        super().__init__(message)

    @classmethod
    def missing(cls, ids: Iterable[str]) -> Self:
        return cls("a file is gone, was sent already, or was not uploaded to this conversation", ids)

    def frame(self) -> Frame:
        frame = super().frame()
        frame["data"]["ids"] = self.ids
        return frame


class Busy(Refusal):
    """The conversation is in the middle of a turn, or with staff."""

    code = "busy"

    def __init__(self, message: str = "a run is already in flight") -> None:
        super().__init__(message)


class Interrupted(Refusal):
    """New input arrived while a pause is open."""

    code = "interrupted"

    def __init__(self) -> None:
        super().__init__("answer the open interrupt(s) first")


class NotInterrupted(Refusal):
    """An answer arrived for a pause that is not open."""

    code = "not_interrupted"

    def __init__(self, message: str = "no open interrupt to resume") -> None:
        super().__init__(message)


class IncompleteResume(Refusal):
    """The run cannot go on until the pauses in `missing_ids` are answered too."""

    code = "incomplete_resume"

    def __init__(self, missing_ids: Iterable[str]) -> None:
        self.missing_ids = list(missing_ids)
        super().__init__(f"answer all open interrupts: {', '.join(self.missing_ids)}")


class InvalidAnswer(Refusal):
    """A pause's form rejected the answer. `errors` maps field names to their messages."""

    code = "invalid_answer"

    def __init__(self, interrupt_id: str, errors: Mapping[str, list[str]]) -> None:
        self.interrupt_id = interrupt_id
        self.errors = {field: [str(error) for error in found] for field, found in errors.items()}
        details = "; ".join(f"{field}: {' '.join(found)}" for field, found in self.errors.items())
        super().__init__(f"invalid answer to {interrupt_id}: {details}")

    def frame(self) -> Frame:
        frame = super().frame()
        frame["data"].update(id=self.interrupt_id, errors=self.errors)
        return frame


class Forbidden(Refusal):
    """The caller is known, but may not do this."""

    code = "forbidden"


class AlreadyApproved(Forbidden):
    """The same user approved the same data before, and a quorum takes different people."""


class Unauthorized(Refusal):
    """The credential was refused. An authenticator may raise this to give its reason."""

    code = "unauthorized"

    def __init__(self, message: str = "unauthorized") -> None:
        super().__init__(message)


class RateLimited(Refusal):
    """The caller went over a limit."""

    code = "rate_limited"


class OverBudget(Refusal):
    """The owner has used all the tokens that the app's budget allows for now."""

    code = "over_budget"


class NotFound(Refusal):
    """The conversation does not exist, or no longer does."""

    code = "not_found"


class Internal(Refusal):
    """The server failed, through no fault of the request."""

    code = "internal"
