"""Whatever a caller sends, it gets a JSON-RPC response, and no exception escapes."""

import asyncio
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from mekik_django import MekikApp
from mekik_django.a2a.dialects import DIALECTS
from mekik_django.a2a.server import A2aServer
from mekik_django.doors import rpc
from mekik_django.doors.door import Caller, Envelope, HttpError, read_json
from mekik_django.engine.rules.records import Owner
from mekik_django.mcp.server import McpServer
from mekik_django.protocol.wire import encode
from mekik_django.stores.memory import InMemoryStorage
from tests.doors.agent import make_graph

quick = settings(derandomize=True, database=None, deadline=None, max_examples=200)

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
texts = st.text("a1 :\x00\ud800é", max_size=4)
values = st.recursive(
    scalars | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=3,
)

MESSAGE = {"messageId": "m", "taskId": None, "contextId": None, "metadata": {}, "extensions": []}
PARTS_0_3 = [
    {"kind": "text", "text": "hi", "metadata": {}},
    {"kind": "data", "data": {}},
    {"kind": "file", "file": {"bytes": "AA==", "name": "a"}},
]
PARTS_1_0 = [{"text": "hi"}, {"data": {}}, {"raw": "AA==", "filename": "a"}]
OPTIONS = {"blocking": True, "returnImmediately": False, "historyLength": 1}
LIST = {"contextId": "", "status": "", "pageSize": 1, "pageToken": "", "statusTimestampAfter": ""}
VALID = [
    ("message/send", {"message": {**MESSAGE, "role": "user", "parts": PARTS_0_3}, "configuration": OPTIONS}),
    (
        "SendMessage",
        {"message": {**MESSAGE, "role": "ROLE_USER", "parts": PARTS_1_0}, "configuration": OPTIONS},
    ),
    ("ListTasks", LIST),
    ("tasks/get", {"id": "task-1", "historyLength": 1}),
    ("initialize", {"protocolVersion": "2025-11-25", "_meta": {}}),
    (
        "tools/call",
        {"name": "fuzz", "arguments": {"message": "hi", "conversationId": "c"}, "requestState": None},
    ),
    ("tools/call", {"name": "fuzz__resume", "arguments": {"conversationId": "c", "answers": {}}}),
]


def places(value, path=()):
    """The path of every value inside this one."""
    inside = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in inside:
        yield (*path, key)
        yield from places(item, (*path, key))


@st.composite
def spoiled_calls(draw):
    method, path, valid = draw(st.sampled_from([(m, path, p) for m, p in VALID for path in places(p)]))
    holder = params = json.loads(json.dumps(valid))
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = draw(values)
    return rpc.Call(method, params)


@quick
@given(st.binary(max_size=30) | values.map(lambda value: json.dumps(value).encode()))
def test_a_body_is_read_as_json_reads_it_or_is_a_parse_error(body):
    try:
        document = read_json(body)
    except HttpError as refusal:
        error = rpc.as_rpc_error(refusal)
        assert (error.code, error.status) == (-32700, 400)
    else:
        plain = json.dumps(json.loads(body.decode("utf-8-sig")), ensure_ascii=False)
        assert document == json.loads(plain.replace("\ud800", "\ufffd"))


@quick
@given(
    st.fixed_dictionaries(
        {},
        optional={
            "jsonrpc": st.just("2.0") | values,
            "method": texts | values,
            "id": values,
            "params": values,
        },
    )
)
def test_a_document_is_a_call_a_notification_or_an_invalid_request(document):
    well_formed = document.get("jsonrpc") == "2.0" and isinstance(document.get("method"), str)
    usable_id = type(document.get("id")) in (str, int, float, type(None))
    try:
        call = rpc.parse_call(document)
    except rpc.RpcError as error:
        response = json.loads(encode(rpc.failure(document, error)))
        assert not (well_formed and usable_id)
        assert (response["id"], response["error"]["code"]) == (
            document.get("id") if usable_id else None,
            -32600,
        )
    else:
        assert well_formed and usable_id
        assert (call is None) == ("id" not in document)


@settings(quick, max_examples=400)
@given(spoiled_calls())
def test_a_valid_call_with_one_value_replaced_gets_a_result_or_a_refusal(call):
    app = MekikApp(make_graph("fuzz"), storage=InMemoryStorage())
    is_a2a = any(call.method in dialect.operations for dialect in DIALECTS.values())
    door = A2aServer(app, versions=["1.0", "0.3"], streaming=False) if is_a2a else McpServer(app)
    try:
        result = asyncio.run(door.answer(call, Caller(Owner("verified", "ada")), Envelope()))
    except rpc.RpcError as error:
        assert error.code in (-32602, -32001, -32005)
    else:
        assert json.loads(encode(result)) == result
