"""A model of the OpenAI Agents SDK whose every request is a step. It streams inside that step."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any, cast

from agents import Model, ModelBehaviorError, ModelProvider, ModelResponse, MultiProvider, Usage
from agents.retry import ModelRetryAdvice, ModelRetryAdviceRequest
from openai.types.responses import Response, ResponseCompletedEvent, ResponseStreamEvent

from mekik_django.agent_core.calls import whole_object
from mekik_django.agent_core.endings import ENDINGS, TOKEN_LIMITS, Ending
from mekik_django.agent_core.rounds import Round
from mekik_django.agent_core.run import AgentRun, in_a_turn


class DurableModel(Model):
    def __init__(self, model: Model | str | None, agent: str = "", *, is_guarded: bool = False) -> None:
        """The text of a model that `is_guarded` is not shown, since an output guardrail has yet to see it."""
        self.given = model
        self._agent = agent
        self._is_guarded = is_guarded

    @property
    def _model(self) -> Model:
        return self.given if isinstance(self.given, Model) else MultiProvider().get_model(self.given)

    def get_retry_advice(self, request: ModelRetryAdviceRequest) -> ModelRetryAdvice | None:
        return self._model.get_retry_advice(request)

    async def get_response(self, *args: Any, **options: Any) -> ModelResponse:
        if not in_a_turn():
            return await self._model.get_response(*args, **options)
        reply = await self._recorded(*args, **options)
        counts = (
            reply.usage.model_dump(include={"input_tokens", "output_tokens", "total_tokens"})
            if reply.usage
            else {}
        )
        return ModelResponse(reply.output, Usage(requests=1, **counts), reply.id)

    async def stream_response(self, *args: Any, **options: Any) -> AsyncIterator[ResponseStreamEvent]:
        if in_a_turn():
            reply = await self._recorded(*args, **options)
            yield ResponseCompletedEvent(type="response.completed", response=reply, sequence_number=0)
        else:
            async for event in self._model.stream_response(*args, **options):
                yield event

    async def _recorded(
        self,
        system_instructions: str | None,
        input: Any,
        model_settings: Any,
        tools: Any,
        output_schema: Any,
        handoffs: Any,
        tracing: Any,
        **options: Any,
    ) -> Response:
        request = (system_instructions, input, model_settings, tools, output_schema, handoffs, tracing)

        async def ask(round: Round) -> dict[str, Any]:
            if self._is_guarded or (output_schema and not output_schema.is_plain_text()):
                round.keep_quiet()
            model = self._model
            name = str(getattr(model, "model", type(model).__name__))
            with round.accounted(name, map(str, [system_instructions or "", input])):
                reply = await _streamed(model.stream_response(*request, **options), round)
                if reply and reply.usage:
                    round.report(reply.usage.model_dump(), reply.model)
            _require_whole(reply, round, model_settings.max_tokens)
            assert reply
            return reply.model_dump(
                mode="json", include={"id", "output", "usage"}, exclude_unset=True, warnings=False
            )

        # Like OpenAI's own client, this skips validation, since a server that imitates OpenAI may not pass
        # it.
        return Response.model_construct(**await AgentRun.current().round(self._agent, ask))


class DurableProvider(ModelProvider):
    """Gives a durable model to an agent inside `as_tool`, which inherits the run's provider.

    That works for an agent whose `model` is a name, and not a `Model`.
    """

    def get_model(self, model_name: str | None) -> Model:
        return DurableModel(model_name)


async def _streamed(stream: AsyncIterator[ResponseStreamEvent], round: Round) -> Response | None:
    """The reply, whether it is whole or not. It is `None` if the stream ended without one."""
    reply, done = None, []
    try:
        async with aclosing(cast(AsyncGenerator[ResponseStreamEvent, None], stream)) as events:
            async for event in events:
                if event.type == "response.output_text.delta":
                    await round.received(event.delta)
                elif event.type == "response.output_item.done":
                    done.append(event.item)
                elif event.type == "response.completed" or event.type == "response.incomplete":
                    reply = event.response.model_copy(update={"output": event.response.output or done})
    except ModelBehaviorError:
        # The SDK raises this after an incomplete reply, and for a stream that failed or just ended.
        return reply
    return reply


def _require_whole(reply: Response | None, round: Round, max_tokens: int | None) -> None:
    if reply is None:
        return round.require_whole(Ending.CUT_OFF)
    reason = str(reply.incomplete_details and reply.incomplete_details.reason)
    calls = [item for item in reply.output if item.type == "function_call"]
    # The SDK does not report that a chat completion hit the token limit, so that is inferred: the reply used
    # all of `max_tokens`, or its last call's arguments are cut off.
    is_at_limit = reply.status is None and bool(
        (max_tokens and reply.usage and reply.usage.output_tokens >= max_tokens)
        or (calls and whole_object(calls[-1].arguments) is None)
    )
    ending = Ending.WHOLE
    if reply.status == "incomplete" or is_at_limit:
        ending = ENDINGS.get(reason, Ending.CUT_OFF)
    parts = [part for item in reply.output if item.type == "message" for part in item.content]
    round.require_whole(
        ending,
        too_long=[call.call_id for call in calls] if is_at_limit or reason in TOKEN_LIMITS else (),
        refusal=" ".join(part.refusal for part in parts if part.type == "refusal"),
    )
