"""Another framework's agent, served as a function whose rounds and tool calls are steps."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mekik_django.agent_core.attachments import Attached
from mekik_django.agent_core.blocks import as_shown
from mekik_django.agent_core.endings import GAVE_UP
from mekik_django.agent_core.memory import Message, Past, from_assistant, look_back
from mekik_django.agent_core.rounds import Speech
from mekik_django.agent_core.run import AgentRun, require_calls_replayed
from mekik_django.agent_core.sent import Sent, what_was_sent
from mekik_django.engine.errors import BudgetSpent
from mekik_django.ilmek import Context, Graph, channel
from mekik_django.integration.executor import use_graph_pool
from mekik_django.runtimes.function import OneNodeRuntime, as_reply


class OutOfRounds(Exception):
    """The agent has had as many rounds as it may."""


@dataclass(frozen=True)
class Prompt:
    #: The conversation, which ends with the customer's new message.
    messages: Sequence[Message | Sent]
    conversation_id: str
    #: What the app's `context=` returned.
    context: Any
    max_rounds: int


class AgentRuntime(OneNodeRuntime, ABC):
    stores_context = False

    def __init__(self, name: str) -> None:
        super().__init__(Graph(name).channel("history", channel.last_write([])), self._node)

    @abstractmethod
    async def answer(self, prompt: Prompt) -> Any:
        """Run the agent, and return its output. Raises `OutOfRounds`."""

    async def _node(self, state: Any, ctx: Context) -> dict[str, Any]:
        use_graph_pool()
        past = await look_back(ctx, state["history"], await what_was_sent(state["input"]))

        async def limit() -> int:
            return ctx.remaining_steps

        # The limit is journaled because a replay may run under a lower one, as a rehearsal does. The agent
        # would then give up before it came to its open question.
        max_rounds = await ctx.step("max_rounds", limit)
        prompt = Prompt(await _with_files(past), ctx.thread_id, ctx.meta.get("mekik"), max_rounds)
        with AgentRun(Speech(ctx)) as run:
            try:
                output = await self.answer(prompt)
                reply = as_reply(as_shown(output, ()))
            except OutOfRounds:
                output, reply = None, GAVE_UP
            except BudgetSpent as spent:
                output, reply = None, str(spent)
            finally:
                await run.calls_ended()
        require_calls_replayed(ctx)
        last_words = [each["content"] for each in run.messages[-1:] if each["role"] == "assistant"]
        if reply and not _ends_with("".join(last_words), reply):
            run.messages.append(from_assistant(reply))
        # A reply that was streamed is not sent again as a message.
        reply = None if reply and _ends_with(run.shown, reply) else reply
        return {"output": output, "reply": reply, "history": past.followed_by(run.messages)}


async def _with_files(past: Past) -> list[Message | Sent]:
    messages = [*past.messages, {"role": "user", "content": past.input}]
    said = iter(await Attached().added_to([each["content"] for each in messages if each["role"] == "user"]))
    return [Sent.of(next(said)) if each["role"] == "user" else each for each in messages]


def _ends_with(text: str, end: str) -> bool:
    """Like `str.endswith`, but it ignores white space, since frameworks join a reply's parts differently."""
    return "".join(text.split()).endswith("".join(end.split()))
