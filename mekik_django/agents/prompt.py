"""What `run_agent` sends to the model, kept the same when the node is replayed.

A provider accepts a model's earlier thinking only if all that came before it is unchanged. Yet a clock or a
deploy may change the system prompt, the tools or a skill. So each round records whichever of these it is the
first to send, and a replay restores them. They go into the round's own record, because an earlier release
would fail a node whose journal has a step that it does not know.
"""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage

from mekik_django.agents.memory import Memory, calls_as_text
from mekik_django.agents.skills import LOAD, READ

#: The key for those records in a reply's `response_metadata`.
_AS_SENT = "mekik_as_sent"


class Prompt:
    def __init__(self, system: str, tools: list[dict[str, Any]], memory: Memory) -> None:
        self.tools = tools
        self._added: list[BaseMessage] = []
        self._system = system
        self._memory = memory

    @property
    def added(self) -> Sequence[BaseMessage]:
        """This turn's replies and tool results."""
        return self._added

    def add(self, *messages: BaseMessage) -> None:
        self._added += messages

    @property
    def messages(self) -> list[BaseMessage]:
        system = [SystemMessage(self._system)] if self._system else []
        earlier = self._memory.messages if self.tools else calls_as_text(self._memory.messages)
        return [*system, *earlier, *self.added]

    def to_record(self) -> dict[str, Any]:
        """What the next reply's `response_metadata` must keep."""
        if not self.added:
            return {_AS_SENT: {"system": self._system, "tools": self.tools}}
        return {_AS_SENT: {"skills": {each.tool_call_id: each.content for each in self._skills_just_read()}}}

    def restore_from(self, reply: AIMessage) -> None:
        """Restore what `to_record` left in the reply. On a replay, that may differ from today's values."""
        as_sent = reply.response_metadata.pop(_AS_SENT, {})
        self._system, self.tools = as_sent.get("system", self._system), as_sent.get("tools", self.tools)
        for result in self._skills_just_read():
            result.content = as_sent.get("skills", {}).get(result.tool_call_id, result.content)

    def _skills_just_read(self) -> list[ToolMessage]:
        read = []
        for message in reversed(self.added):
            if not isinstance(message, ToolMessage):
                break
            if message.name in (LOAD, READ) and message.status == "success":
                read.append(message)
        return read
