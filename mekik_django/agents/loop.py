"""The agent loop: ask the model, run its calls, and ask again until it answers or reaches a limit."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import UsageMetadata

from mekik_django.agent_core.blocks import Input
from mekik_django.agent_core.endings import GAVE_UP
from mekik_django.agent_core.memory import MAX_EXCHANGES, Exchange, History
from mekik_django.agents.calls import refusal
from mekik_django.agents.memory import recall
from mekik_django.agents.model import OVER_BUDGET, Speaker, calls_of, usage_of
from mekik_django.agents.prompt import Prompt
from mekik_django.agents.toolbox import Offer, open_toolbox
from mekik_django.approvals.policy import Policy
from mekik_django.ilmek import Context
from mekik_django.integration.stop_reasons import hit_token_limit


@dataclass(frozen=True)
class AgentResult:
    #: The model's last words.
    text: str
    #: The value for the `reply` channel: `text`, or `""` if that was streamed already.
    reply: str
    #: The value for the history's channel.
    history: list[Exchange]
    #: This turn's replies and tool results, in order.
    messages: list[BaseMessage]
    #: Whether the agent ran out of rounds, calls or tokens.
    gave_up: bool

    @property
    def usage(self) -> UsageMetadata:
        """The tokens of this turn's replies together, with those from before a pause."""
        return usage_of(self.messages) or UsageMetadata(input_tokens=0, output_tokens=0, total_tokens=0)


async def run_agent(
    ctx: Context,
    model: BaseChatModel,
    input: Input,
    *,
    system: str = "",
    tools: Iterable[Any] = (),
    history: History | None = None,
    policy: Policy | None = None,
    skills: Offer = True,
    client_tools: Offer = True,
    files: bool = True,
    stream: bool = True,
    max_rounds: int = 25,
    max_tool_calls: int = 25,
    max_exchanges: int = MAX_EXCHANGES,
    give_up: str = GAVE_UP,
    key: str = "",
) -> AgentResult:
    """Let the model answer `input`, calling tools as it sees fit.

    Each round and each call is a step, so after a pause or a crash the loop replays to where it was. If a
    tool fails, the model is told. If the model's request fails, that error is raised, and a reply that is cut
    off or refused raises `IncompleteReply`.
    """
    if max_rounds < 1:
        raise ValueError(f"max_rounds must be at least 1, not {max_rounds}")
    memory = await recall(ctx, history, input, key=key, files=files)
    toolbox = await open_toolbox(ctx, tools, policy=policy, skills=skills, client_tools=client_tools, key=key)
    prefix = f"{key}:" if key else ""
    prompt = Prompt("\n\n".join(filter(None, [str(system), toolbox.prompt])), toolbox.schemas, memory)
    speaker = Speaker(ctx, stream, reports_budget=True, copes_with=_has_calls_to_repeat)
    rounds = calls = 0
    while True:
        reply = await speaker.ask(model, prompt.messages, prompt.tools, f"{prefix}model", prompt.to_record())
        prompt.restore_from(reply)
        prompt.add(reply)
        rounds, calls = rounds + 1, calls + len(reply.tool_calls)
        if not reply.tool_calls:
            gave_up = OVER_BUDGET in reply.response_metadata
            break
        # The calls of the last allowed round do not run, since no round would be left to report what they
        # did.
        if gave_up := rounds >= max_rounds or calls > max_tool_calls:
            for call in reply.tool_calls:
                prompt.add(refusal(call, "The call did not run: the budget is spent."))
            prompt.add(AIMessage(str(give_up)))
            await speaker.say(give_up, f"{prefix}give_up")
            break
        prompt.add(*await toolbox.run(reply))
    messages = list(prompt.added)
    text = str(messages[-1].text)
    kept = memory.history(messages, max_exchanges=max_exchanges)
    return AgentResult(text, "" if stream else text, kept, messages, gave_up)


def _has_calls_to_repeat(reply: AIMessage) -> bool:
    """Whether the reply hit the token limit while it made calls, which need not fail the turn.

    The toolbox runs none of those calls and tells the model why, so that it can try shorter ones.
    """
    return hit_token_limit(reply) and bool(calls_of(reply))
