"""A Pydantic AI model inside one round's step. It streams there, even if the run itself does not."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ToolCallPart,
)
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from mekik_django.agent_core.endings import ENDINGS, Ending
from mekik_django.agent_core.rounds import Round


class RoundModel(WrapperModel):
    def __init__(self, wrapped: Model, round: Round) -> None:
        super().__init__(wrapped)
        self._round = round

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        round, parameters = self._round, model_request_parameters
        if parameters.output_object or not parameters.allow_text_output:
            round.keep_quiet()
        prompt = (str(getattr(part, "content", "")) for message in messages for part in message.parts)
        with round.accounted(self.model_name, prompt):
            if _can_stream(self.wrapped):
                async with self.wrapped.request_stream(messages, model_settings, parameters) as stream:
                    await self._show(stream)
                reply = stream.get()
                if _just_ended(reply, self.wrapped):
                    reply.finish_reason = "error"
            else:
                reply = await self.wrapped.request(messages, model_settings, parameters)
                await round.received(reply.text or "")
            tokens = {"input_tokens": reply.usage.input_tokens, "output_tokens": reply.usage.output_tokens}
            round.report(tokens, reply.model_name, reply.provider_name)
        too_long = _too_long(reply, parameters)
        round.require_whole(
            _ending_of(reply), too_long=[call.tool_call_id for call in too_long], refusal=_refusal(reply)
        )
        if too_long:
            # With "length", Pydantic AI would end the run, and the model could not try shorter calls.
            reply.finish_reason = "tool_call"
        return reply

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        reply = await self.request(messages, model_settings, model_request_parameters)
        yield CompletedStreamedResponse(
            reply, model_request_parameters=model_request_parameters, replay_events=True
        )

    async def _show(self, stream: StreamedResponse) -> None:
        async for event in stream:
            match event:
                case PartStartEvent(part=TextPart(content=text)):
                    await self._round.received(text)
                case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                    await self._round.received(text)


def _can_stream(model: Model) -> bool:
    """Whether the model can stream. A `FunctionModel` can only if it was given a `stream_function`."""
    if isinstance(model, WrapperModel):
        return _can_stream(model.wrapped)
    is_own = type(model).request_stream is not Model.request_stream
    return is_own and getattr(model, "stream_function", True) is not None


def _just_ended(reply: ModelResponse, model: Model) -> bool:
    """Whether a chat completion's stream ended with no finish reason. Pydantic AI then makes one up."""
    while isinstance(model, WrapperModel):
        model = model.wrapped
    return (
        any(kind.__name__ == "OpenAIChatModel" for kind in type(model).__mro__)
        and dict(model.profile).get("openai_chat_streaming_requires_finish_reason") is not False
        and not _reason_given(reply)
    )


def _reason_given(reply: ModelResponse) -> str:
    return str((reply.provider_details or {}).get("finish_reason") or "").lower()


def _refusal(reply: ModelResponse) -> str:
    return str((reply.provider_details or {}).get("refusal") or "")


def _too_long(reply: ModelResponse, parameters: ModelRequestParameters) -> list[ToolCallPart]:
    """The calls of a reply that hit the token limit, which the model may try again.

    It is empty if one of them is the run's output, since the reply then counts as cut off.
    """
    outputs = {tool.name for tool in parameters.output_tools}
    if reply.finish_reason != "length" or any(call.tool_name in outputs for call in reply.tool_calls):
        return []
    return reply.tool_calls


def _ending_of(reply: ModelResponse) -> Ending:
    if reply.finish_reason == "content_filter":
        return Ending.REFUSED
    if reply.state == "suspended":
        return Ending.PAUSED
    if reply.state != "complete" or reply.finish_reason in ("length", "error"):
        return Ending.CUT_OFF
    if reply.finish_reason is None and (reason := _reason_given(reply)):
        return ENDINGS.get(reason, Ending.CUT_OFF)
    return Ending.WHOLE
