import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mekik_django.protocol.errors import BadRequest
from mekik_django.protocol.parsing import (
    Abort,
    ClientFrame,
    ClientSkills,
    ClientTools,
    GenuiEvent,
    Hello,
    Resume,
    Survey,
    Text,
    parse_frame,
)
from mekik_django.protocol.wire import encode
from tests.protocol.strategies import QUICK, any_text, json_values


def parse(**frame):
    return parse_frame(json.dumps(frame))


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        ({"type": "hello"}, Hello()),
        ({"type": "text", "data": {"text": ""}, "timestamp": 1}, Text("")),
        ({"type": "text", "id": "m", "data": {"text": "hi"}, "meta": {"a": 1}}, Text("hi", "m", {"a": 1})),
        ({"type": "text", "id": 7, "data": {"text": "hi"}, "meta": []}, Text("hi")),
        ({"type": "resume", "answers": {"a": None}, "meta": {}}, Resume({"a": None}, {})),
        ({"type": "genui_event", "streamId": "s", "eventType": "e", "component": 1}, GenuiEvent("s", "e")),
        (
            {
                "type": "genui_event",
                "streamId": "s",
                "eventType": "e",
                "scope": "graph",
                "component": "c",
                "payload": [0],
            },
            GenuiEvent("s", "e", "graph", "c", [0]),
        ),
        ({"type": "client_tools", "tools": [1]}, ClientTools([1])),
        ({"type": "client_skills", "skills": []}, ClientSkills([])),
        ({"type": "abort", "why": "bored"}, Abort()),
        ({"type": "survey", "rating": 4, "comment": "ok", "kind": "bot"}, Survey(4, "ok", "bot")),
        ({"type": "survey", "rating": 4.5, "comment": 1, "kind": True}, Survey(4.5)),
    ],
)
def test_each_frame_is_read(frame, expected):
    assert parse(**frame) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "frame is not valid JSON"),
        ('{"type":"abort"} x', "frame is not valid JSON"),
        ('{"type":"survey","rating":NaN}', "frame is not valid JSON"),
        ("null", "frame must be a JSON object"),
        ("[]", "frame must be a JSON object"),
        ("{}", "unknown or missing frame type undefined"),
        ('{"type":null}', "unknown or missing frame type null"),
        ('{"type":"çay"}', 'unknown or missing frame type "çay"'),
        ('{"type":["text", 1]}', 'unknown or missing frame type ["text",1]'),
        ('{"type":"welcome"}', 'unknown or missing frame type "welcome"'),
        ('{"type":"text","data":"hi"}', "text frame requires data.text: string"),
        ('{"type":"text","data":{"text":1}}', "text frame requires data.text: string"),
        ('{"type":"resume","answers":[]}', "resume frame requires answers: object"),
        ('{"type":"genui_event","streamId":"s"}', "genui_event requires streamId and eventType strings"),
        (
            '{"type":"genui_event","streamId":"s","eventType":"e","scope":{}}',
            'genui_event scope must be "component" or "graph"',
        ),
        ('{"type":"client_tools","tools":{}}', "client_tools frame requires tools: array"),
        ('{"type":"client_skills"}', "client_skills frame requires skills: array"),
        ('{"type":"survey","rating":true}', "survey frame requires rating: number"),
        ("[" * 65 + "]" * 65, "frame is over a limit: the nesting is deeper than 64 levels"),
    ],
)
def test_a_malformed_frame_is_refused_with_the_exact_message(text, message):
    with pytest.raises(BadRequest) as caught:
        parse_frame(text)
    assert caught.value.frame() == {"type": "error", "data": {"code": "bad_request", "message": message}}


def test_a_long_unknown_type_is_not_echoed_whole():
    with pytest.raises(BadRequest) as caught:
        parse(type="x" * 100_000)
    assert len(caught.value.message) < 300


HELLO = {
    "userId": "u",
    "conversationId": "c",
    "watermark": 3,
    "token": "t",
    "meta": {},
    "componentsHash": "ch",
    "skillsHash": "sh",
    "tools": [1],
    "skills": [2],
}


def test_every_field_of_a_hello_is_read():
    assert parse(type="hello", **HELLO) == Hello("u", "c", 3, "t", {}, "ch", "sh", [1], [2])


def test_mistyped_fields_of_a_hello_count_as_absent():
    assert parse(type="hello", **dict.fromkeys(HELLO, True)) == Hello()


@pytest.mark.parametrize(
    ("given_", "read"), [(0, 0), (3.0, 3), (10**30, 10**30), (-1, None), (1.5, None), ("3", None)]
)
def test_a_watermark_is_a_whole_number_from_zero(given_, read):
    watermark = parse(type="hello", watermark=given_).watermark
    assert (watermark, type(watermark)) == (read, type(read))


@pytest.mark.parametrize("watermark", ["", "-1", "1.5", "²", "1_0", "NaN", "9" * 5000])
def test_a_query_without_usable_values_is_an_empty_hello(watermark):
    assert Hello.from_query({"watermark": watermark, "userId": "a\n", "token": ""}) == Hello()


def test_a_hello_wins_over_the_query_even_with_a_zero_watermark():
    query = Hello.from_query({"userId": "q", "conversationId": "c", "watermark": "9", "token": "t"})
    assert query == Hello("q", "c", 9, "t")
    assert Hello(user_id="u", watermark=0).over(query) == Hello("u", "c", 0, "t")


def test_a_token_stays_out_of_logs():
    assert "s3cret" not in repr(Hello(token="s3cret"))


TYPES = ["hello", "text", "resume", "genui_event", "client_tools", "client_skills", "abort", "survey"]
FIELDS = [*HELLO, "id", "data", "answers", "streamId", "eventType", "scope", "payload", "rating", "kind"]
near_frames = st.builds(
    lambda kind, fields: json.dumps({**fields, "type": kind}),
    st.sampled_from(TYPES) | json_values,
    st.dictionaries(st.sampled_from(FIELDS), json_values, max_size=5),
)


@settings(QUICK)
@given(near_frames | any_text | st.text('{}[]",:1e-.\\u'))
def test_any_text_is_a_frame_or_a_bad_request_that_can_be_sent(text):
    try:
        assert isinstance(parse_frame(text), ClientFrame)
    except BadRequest as refusal:
        assert encode(refusal.frame()).isascii()


@settings(QUICK)
@given(st.text())
def test_a_users_text_is_read_as_it_was_sent(text):
    assert parse_frame(json.dumps({"type": "text", "data": {"text": text}}, ensure_ascii=False)) == Text(text)
