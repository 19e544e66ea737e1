"""What a turn that goes wrong shows: its errors, and the tools that it cut off."""

import logging
from collections.abc import Mapping
from typing import Any

from mekik_django.engine.errors import UserError
from mekik_django.engine.rules.reading import HistoryStore, frames_before
from mekik_django.engine.rules.records import ConversationRecord, error_line
from mekik_django.ilmek import GraphChanged, RecursionLimitError, events
from mekik_django.protocol.frames import Frame
from mekik_django.protocol.ids import mint_reference
from mekik_django.protocol.traces import CUT_OFF, NOT_RUN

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
    """Gives each tool call of a run a last `tool_call` frame, which says only what is known to be true."""

    def __init__(self) -> None:
        #: The names of the tools that are shown as running, by the id of the call.
        self._names: dict[Any, Any] = {}
        #: The ids of the calls that an abort kept from beginning.
        self.kept_back: set[Any] = set()
        #: For each call that this run has made before, as a node that is retried does, how that ended.
        self._ended: dict[Any, Frame] = {}

    def track(self, trace: Frame, *, is_aborted: bool) -> Frame | None:
        """The trace to store, if any.

        A call that an abort kept from running gets its trace in `close`: an earlier pass may have run it.
        """
        id = trace.get("id")
        if trace.get("status") == "running":
            self._names[id] = trace.get("name")
            return trace
        if trace.get("stopped") == NOT_RUN["stopped"]:
            if is_aborted:
                self._names[id] = trace.get("name")
                self.kept_back.add(id)
                return None
            # The node stopped waiting, as at a timeout, but the turn goes on and the step may still run.
            trace = {**trace, **CUT_OFF}
        self._names.pop(id, None)
        # The result may be large, and is in the transcript already.
        self._ended[id] = {key: value for key, value in trace.items() if key != "result"}
        return trace

    def close(self, reason: str, earlier: Mapping[Any, Frame] | None = None) -> list[Frame]:
        """A last trace for each tool that is still shown as running.

        Only with the `earlier_traces` can it tell that a call was not run.
        """
        cut_off = {"status": "error", **CUT_OFF, "error": reason}

        def ending(id: Any) -> Frame:
            if earlier is None or id not in self.kept_back:
                return cut_off
            before = self._ended.get(id) or earlier.get(id) or {"status": "error", **NOT_RUN}
            return cut_off if before.get("status") == "running" else before

        return [
            {"type": "tool_call", "data": {"id": id, "name": name, **ending(id)}}
            for id, name in self._names.items()
        ]


def earlier_traces(store: HistoryStore, conversation: ConversationRecord) -> dict[Any, Frame]:
    """By id, how the calls stood that this request made before a pause, a crash or a retry. It blocks."""
    traces: dict[Any, Frame] = {}
    for frame in frames_before(store, conversation.id, conversation.cursor):
        if frame["type"] == "run" and frame["data"]["status"] in ("finished", "aborted"):
            break
        if frame["type"] == "tool_call":
            traces.setdefault(frame["data"].get("id"), frame["data"])
    return traces
