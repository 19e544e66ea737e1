"""Follows a run's chat models: streams their text, and says so when a reply is not whole."""

from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphDrained

from mekik_django.agent_core.endings import CUT_OFF_TEXT, Ending
from mekik_django.engine.errors import UserError
from mekik_django.integration.stop_reasons import NEEDS_NO_REASON, ending_of, refusal_text
from mekik_django.langgraph.context import Context, Stage
from mekik_django.langgraph.speech import Speech
from mekik_django.langgraph.wording import CUT_OFF_MARK, with_ending

#: A model with this tag streams from inside a tool too.
TAG_SHOW = "mekik:show"
_QUIET_TAGS = {TAG_NOSTREAM, "langsmith:nostream"}


@dataclass
class _Call:
    caller: Context | None
    prompt: list[BaseMessage]
    is_quiet: bool
    needs_no_reason: bool
    streamed: list[str] = field(default_factory=list)


class Models(BaseCallbackHandler):
    """Shows each model call's tokens under a chunk id of its own."""

    run_inline = raise_error = True
    ignore_chain = ignore_agent = True

    def __init__(self, stage: Stage, speech: Speech) -> None:
        self._stage = stage
        self._session = stage.session
        self._speech = speech
        self._calls: dict[UUID, _Call] = {}
        #: The latest error of a model, with what that model had been sent.
        self.failure: tuple[BaseException, list[BaseMessage]] | None = None

    def on_chat_model_start(
        self,
        serialized: Any,
        messages: Any,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        **details: Any,
    ) -> None:
        self._go_on()
        tags, caller = set(details.get("tags") or ()), self._stage.contexts.get(parent_run_id)
        is_private = (
            (caller is not None and caller._is_in_tool)
            or "ls_structured_output_format" in (details.get("options") or {})
            # This is how middleware marks a call of its own, such as a summary of the history.
            or "lc_internal_call" in (details.get("metadata") or {})
        )
        is_quiet = bool(tags & _QUIET_TAGS) or (is_private and TAG_SHOW not in tags)
        needs_no_reason = (serialized or {}).get("kwargs", {}).get("require_finish_signal") is False
        self._calls[run_id] = _Call(caller, messages[0], is_quiet, needs_no_reason)
        if not is_quiet:
            self._speech.model_began()

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **details: Any) -> None:
        self._go_on()
        call = self._calls.get(run_id)
        if call and not call.is_quiet and chunk is not None and (text := str(chunk.message.text)):
            if not call.streamed:
                self._speech.model_speaks(call.caller)
            call.streamed.append(text)
            self._show(run_id, text)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **details: Any) -> None:
        call = self._calls.pop(run_id, None)
        reply = getattr(next((one for each in response.generations for one in each), None), "message", None)
        if call is None or not isinstance(reply, AIMessage):
            return
        if call.needs_no_reason:
            reply.response_metadata[NEEDS_NO_REASON] = True
        ending = ending_of(reply)
        if call.streamed:
            if ending is not Ending.WHOLE:
                self._show(run_id, with_ending(reply).removeprefix(reply.text))
            self._speech.note_streamed("".join(call.streamed))
        elif not call.is_quiet:
            self._speech.note_unstreamed(reply)
        elif not (call.caller and call.caller._is_in_tool):
            self._speech.note_quiet(reply)
        if ending is not Ending.WHOLE and reply.tool_calls:
            # LangChain closes the JSON of arguments that were cut off, and the graph would run that call.
            raise UserError(refusal_text(reply) if ending is Ending.REFUSED else CUT_OFF_TEXT)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        if call := self._calls.pop(run_id, None):
            self.failure = error, call.prompt
            # A fallback or a retry may follow, and the two texts would read as one answer.
            if call.streamed and not self._session.stopping:
                self._show(run_id, CUT_OFF_MARK)

    def _show(self, run_id: UUID, text: str) -> None:
        chunk = {"type": "text", "content": text, "id": f"text-{run_id.hex[-12:]}"}
        self._session.emit({"$mekik": "genui", "chunk": chunk})

    def _go_on(self) -> None:
        # A cancellation reaches neither a thread nor a tool that is being left to finish.
        if self._session.stopping:
            raise GraphDrained("the turn has stopped")
