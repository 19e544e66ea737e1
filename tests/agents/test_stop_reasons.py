"""How a reply ended, as the real clients report it."""

from functools import reduce
from operator import add
from typing import get_args

import pytest
from anthropic.types.beta import BetaStopReason
from langchain_core.messages import AIMessage

from mekik_django.agent_core.endings import REFUSED_TEXT, Ending
from mekik_django.integration.stop_reasons import ending_of, refusal_text
from tests.agents.providers import APIS, JUST_ENDS, Call, Refusal, Reply

STOPS = {
    "anthropic": {
        Ending.WHOLE: ["end_turn", "stop_sequence", "tool_use"],
        Ending.CUT_OFF: [
            *("max_tokens", "model_context_window_exceeded", "schema_enforcement_failed", "server_timeout"),
            "a_reason_of_next_year",
        ],
        Ending.REFUSED: ["refusal"],
        Ending.PAUSED: ["pause_turn", "compaction"],
    },
    "chat": {
        Ending.WHOLE: ["stop", "tool_calls", "function_call", "eos", "eos_token", "COMPLETE"],
        Ending.CUT_OFF: ["length", "abort", "error", "model_length", "a_reason_of_next_year"],
        Ending.REFUSED: ["content_filter"],
    },
    "responses": {
        Ending.WHOLE: [None],
        Ending.CUT_OFF: ["max_output_tokens", "max_messages", "steered", "reasoning_deadline_exceeded"],
        Ending.REFUSED: ["content_filter"],
    },
}


@pytest.fixture(autouse=True)
def _engine():
    """These tests need no database."""


def streamed(model):
    return reduce(add, model.stream("Hello"))


@pytest.mark.parametrize("output_version", [None, "v1"])
@pytest.mark.parametrize("api", APIS)
def test_every_stop_reason_has_its_ending(provider, api, output_version):
    model = provider.model(api, output_version=output_version)
    for ending, stops in STOPS[api].items():
        for stop in stops:
            provider.script += [Reply("Hi", Call("look"), stop=stop)] * 2
            assert (stop, ending_of(streamed(model)), ending_of(model.invoke("Hi"))) == (stop, ending, ending)
    provider.script.append(Reply("Your refund is 1", stop=JUST_ENDS))
    assert ending_of(streamed(model)) is Ending.CUT_OFF


def test_the_table_above_has_every_reason_that_anthropics_client_knows():
    assert set(get_args(BetaStopReason)) <= {stop for stops in STOPS["anthropic"].values() for stop in stops}


@pytest.mark.parametrize("output_version", [None, "v1"])
@pytest.mark.parametrize("api", APIS)
def test_a_refusal_is_told_in_the_providers_words(provider, api, output_version):
    provider.script += [Reply(Refusal("I cannot help with that."))] * 2
    model = provider.model(api, output_version=output_version)
    replies = model.invoke("Hi"), streamed(model)
    assert [ending_of(reply) for reply in replies] == [Ending.REFUSED] * 2
    # LangChain drops the words from a stream of chat completions.
    from_a_stream = REFUSED_TEXT if api == "chat" else "I cannot help with that."
    assert [refusal_text(reply) for reply in replies] == ["I cannot help with that.", from_a_stream]


@pytest.mark.parametrize(
    ("metadata", "ending"),
    [
        ({}, Ending.WHOLE),
        ({"model_provider": "ollama"}, Ending.WHOLE),
        ({"model_provider": "google_genai", "finish_reason": "STOP"}, Ending.WHOLE),
        ({"model_provider": "google_genai", "finish_reason": "MAX_TOKENS"}, Ending.CUT_OFF),
        ({"model_provider": "deepseek", "finish_reason": "insufficient_system_resource"}, Ending.CUT_OFF),
        ({"model_provider": "openai", "finish_reason": "lengthlength"}, Ending.CUT_OFF),
    ],
)
def test_another_model_ends_whole_unless_it_says_otherwise(metadata, ending):
    assert ending_of(AIMessage("Hi", response_metadata=metadata)) is ending
