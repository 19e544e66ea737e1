"""How a model's reply ended. Only a whole reply is an answer, and only its tool calls may run."""

from enum import Enum

from mekik_django.engine.errors import UserError

#: What the customer is told.
CUT_OFF_TEXT = "the model's reply was cut short; please try again"
REFUSED_TEXT = "the model declined to answer this request"
GAVE_UP = "I had to stop, because this takes more steps than I am allowed. Please ask for less at a time."
#: What the model is told of a call that did not run.
NOT_AN_OBJECT = "Its arguments were not a whole JSON object."
TOO_LONG = (
    "Your reply hit the token limit, so its last call was probably not a whole JSON object. "
    "Make fewer or shorter calls."
)


class IncompleteReply(UserError):
    """The model's reply was cut off or refused. Nothing of it is recorded or run."""


class Ending(Enum):
    WHOLE = "whole"
    #: It was cut off by a limit, by a fault at the provider, or by a stream that just ended.
    CUT_OFF = "cut off"
    #: The model or a content filter refused it.
    REFUSED = "refused"
    #: The provider goes on when it is sent the reply back as it is.
    PAUSED = "paused"


#: What each reason that a provider gives means. The keys are in lower case.
ENDINGS = {
    # Anthropic's `stop_reason`.
    "end_turn": Ending.WHOLE,
    "stop_sequence": Ending.WHOLE,
    "tool_use": Ending.WHOLE,
    "max_tokens": Ending.CUT_OFF,
    "model_context_window_exceeded": Ending.CUT_OFF,
    "schema_enforcement_failed": Ending.CUT_OFF,
    "server_timeout": Ending.CUT_OFF,
    "refusal": Ending.REFUSED,
    "pause_turn": Ending.PAUSED,
    "compaction": Ending.PAUSED,
    # The `finish_reason` of OpenAI's chat completions, which many other servers imitate.
    "stop": Ending.WHOLE,
    "tool_calls": Ending.WHOLE,
    "function_call": Ending.WHOLE,
    "length": Ending.CUT_OFF,
    "content_filter": Ending.REFUSED,
    # The imitators' own words: Together's and Hugging Face's, then what gateways pass on from Cohere and
    # Amazon Titan, then vLLM's, DeepSeek's and Mistral's.
    "eos": Ending.WHOLE,
    "eos_token": Ending.WHOLE,
    "complete": Ending.WHOLE,
    "tool_call": Ending.WHOLE,
    "finish": Ending.WHOLE,
    "finished": Ending.WHOLE,
    "stop_criteria_met": Ending.WHOLE,
    "abort": Ending.CUT_OFF,
    "insufficient_system_resource": Ending.CUT_OFF,
    "model_length": Ending.CUT_OFF,
    # The `status` of OpenAI's Responses API.
    "completed": Ending.WHOLE,
    "incomplete": Ending.CUT_OFF,
    "failed": Ending.CUT_OFF,
    "cancelled": Ending.CUT_OFF,
    "in_progress": Ending.CUT_OFF,
    "queued": Ending.CUT_OFF,
    # LangChain's `normalized_finish_reason`, where it has a word of its own.
    "context_exceeded": Ending.CUT_OFF,
    "error": Ending.CUT_OFF,
}
TOKEN_LIMITS = {"max_tokens", "length", "max_output_tokens"}
