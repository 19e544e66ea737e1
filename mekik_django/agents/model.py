"""One model round as one step: it streams inside the step, so a replay neither asks nor streams again."""

from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from functools import reduce
from typing import Any, cast
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolCall, convert_to_messages
from langchain_core.messages.ai import UsageMetadata, add_ai_message_chunks, add_usage

from mekik_django.agent_core.calls import whole_object
from mekik_django.agent_core.endings import CUT_OFF_TEXT, NOT_AN_OBJECT, TOO_LONG, Ending, IncompleteReply
from mekik_django.agent_core.memory import note_refusal
from mekik_django.agent_core.rounds import Speech
from mekik_django.agent_core.shapes import Api
from mekik_django.agent_core.text import tool_name
from mekik_django.agents.fitting import fitted_to
from mekik_django.agents.memory import with_files
from mekik_django.agents.thinking import PREFIX, blocks_of, with_valid_thinking
from mekik_django.engine.errors import BudgetSpent
from mekik_django.ilmek import Context
from mekik_django.integration.stop_reasons import (
    NEEDS_NO_REASON,
    STREAM_ENDED,
    ending_of,
    hit_token_limit,
    refusal_text,
)
from mekik_django.mekik.model_calls import ModelCall, require_budget

#: In a reply's `response_metadata`: the ids of the calls that must not run.
MALFORMED = "mekik_malformed_calls"
#: In a reply's `response_metadata`: no model was asked, and the text is the budget's message.
OVER_BUDGET = "mekik_over_budget"
#: How often one round goes on after the provider has paused it.
MAX_CONTINUATIONS = 10


async def ask_model(
    ctx: Context,
    model: BaseChatModel,
    messages: Sequence[BaseMessage],
    *,
    tools: Sequence[Mapping[str, Any]] = (),
    stream: bool = True,
    key: str = "model",
) -> AIMessage:
    """Return the model's reply, or on a replay the recorded one. An abort cuts the round off.

    `tools` is a toolbox's `schemas`. With `stream`, the text is shown as it arrives. Raises `BudgetSpent`,
    and `IncompleteReply` unless the reply is whole.
    """
    return await Speaker(ctx, stream).ask(model, messages, tools, key)


def require_ilmek(ctx: object) -> None:
    """Raise `TypeError` in a LangGraph node.

    LangGraph would stream and trace everything a second time, and its pauses would be taken for failures.
    """
    if not isinstance(ctx, Context):
        raise TypeError("mekik_django.agents needs an ilmek node's ctx: in LangGraph, use create_agent")


class Speaker:
    """Asks a model round after round, and with `stream` shows what it says."""

    def __init__(
        self,
        ctx: Context,
        stream: bool,
        *,
        reports_budget: bool = False,
        copes_with: Callable[[AIMessage], bool] = lambda reply: False,
    ) -> None:
        """With `reports_budget`, a spent budget gives a reply that says so, and not `BudgetSpent`.

        A cut-off or refused reply raises `IncompleteReply`, unless the caller `copes_with` it.
        """
        require_ilmek(ctx)
        self._reports_budget = reports_budget
        self._copes_with = copes_with
        self._ctx = ctx
        self._speech = Speech(ctx) if stream else None

    async def ask(
        self,
        model: BaseChatModel,
        messages: Sequence[BaseMessage],
        tools: Sequence[Mapping[str, Any]],
        key: str,
        metadata: Mapping[str, Any] | None = None,
    ) -> AIMessage:
        """One round, which goes on if the provider pauses it. `metadata` is recorded with the reply."""

        async def round() -> dict[str, Any]:
            parts: list[AIMessage] = []
            while not parts or ending_of(parts[-1]) is Ending.PAUSED:
                try:
                    await require_budget()
                except BudgetSpent as spent:
                    if not self._reports_budget:
                        raise
                    # This is recorded as the round's reply. Otherwise a replay, with the budget renewed,
                    # could ask the model and take another path.
                    await self._show(str(spent), begins=True)
                    return {"content": str(spent), "response_metadata": {OVER_BUDGET: True}}
                parts.append(await self._request(model, messages, tools, parts))
            return _recorded(_joined(parts), metadata or {})

        reply = AIMessage(**await self._ctx.step(key, round, cancellable=True))
        # A reply that an earlier release recorded has no digest of its prefix. "unknown" matches none, so its
        # thinking is not sent back.
        reply.response_metadata.setdefault(PREFIX, "unknown")
        return reply

    async def _request(
        self,
        model: BaseChatModel,
        messages: Sequence[BaseMessage],
        tools: Sequence[Mapping[str, Any]],
        paused: Sequence[AIMessage],
    ) -> AIMessage:
        so_far = [_joined(paused)] if paused else []
        fitted = fitted_to(_apis_of(model), [*await with_files(convert_to_messages(messages)), *so_far])
        prompt, prefix = with_valid_thinking(list(fitted), tools)
        bound = model.bind_tools([dict(tool) for tool in tools]) if tools else model
        has_begun = any(part.text for part in paused)
        chunks: list[AIMessage] = []
        try:
            with _accounted(model, prompt, chunks):
                async with aclosing(cast(AsyncGenerator[AIMessage, None], bound.astream(prompt))) as replies:
                    async for chunk in replies:
                        chunks.append(chunk)
                        if chunk.text:
                            await self._show(str(chunk.text), begins=not has_begun)
                            has_begun = True
        except STREAM_ENDED as error:
            raise IncompleteReply(CUT_OFF_TEXT) from error
        reply = chunks[0]
        if isinstance(reply, AIMessageChunk):
            reply = add_ai_message_chunks(reply, *cast(Sequence[AIMessageChunk], chunks[1:]))
        if getattr(model, "require_finish_signal", None) is False:
            reply.response_metadata[NEEDS_NO_REASON] = True
        if not self._copes_with(reply):
            self._require_whole(reply, may_pause=len(paused) < MAX_CONTINUATIONS)
        return _checked(reply, prefix, usage_of(chunks))

    def _require_whole(self, reply: AIMessage, *, may_pause: bool) -> None:
        ending = ending_of(reply)
        # To continue a paused reply, it is sent back as it is. That cannot be done if it has a call, because
        # a provider refuses a call without its result.
        if ending is Ending.WHOLE or (ending is Ending.PAUSED and may_pause and not calls_of(reply)):
            return
        if ending is Ending.REFUSED:
            note_refusal(self._ctx)
            raise IncompleteReply(refusal_text(reply))
        raise IncompleteReply(CUT_OFF_TEXT)

    async def say(self, text: str, key: str) -> None:
        async def show() -> None:
            await self._show(text, begins=True)

        await self._ctx.step(key, show)

    async def _show(self, text: str, *, begins: bool) -> None:
        if self._speech:
            await self._speech.show(text, begins=begins)


def _apis_of(model: Any) -> Api:
    """Every API that may get the request, which is more than one after `with_fallbacks`."""
    if hasattr(model, "runnables"):
        return reduce(Api.__or__, map(_apis_of, model.runnables))
    if hasattr(model, "use_responses_api"):
        # Left unset, the client may choose either API. Both take what suits chat completions.
        return Api.OPENAI_RESPONSES if model.use_responses_api else Api.OPENAI_CHAT
    return Api.ANTHROPIC if "anthropic" in str(getattr(model, "_llm_type", "")) else Api.OTHER


def _joined(parts: Sequence[AIMessage]) -> AIMessage:
    first, last = parts[0], parts[-1]
    if first is last:
        return first
    whole = {
        "content": [block for part in parts for block in blocks_of(part)],
        "response_metadata": {**last.response_metadata, PREFIX: first.response_metadata[PREFIX]},
        "usage_metadata": usage_of(parts),
    }
    return last.model_copy(update=whole)


def calls_of(reply: AIMessage) -> list[dict[str, Any]]:
    """Every call that the model began. Its `args` are `None` unless they are a whole JSON object."""
    if isinstance(reply, AIMessageChunk):
        # LangChain completes cut-off JSON, which would turn `{"order": "ORD-4` into a call for ORD-4.
        return [{**call, "args": whole_object(call["args"])} for call in reply.tool_call_chunks]
    return [*map(dict, reply.tool_calls), *({**call, "args": None} for call in reply.invalid_tool_calls)]


def fault_of(call: ToolCall, reply: AIMessage) -> str | None:
    """What to tell the model, if the reply was recorded with this call as one that must not run."""
    if call["id"] not in reply.response_metadata.get(MALFORMED, ()):
        return None
    return TOO_LONG if hit_token_limit(reply) else NOT_AN_OBJECT


def _checked(reply: AIMessage, prefix: str, usage: UsageMetadata | None) -> AIMessage:
    """The reply with calls that can be sent back, and a list of those that must not run."""
    calls = [{**call, "id": call["id"] or f"call_{uuid4().hex}"} for call in calls_of(reply)]
    # A call that was cut off before its first argument looks whole, so no call of a cut-off reply may run.
    is_whole = ending_of(reply) is Ending.WHOLE
    malformed = [call["id"] for call in calls if call["args"] is None or not is_whole]
    return AIMessage(
        reply.content,
        additional_kwargs=reply.additional_kwargs,
        response_metadata={**reply.response_metadata, MALFORMED: malformed, PREFIX: prefix},
        usage_metadata=usage,
        tool_calls=[
            {"id": c["id"], "name": tool_name(c["name"] or "_"), "args": c["args"] or {}} for c in calls
        ],
    )


def _recorded(reply: AIMessage, metadata: Mapping[str, Any]) -> dict[str, Any]:
    fields = {
        name: getattr(reply, name)
        for name in ("content", "additional_kwargs", "usage_metadata", "tool_calls")
    }
    return {**fields, "response_metadata": {**reply.response_metadata, **metadata}}


def usage_of(messages: Iterable[BaseMessage]) -> UsageMetadata | None:
    """The messages' usage added up, or `None` if none of them reports any."""
    usages = [each.usage_metadata for each in messages if isinstance(each, AIMessage) and each.usage_metadata]
    return reduce(add_usage, usages) if usages else None


@contextmanager
def _accounted(
    model: BaseChatModel, prompt: Sequence[BaseMessage], chunks: Sequence[AIMessage]
) -> Iterator[None]:
    """Wrap a request whose reply is collected in `chunks`, to record its usage even if it is cut off."""
    names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
    name = next((name for name in names if isinstance(name, str)), type(model).__name__)
    call = ModelCall(name, prompt=(each.text for each in prompt))

    def end(error: BaseException | None) -> None:
        about = {key: value for chunk in chunks for key, value in chunk.response_metadata.items() if value}
        call.received("".join(chunk.text for chunk in chunks))
        call.end(
            usage_of(chunks), model=about.get("model_name"), provider=about.get("model_provider"), error=error
        )

    try:
        with call.span.current():
            yield
    except BaseException as error:
        end(error)
        raise
    end(None)
