"""What a turn that goes wrong shows: its errors, and the tools that it cut off."""

import logging
from typing import Any

from mekik_django.engine.errors import UserError
from mekik_django.engine.rules.records import error_line
from mekik_django.ilmek import GraphChanged, RecursionLimitError, events
from mekik_django.protocol.frames import Frame
from mekik_django.protocol.ids import mint_reference

logger = logging.getLogger("mekik_django")

#: These errors are shown to the user even with `DEBUG` off, because their texts hold no secrets.
ALWAYS_SHOWN = (UserError, GraphChanged, RecursionLimitError)


class Errors:
    """Logs each error once, under a reference that the customer and staff are shown."""

    def __init__(self, conversation_id: str) -> None:
        self._conversation_id = conversation_id
        self._references: dict[int, tuple[BaseException, str]] = {}

    def for_customer(self, error: BaseException, *, debug: bool) -> str:
        reference = self._reference(error)
        if debug or isinstance(error, ALWAYS_SHOWN):
            return events.describe(error)
        return f"something went wrong (reference {reference})"

    def for_staff(self, error: BaseException) -> str:
        return f"{error_line(error)} (reference {self._reference(error)})"

    def forget(self) -> None:
        self._references.clear()

    def _reference(self, error: BaseException) -> str:
        if id(error) not in self._references:
            reference = mint_reference()
            self._references[id(error)] = error, reference
            level = logging.INFO if isinstance(error, UserError) else logging.ERROR
            logger.log(level, "Error %s in %s", reference, self._conversation_id, exc_info=error)
        return self._references[id(error)][1]


class RunningTools:
    def __init__(self) -> None:
        #: By the id of each one's trace.
        self._names: dict[Any, Any] = {}

    def track(self, trace: Frame) -> None:
        if trace.get("status") == "running":
            self._names[trace.get("id")] = trace.get("name")
        else:
            self._names.pop(trace.get("id"), None)

    def close(self, reason: str) -> list[Frame]:
        """A last trace for each tool that is still shown as running."""
        ended = {"status": "error", "error": reason}
        return [
            {"type": "tool_call", "data": {"id": id, "name": name, **ended}}
            for id, name in self._names.items()
        ]
