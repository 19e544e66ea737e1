"""Images and files in the input and in results: blocks for the model, and a few words for everyone else."""

import json
from base64 import b64encode

import pytest
from langchain_core.messages.content import create_file_block, create_image_block
from langchain_core.tools import tool
from mcp import Client
from mcp.server import MCPServer
from mcp.types import CallToolResult

from mekik_django.agent_core.blocks import MAX_FILES
from mekik_django.agents import Policy, Tool, run_agent
from mekik_django.agents.a2a import a2a_agent
from mekik_django.agents.mcp import McpServer
from mekik_django.testing import AsyncChat, ScriptedChatModel
from tests.agents.fakes import ForeignAgent
from tests.agents.providers import APIS, Call, Provider, Reply
from tests.agents.support import APPROVED, agent_app, call, node_app, states

DATA = b64encode(bytes(range(250)) * 300).decode()
URL = f"data:image/png;base64,{DATA}"
IMAGE = {"type": "image", "base64": DATA, "mime_type": "image/png"}
PDF = {"type": "file", "base64": DATA, "mime_type": "application/pdf", "filename": "bill.pdf"}
WORDS = "[image/png, 75000 bytes]"
#: An image as each API takes it.
SENT = {
    "anthropic": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}},
    "chat": {"type": "image_url", "image_url": {"url": URL}},
    "responses": {"type": "input_image", "image_url": URL},
}
WAIT = Tool(lambda: "ok", Policy(approve=True), name="wait")


def text(words):
    return {"type": "text", "text": words}


def holds(value, block):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value == block or any(holds(each, block) for each in inner)


async def read_by_the_model(source, name, **arguments):
    model = ScriptedChatModel([call(name, **arguments), "ok"])
    async with AsyncChat(agent_app(model, [source])) as chat:
        turn = await chat.say("go")
    assert DATA[:100] not in json.dumps(chat.frames)
    return model.requests[1].messages[-1].content, turn


@pytest.mark.parametrize("api", APIS)
async def test_an_image_in_the_input_is_sent_as_one_and_remembered_in_words(provider, api):
    provider.script += [Reply(Call("wait")), Reply("A dent."), Reply("Yes.")]
    model, histories = provider.model(api), []

    async def node(state, ctx):
        said = state["input"] if state["history"] else [text(state["input"]), IMAGE]
        result = await run_agent(ctx, model, said, tools=[WAIT], history=state["history"])
        histories.append(result.history)
        return {"history": result.history}

    async with AsyncChat(node_app(node)) as chat:
        await chat.say("What is this?")
        await chat.answer(APPROVED)
        await chat.say("Really?")
    assert [holds(request, SENT[api]) for request in provider.requests] == [True, True, False]
    assert histories[-1][0]["messages"][0]["content"] == f"What is this?\n{WORDS}"


@pytest.mark.parametrize("api", APIS)
async def test_a_tools_files_reach_the_model_across_a_pause_and_nobody_else(provider, api):
    taken = []

    @tool
    def photo():
        """Take a photo."""
        taken.append(1)
        return [text("At the door."), create_image_block(base64=DATA, mime_type="image/png"), PDF]

    provider.script += [Reply(Call("photo"), Call("plain")), Reply(Call("wait")), Reply("Ok."), Reply("Yes.")]
    tools = [photo, Tool(lambda: 1, name="plain"), WAIT]
    async with AsyncChat(agent_app(provider.model(api), tools, app={"orm": True})) as chat:
        turn = await chat.say("go")
        await chat.answer(APPROVED)
        await chat.say("Really?")
    assert [holds(request, SENT[api]) for request in provider.requests] == [False, True, True, False]
    assert [json.dumps(request).count(DATA) for request in provider.requests] == [0, 2, 2, 0]
    shown = ["At the door.", WORDS, "[bill.pdf, application/pdf, 75000 bytes]"]
    assert (turn.tool_calls[0]["result"], taken) == ([*map(text, shown)], [1])
    assert holds(provider.requests[-1], "\n".join(shown))
    assert DATA[:100] not in json.dumps(chat.frames)


async def sent_after(provider, model, result):
    """The request that follows a call with this result, and the turn."""
    provider.script += [Reply(Call("look")), Reply("Done.")]
    async with AsyncChat(agent_app(model, [Tool(lambda: result, name="look")])) as chat:
        turn = await chat.say("go")
    assert turn.status == "finished"
    return provider.requests[-1], turn


@pytest.mark.parametrize("api", APIS)
async def test_every_form_of_an_image_reaches_every_api(provider, api):
    forms = [
        *SENT.values(),
        {"type": "image", "source_type": "base64", "data": DATA, "mime_type": "image/png"},
    ]
    request, turn = await sent_after(provider, provider.model(api), forms)
    assert json.dumps(request, sort_keys=True).count(json.dumps(SENT[api], sort_keys=True)) == 4
    assert turn.tool_calls[0]["result"] == [text(WORDS)] * 4


@pytest.mark.parametrize(
    ("result", "kept"),
    [
        ([{**IMAGE, "id": "photo-7"}], "photo-7"),
        ({**IMAGE, "name": "door.png"}, "door.png"),
        ([{"type": "image", "data": DATA, "mimeType": "image/png"}], WORDS),
        ({"order": "ORD-7", "photos": [IMAGE]}, "ORD-7"),
        ({"order": "ORD-7", "photo": URL}, "ORD-7"),
    ],
)
async def test_a_record_with_a_file_is_read_as_json_and_that_file(result, kept):
    (record, image), turn = await read_by_the_model(Tool(lambda: result, name="look"), "look")
    assert (image, len(record["text"]) < 200) == (IMAGE, True)
    assert kept in record["text"]
    assert kept in json.dumps(turn.tool_calls[0]["result"])


async def test_a_text_file_is_read_as_its_text():
    result = [{"type": "text-plain", "base64": "YSxi", "mime_type": "text/plain"}]
    assert (await read_by_the_model(Tool(lambda: result, name="look"), "look"))[0] == [
        text("[text/plain]\na,b")
    ]


async def test_nothing_in_the_input_is_taken_for_a_record():
    model, link = ScriptedChatModel(["ok"]), {"type": "file", "url": "https://shop.example/7.pdf", "id": "7"}

    async def node(state, ctx):
        await run_agent(ctx, model, [link, {**IMAGE, "id": "upload-7"}])

    async with AsyncChat(node_app(node)) as chat:
        await chat.say("go")
    first, about, image = model.requests[0].messages[-1].content
    assert (first, "upload-7" in about["text"], image) == (link, True, IMAGE)


@pytest.mark.parametrize("api", APIS)
async def test_a_block_that_the_api_does_not_take_is_sent_as_text(provider, api):
    found = {"type": "search_result", "source": "faq", "title": "Returns", "content": [text("30 days.")]}
    upload = {"type": "input_file", "file_id": "file-7"}
    link = create_file_block(url="https://shop.example/7.pdf")
    request, _ = await sent_after(provider, provider.model(api), [found, upload, link])
    as_text = [json.dumps(json.dumps(block))[1:-1] in json.dumps(request) for block in (found, upload, link)]
    assert as_text == [api != "anthropic", api != "responses", api == "chat"]
    assert (holds(request, found), holds(request, upload)) == (api == "anthropic", api == "responses")


async def test_a_fallback_to_openai_takes_a_tools_image(provider):
    with Provider() as down:
        down.respond = lambda handler, reply: handler.answer({"error": {"message": "overloaded"}}, 529)
        down.script += [None] * 2
        model = down.model("anthropic").with_fallbacks([provider.model("chat")])
        request, _ = await sent_after(provider, model, [IMAGE])
    assert holds(request, SENT["chat"])


@pytest.mark.parametrize("result", [PDF, {"statement": PDF}])
async def test_redact_hides_a_files_name(result):
    statement = Tool(lambda: result, Policy(redact=["filename", "base64"]), name="statement")
    _, turn = await read_by_the_model(statement, "statement")
    shown = json.dumps(turn.tool_calls)
    assert ("bill.pdf" in shown, "75000 bytes" in shown) == (False, True)


@pytest.mark.parametrize(
    "records",
    [
        [],
        ["a", "b"],
        text("a note"),
        [{"type": "text", "text": "a note", "id": 7}],
        [{"type": "image", "url": "https://shop.example/a.png", "title": "Kettle"}],
        [{"type": "file", "url": "/media/bill.pdf"}],
        [{"type": "document", "source": "email"}],
        {"type": "file", "url": "https://shop.example/credit-note-7.pdf"},
        {"type": "file", "file_id": "credit-note-7", "filename": "note.pdf"},
        {"type": "document", "source": {"system": "erp"}, "title": "Note", "content": "credit-note-7"},
        [{"type": "search_result", "source": "faq", "title": "Returns", "content": "30 days."}],
        [text("a note"), {"order": 7}],
        {"mime_type": "text/csv", "data": "1234"},
        {"base64": "YSxi"},
    ],
)
async def test_records_that_have_a_type_stay_json(records):
    assert (await read_by_the_model(Tool(lambda: records, name="look"), "look"))[0] == json.dumps(records)


async def test_what_a_provider_would_refuse_is_told_in_words():
    result = [
        text(" "),
        {**IMAGE, "mime_type": "image/tiff"},
        {"type": "text-plain", "base64": DATA, "mime_type": "text/plain"},
        {**IMAGE, "base64": "not base64!!"},
        {**IMAGE, "base64": "A" * (MAX_FILES + 4)},
        {"order": 1},
        text("x" * 60_000),
        IMAGE,
    ]
    (*told, long, image), _ = await read_by_the_model(Tool(lambda: result, name="look"), "look")
    assert [block["text"] for block in told] == [
        "[image/tiff, 75000 bytes: left out, because a model cannot read it]",
        "[file, text/plain, 75000 bytes: left out, because a model cannot read it]",
        "[image/png, 9 bytes: left out, because a model cannot read it]",
        "[image/png, 3750003 bytes: left out, because it is too large]",
        '{"order": 1}',
    ]
    assert (len(long["text"]) < 50_000, long["text"].endswith("more characters]"), image) == (
        True,
        True,
        IMAGE,
    )


async def test_a_failed_turns_image_is_recalled_in_words():
    model = ScriptedChatModel([call("look"), RuntimeError("down"), "ok"])
    async with AsyncChat(agent_app(model, [Tool(lambda: [IMAGE], name="look")])) as chat:
        await chat.say("go")
        await chat.say("again")
    assert model.requests[-1].messages[2].content == WORDS


@pytest.fixture
def mcp_result(monkeypatch):
    """Gives a server whose one tool has this result. The official client reaches it in this process."""

    def serving(result, **options):
        server = MCPServer("crm")
        server.add_tool(lambda: CallToolResult.model_validate(result), name="get", structured_output=False)
        monkeypatch.setattr(McpServer, "_connect", lambda self: Client(server))
        return McpServer("crm", "http://127.0.0.1/unused", **options)

    return serving


def resource(uri, **fields):
    return {"type": "resource", "resource": {"uri": uri, **fields}}


@pytest.mark.parametrize(
    ("content", "structured", "expected"),
    [
        ([resource("crm://terms", text="30 days.")], None, "[crm://terms]\n30 days."),
        ([resource("crm://a.csv", blob="YSxi", mimeType="text/csv; charset=utf-8")], None, "[a.csv]\na,b"),
        ([resource("crm://x/bill.pdf", blob=DATA, mimeType="application/pdf")], None, [PDF]),
        (
            [text("Look."), {"type": "image", "data": DATA, "mimeType": "image/png"}],
            None,
            [text("Look."), IMAGE],
        ),
        (
            [{"type": "audio", "data": DATA, "mimeType": "audio/wav"}],
            None,
            "[audio/wav, 75000 bytes: left out, because a model cannot read it]",
        ),
        ([{"type": "resource_link", "uri": "crm://7", "name": "Ada"}], None, "[Link: crm://7, Ada]"),
        ([], {"n": 3}, '{"n": 3}'),
        ([text("Found some.")], {"n": 3}, 'Found some.\n{"n": 3}'),
        ([text('{"n":3}')], {"n": 3}, '{"n":3}'),
        ([text("1"), text("2")], {"result": [1, 2]}, "1\n2"),
        ([], None, "(empty)"),
    ],
)
async def test_every_kind_of_mcp_content_reaches_the_model(mcp_result, content, structured, expected):
    server = mcp_result({"content": content, "structuredContent": structured})
    assert (await read_by_the_model(server, "crm__get"))[0] == expected


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"content": [resource("crm://log", text="Locked.")]}, "[crm://log]\nLocked."),
        ({"content": [], "structuredContent": {"code": 7}}, '{"code": 7}'),
        ({"content": []}, "crm reported an error"),
    ],
)
async def test_an_mcp_error_keeps_its_content(mcp_result, result, expected):
    content, turn = await read_by_the_model(mcp_result({**result, "isError": True}), "crm__get")
    assert (content, states(turn)) == (f"The call failed: {expected}", [("crm__get", "error")])


async def test_each_part_of_an_mcp_result_is_redacted(mcp_result):
    parts = [text('{"iban": "DE1"}'), text('{"iban": "DE2"}'), resource("crm://3", text='{"iban": "DE3"}')]
    server = mcp_result(
        {"content": parts, "structuredContent": {"iban": "DE4"}}, policy=Policy(redact=["iban"])
    )
    content, turn = await read_by_the_model(server, "crm__get")
    shown = turn.tool_calls[0]["result"]
    assert (content.count("DE"), shown.count("DE"), shown.count("«redacted»")) == (4, 0, 4)


async def test_every_kind_of_a2a_part_reaches_the_model():
    parts = [
        {"data": {"seat": 42}},
        {"text": "Your ticket."},
        {"raw": DATA, "mediaType": "image/png"},
        {"url": "https://travel.example/t.pdf", "filename": "t.pdf"},
    ]
    task = {"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"}}
    link = text("[Link: https://travel.example/t.pdf, t.pdf]")
    with ForeignAgent() as agent:
        agent.script += [
            {"task": {**task, "artifacts": [{"artifactId": "a", "parts": parts}]}},
            {"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": parts}},
        ]
        while agent.script:
            content, _ = await read_by_the_model(a2a_agent("a", agent.url, "Books."), "a", message="Book")
            assert content == [text('{"seat": 42}'), text("Your ticket."), IMAGE, link]
