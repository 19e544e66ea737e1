"""A run's events as frames (PROTOCOL.md §4).

Given its id source and clock, the mapper is pure. It changes no event, and copies none deeply: whoever
emits a value that may change later passes it through `to_wire` first.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from mekik_django.protocol import ids
from mekik_django.protocol.frames import (
    Frame,
    interrupt_data,
    interrupt_frame,
    message_frame,
    run_frame,
    text_frame,
)

_WARNING_SIGN = "\u26a0\ufe0f"


class Mapper:
    """Maps the events of one run, in order. It remembers the run's stream and its chunk ids."""

    def __init__(self, *, mint: Callable[[str], str] = ids.mint, now: Callable[[], int] = ids.now_ms) -> None:
        self._mint = mint
        self._now = now
        self._stream_id: str | None = None
        self._chunk_id = 0
        self._in_text = False

    def map(self, event: Mapping[str, Any], *, reply: object = None) -> list[Frame]:
        """The frames for `event`, without `seq`. `reply` counts only for a `run_end` that is `done`."""
        kind = event.get("type")
        if kind == "custom":
            payload = event.get("payload")
            return self._custom(payload) if isinstance(payload, dict) else []
        if kind == "run_start":
            return [run_frame("started")]
        if kind == "interrupt":
            return [interrupt_frame(p["id"], interrupt_data(p.get("payload"))) for p in event["pending"]]
        if kind == "run_end":
            return self._run_end(event, reply)
        return []

    def continuation(self, event: Mapping[str, Any]) -> str | None:
        """The text of a `custom` event whose frame would differ from the last `genui` only in its content."""
        payload = event.get("payload")
        if self._in_text and isinstance(payload, dict) and payload.get("type") == "token":
            text = payload.get("text")
            return text if type(text) is str else None
        return None

    def finished(self, reply: object) -> list[Frame]:
        """The end of the run's stream if it had one, and its reply if that is text."""
        done = [self._genui({"type": "event", "name": "stream_done"}, done=True)] if self._stream_id else []
        return [*done, self._bot_text(reply)] if isinstance(reply, str) and reply else done

    def failed(self, errors: Iterable[tuple[str, str]]) -> Frame:
        """The message that says which nodes failed, and why."""
        causes = "; ".join(f"{node}: {message}" for node, message in errors)
        return self._bot_text(f"{_WARNING_SIGN} {causes or 'the run failed'}")

    def _custom(self, payload: dict[str, Any]) -> list[Frame]:
        if payload.get("type") == "token" and isinstance(text := payload.get("text"), str):
            return [self._genui({"type": "text", "content": text})]
        kind = payload.get("$mekik")
        if kind == "genui" and isinstance(chunk := payload.get("chunk"), dict):
            return [self._genui(dict(chunk))]
        if kind == "tool" and isinstance(call := payload.get("call"), dict):
            return [{"type": "tool_call", "data": call}]
        if kind == "skill" and isinstance(use := payload.get("use"), dict):
            return [{"type": "skill", "data": use}]
        if kind == "message":
            description = {**payload, "type": payload.get("messageType")}
            frame = message_frame(description, mint=self._mint, now=self._now)
            return [frame] if frame else []
        return []

    def _genui(self, chunk: dict[str, Any], *, done: bool = False) -> Frame:
        """Number `chunk`, which the caller has made or copied, and put it on the run's stream."""
        if self._stream_id is None:
            self._stream_id = self._mint("stream")
        if chunk.get("id") is None:
            is_text = chunk.get("type") == "text"
            if not (is_text and self._in_text):
                self._chunk_id += 1
            chunk["id"] = self._chunk_id
            self._in_text = is_text
        else:
            self._in_text = False
        return {"type": "genui", "streamId": self._stream_id, "done": done, "chunk": chunk}

    def _run_end(self, event: Mapping[str, Any], reply: object) -> list[Frame]:
        status = event["status"]
        if status == "done":
            return [*self.finished(reply), run_frame("finished")]
        if status == "error":
            return [self.failed(event.get("errors") or ()), run_frame("error")]
        return [run_frame(status)]

    def _bot_text(self, text: str) -> Frame:
        return text_frame(self._mint("msg"), "bot", text, self._now())
