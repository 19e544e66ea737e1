"""A Pydantic AI agent behind the runtime port, and the copy of it that `with_approvals` makes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from pydantic_ai import BinaryContent, DeferredToolRequests, UsageLimitExceeded, UsageLimits
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.capabilities import ReinjectSystemPrompt
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset

from mekik_django.agent_core.memory import Message
from mekik_django.agent_core.sent import Sent
from mekik_django.approvals.approval import Rule
from mekik_django.approvals.policy import Policies, Policy
from mekik_django.pydantic_ai.durability import Durability
from mekik_django.runtimes.agent import AgentRuntime, OutOfRounds, Prompt

AnyAgent = AbstractAgent[Any, Any]


class DurableAgent(WrapperAgent[Any, Any]):
    """An agent whose runs inside a turn record their requests and tool calls in the journal."""

    def __init__(self, agent: AnyAgent, policies: Policies) -> None:
        if isinstance(agent, DurableAgent):
            policies, agent = agent.policies | policies, agent.wrapped
        super().__init__(agent)
        self.policies: Policies = policies
        for toolset in _leaves(agent):
            if not isinstance(toolset, FunctionToolset) and not _is_built_in(toolset):
                raise ImproperlyConfigured(
                    f"Pydantic AI does not record the calls of a {type(toolset).__name__}, so a pause would "
                    "repeat them: give the agent DynamicToolset(lambda ctx: toolset, id=...) in its place"
                )
        try:
            Durability().for_agent(agent)
        except UserError as error:
            raise ImproperlyConfigured(str(error)) from error

    def iter(self, *args: Any, capabilities: Sequence[Any] | None = None, **options: Any) -> Any:
        return self.wrapped.iter(
            *args, capabilities=[*(capabilities or ()), Durability(self.policies)], **options
        )


def attach(agent: AnyAgent, approvals: Mapping[str, Rule | Policy]) -> DurableAgent:
    own = [toolset for toolset in _leaves(agent) if isinstance(toolset, FunctionToolset)]
    # Another kind of toolset lists its tools as it runs, and one that wraps a toolset may rename them.
    is_all = all(isinstance(toolset, FunctionToolset) for toolset in agent.toolsets)
    tools = [name for toolset in own for name in toolset.tools]
    return DurableAgent(agent, Policies.checked(approvals, tools, may_find_more=not is_all))


class PydanticAiRuntime(AgentRuntime):
    def __init__(self, agent: AnyAgent) -> None:
        super().__init__(agent.name or "agent")
        self._agent = DurableAgent(agent, Policies())

    async def answer(self, prompt: Prompt) -> Any:
        *earlier, sent = prompt.messages
        assert isinstance(sent, Sent)
        try:
            result = await self._agent.run(
                _content(sent),
                message_history=list(_messages(earlier)),
                deps=prompt.context,
                conversation_id=prompt.conversation_id,
                usage_limits=UsageLimits(request_limit=prompt.max_rounds),
                # Pydantic AI assumes that a history holds the `system_prompt`, and ours does not.
                capabilities=[ReinjectSystemPrompt()],
                infer_name=False,
            )
        except UsageLimitExceeded as error:
            raise OutOfRounds from error
        if isinstance(result.output, DeferredToolRequests):
            raise ImproperlyConfigured("the agent deferred a call, and nothing here would run it")
        return result.output


def _messages(earlier: Sequence[Message | Sent]) -> Iterator[ModelMessage]:
    for message in earlier:
        if isinstance(message, Sent):
            yield ModelRequest([UserPromptPart(_content(message))])
        elif message["role"] == "tool":
            yield ModelRequest([ToolReturnPart(message["name"], message["content"], message["tool_call_id"])])
        else:
            text = message["content"]
            calls = [ToolCallPart(call["name"], call["args"], call["id"]) for call in message["tool_calls"]]
            yield ModelResponse([TextPart(text), *calls] if text else calls)


def _content(sent: Sent) -> str | list[str | BinaryContent]:
    files = [BinaryContent(file.decoded() or b"", media_type=file.mime_type) for _, file in sent.files]
    return [sent.text, *files] if files else sent.text


def _leaves(agent: AnyAgent) -> list[AbstractToolset[Any]]:
    found: list[AbstractToolset[Any]] = []
    for toolset in agent.toolsets:
        toolset.apply(found.append)
    return found


def _is_built_in(toolset: AbstractToolset[Any]) -> bool:
    return any(
        kind.__module__.startswith("pydantic_ai.") and kind is not AbstractToolset
        for kind in type(toolset).__mro__
    )
