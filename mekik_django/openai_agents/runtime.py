"""An agent of the OpenAI Agents SDK behind the runtime port."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from agents import (
    Agent,
    InputGuardrailTripwireTriggered,
    MaxTurnsExceeded,
    OutputGuardrailTripwireTriggered,
    RunConfig,
    Runner,
)
from django.core.exceptions import ImproperlyConfigured

from mekik_django.agent_core.memory import Message
from mekik_django.agent_core.sent import Sent
from mekik_django.approvals.policy import Policies
from mekik_django.openai_agents.agent import durable
from mekik_django.openai_agents.model import DurableProvider
from mekik_django.openai_agents.tools import BLOCKED_TEXT, Blocked
from mekik_django.runtimes.agent import AgentRuntime, OutOfRounds, Prompt


class OpenAiAgentsRuntime(AgentRuntime):
    def __init__(self, agent: Agent[Any]) -> None:
        super().__init__(agent.name)
        durable(agent, Policies())  # This raises at start-up for an agent that cannot be served.
        self._agent = agent

    async def answer(self, prompt: Prompt) -> Any:
        config = RunConfig(
            model_provider=DurableProvider(),
            tool_not_found_behavior="return_error_to_model",
            group_id=prompt.conversation_id,
        )
        try:
            result = await Runner.run(
                durable(self._agent, Policies()),
                list(_items(prompt.messages)),
                context=prompt.context,
                max_turns=prompt.max_rounds,
                run_config=config,
            )
        except MaxTurnsExceeded as error:
            raise OutOfRounds from error
        except (InputGuardrailTripwireTriggered, OutputGuardrailTripwireTriggered) as error:
            raise Blocked(BLOCKED_TEXT) from error
        if result.interruptions:
            raise ImproperlyConfigured(
                f"nothing here can approve {result.interruptions[0].name!r}, which is not a function tool of "
                "the served agent. Pass an agent through with_approvals before you call as_tool() on it."
            )
        return result.final_output


def _items(messages: Sequence[Message | Sent]) -> Iterator[Any]:
    for message in messages:
        if isinstance(message, Sent):
            yield {"role": "user", "content": _content(message)}
            continue
        text = message["content"]
        if message["role"] == "tool":
            yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": text}
        elif text:
            yield {"role": message["role"], "content": text}
        for call in message.get("tool_calls", ()):
            arguments = json.dumps(call["args"])
            yield {
                "type": "function_call",
                "call_id": call["id"],
                "name": call["name"],
                "arguments": arguments,
            }


def _content(sent: Sent) -> Any:
    parts: list[dict[str, str]] = [{"type": "input_text", "text": sent.text}]
    for name, file in sent.files:
        url = f"data:{file.mime_type};base64,{file.base64}"
        if file.mime_type.startswith("image/"):
            parts.append({"type": "input_image", "image_url": url, "detail": "auto"})
        else:
            parts.append({"type": "input_file", "file_data": url, "filename": name})
    return parts if sent.files else sent.text
