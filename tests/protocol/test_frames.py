import copy
import pickle
import re

import pytest

from mekik_django.protocol import errors, frames
from mekik_django.protocol.mapper import Mapper

REFUSALS = [
    (errors.BadRequest("why"), "bad_request", "why"),
    (errors.Busy(), "busy", "a run is already in flight"),
    (errors.Interrupted(), "interrupted", "answer the open interrupt(s) first"),
    (errors.NotInterrupted(), "not_interrupted", "no open interrupt to resume"),
    (errors.IncompleteResume(["a", "b"]), "incomplete_resume", "answer all open interrupts: a, b"),
    (errors.Forbidden("why"), "forbidden", "why"),
    (errors.Unauthorized(), "unauthorized", "unauthorized"),
    (errors.RateLimited("why"), "rate_limited", "why"),
    (errors.NotFound("why"), "not_found", "why"),
    (errors.Internal("why"), "internal", "why"),
]


def clones(refusal):
    return [refusal, copy.copy(refusal), copy.deepcopy(refusal), pickle.loads(pickle.dumps(refusal))]


@pytest.mark.parametrize(("refusal", "code", "message"), REFUSALS)
def test_a_refusal_and_its_copies_give_the_error_frame(refusal, code, message):
    for clone in clones(refusal):
        assert (type(clone), str(clone)) == (type(refusal), message)
        assert clone.frame() == {"type": "error", "data": {"code": code, "message": message}}


def test_an_invalid_answer_names_its_pause_and_fields():
    found = {"amount": ["Too high.", "Not whole."], "note": ["Required."]}
    for clone in clones(errors.InvalidAnswer("gate", found)):
        assert clone.frame()["data"] == {
            "code": "invalid_answer",
            "message": "invalid answer to gate: amount: Too high. Not whole.; note: Required.",
            "id": "gate",
            "errors": found,
        }


def message(description):
    return frames.message_frame(description, mint=lambda prefix: f"{prefix}-1", now=lambda: 5)


def test_a_string_is_a_bot_text():
    expected = {"type": "text", "id": "msg-1", "from": "bot", "data": {"text": "Hi"}, "timestamp": 5}
    assert message("Hi") == expected


@pytest.mark.parametrize("description", ["", None, {}, {"type": "card"}, {"type": [], "data": {}}])
def test_a_malformed_message_gives_no_frame(description):
    assert message(description) is None


def test_text_is_the_only_reserved_type_that_a_message_may_have():
    assert len(frames.RESERVED_TYPES) == 19
    assert {kind for kind in frames.RESERVED_TYPES if message({"type": kind, "data": {}})} == {"text"}


def test_persistent_frames_are_the_transcripts_and_rich_messages():
    persistent = {kind for kind in {*frames.RESERVED_TYPES, "card"} if frames.is_persistent({"type": kind})}
    assert persistent == {"text", "tool_call", "skill", "genui", "interrupt", "interrupt_resolved", "card"}


def test_a_welcome_lists_only_the_id_and_data_of_a_pause():
    pause = frames.interrupt_frame("gate", {"payload": 1})
    assert frames.welcome_frame(
        conversation_id="c", user_id="u", connection_id="k", watermark=2, pending=[pause]
    ) == {
        "type": "welcome",
        "data": {
            "protocol": "mekik/1",
            "conversationId": "c",
            "userId": "u",
            "connectionId": "k",
            "watermark": 2,
            "pending": [{"id": "gate", "data": {"payload": 1}}],
        },
    }


def test_a_null_answer_is_still_sent():
    expected = {"type": "interrupt_resolved", "id": "gate", "data": {"answer": None}}
    assert frames.resolved_frame("gate", None) == expected


def test_each_run_has_its_own_stream_and_leaves_its_events_alone():
    event = {"type": "custom", "payload": {"$mekik": "genui", "chunk": {"type": "ui", "component": "c"}}}
    before = copy.deepcopy(event)
    [first], [second] = Mapper().map(event), Mapper().map(event)
    assert re.fullmatch("stream-[0-9a-f]{32}", first["streamId"])
    assert first["streamId"] != second["streamId"]
    assert "seq" not in first
    assert event == before
