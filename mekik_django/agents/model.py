"""One model round as one step: it streams inside the step, so a replay neither asks nor streams again."""

import json
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from functools import reduce
from typing import Any, cast
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.ai import UsageMetadata, add_ai_message_chunks, add_usage

from mekik_django import mekik
from mekik_django.agents.text import tool_name
from mekik_django.engine.errors import BudgetSpent
from mekik_django.ilmek import Context
from mekik_django.mekik.model_calls import ModelCall, require_budget

#: In a reply's `response_metadata`: the ids of the calls whose arguments were not a JSON object.
MALFORMED = "mekik_malformed_calls"
#: There too: no model was asked, and the text is the budget's message.
OVER_BUDGET = "mekik_over_budget"
#: The field by which a provider says that it finished. Their clients take a stream that just ends as whole.
_FINISHED = {"anthropic": "stop_reason"}


class IncompleteReply(mekik.UserError):
    """The model's stream ended before its reply did. Nothing of the round is recorded or run."""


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

    `tools` is a toolbox's `schemas`. With `stream`, the text is shown as it arrives. Raises `BudgetSpent`.
    """
    return await Speaker(ctx, stream).ask(model, messages, tools, key)


def require_ilmek(ctx: object) -> None:
    """LangGraph would stream and trace everything a second time, and its pauses would pass for failures."""
    if not isinstance(ctx, Context):
        raise TypeError("mekik_django.agents needs an ilmek node's ctx: in LangGraph, use create_agent")


class Speaker:
    """Shows the text of successive rounds, each as a paragraph of its own."""

    def __init__(self, ctx: Context, stream: bool, *, reports_budget: bool = False) -> None:
        """With `reports_budget`, a spent budget gives a reply that says so, and not `BudgetSpent`."""
        require_ilmek(ctx)
        self._reports_budget = reports_budget
        self._ctx = ctx
        self._stream = stream
        self._has_spoken = False

    async def ask(
        self,
        model: BaseChatModel,
        messages: Sequence[BaseMessage],
        tools: Sequence[Mapping[str, Any]],
        key: str,
    ) -> AIMessage:
        async def round() -> dict[str, Any]:
            try:
                await require_budget()
            except BudgetSpent as spent:
                if not self._reports_budget:
                    raise
                # Recorded as the round's reply, or a replay could go on from here and take another path.
                await self._show(str(spent), begins=True)
                return {"content": str(spent), "response_metadata": {OVER_BUDGET: True}}
            bound = model.bind_tools([dict(tool) for tool in tools]) if tools else model
            chunks: list[AIMessage] = []
            with _accounted(model, messages, chunks):
                replies = cast(AsyncGenerator[AIMessage, None], bound.astream(list(messages)))
                async with aclosing(replies):
                    has_begun = False
                    async for chunk in replies:
                        chunks.append(chunk)
                        if chunk.text:
                            await self._show(str(chunk.text), begins=not has_begun)
                            has_begun = True
            return _recorded(chunks)

        return AIMessage(**await self._ctx.step(key, round, cancellable=True))

    async def say(self, text: str, key: str) -> None:
        async def show() -> None:
            await self._show(text, begins=True)

        await self._ctx.step(key, show)

    async def _show(self, text: str, *, begins: bool) -> None:
        if self._stream:
            await mekik.stream_text(self._ctx, f"\n\n{text}" if begins and self._has_spoken else text)
            self._has_spoken = True


def _recorded(chunks: Sequence[AIMessage]) -> dict[str, Any]:
    reply = chunks[0]
    calls: list[dict[str, Any]]
    if isinstance(reply, AIMessageChunk):
        reply = add_ai_message_chunks(reply, *cast(Sequence[AIMessageChunk], chunks[1:]))
        # LangChain completes cut-off JSON, which would turn `{"order": "ORD-4` into a call for ORD-4.
        calls = [{**call, "args": _whole_object(call["args"])} for call in reply.tool_call_chunks]
    else:
        calls = [*map(dict, reply.tool_calls), *({**c, "args": None} for c in reply.invalid_tool_calls)]
    metadata = reply.response_metadata
    if (field := _FINISHED.get(metadata.get("model_provider", ""))) and not metadata.get(field):
        raise IncompleteReply("the model's reply was cut short; please try again")
    for call in calls:
        call["id"] = call["id"] or f"call_{uuid4().hex}"
    return {
        "content": reply.content,
        "additional_kwargs": reply.additional_kwargs,
        "response_metadata": {**metadata, MALFORMED: [c["id"] for c in calls if c["args"] is None]},
        "usage_metadata": usage_of(chunks),
        "tool_calls": [
            {"id": c["id"], "name": tool_name(c["name"] or "_"), "args": c["args"] or {}} for c in calls
        ],
    }


def _whole_object(text: str | None) -> dict[str, Any] | None:
    try:
        value = json.loads(text or "{}", strict=False)
        # NaN or half a character could not be sent back, in this turn or any that remembers it.
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def usage_of(messages: Iterable[BaseMessage]) -> UsageMetadata | None:
    """The sum, or `None` if none of them reports any."""
    usages = [each.usage_metadata for each in messages if isinstance(each, AIMessage) and each.usage_metadata]
    return reduce(add_usage, usages) if usages else None


@contextmanager
def _accounted(
    model: BaseChatModel, prompt: Sequence[BaseMessage], chunks: Sequence[AIMessage]
) -> Iterator[None]:
    """Around a call, during which `chunks` fills. One that is cut off is paid for all the same."""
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
