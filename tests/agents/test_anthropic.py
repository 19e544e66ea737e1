"""The real `ChatAnthropic`, in the demo under daphne, against a loopback server that streams Messages."""

import asyncio
import json

import pytest

from tests.agents.fakes import RATE_LIMITED, STALL, events
from tests.probes.support import APPROVED, add_order, pause, refunds, traces
from tests.servers import bot_texts, outcome, streamed

PATH = "/ws/llm-agent/"


@pytest.fixture(autouse=True)
def _fresh_script(anthropic):
    anthropic.script.clear()
    anthropic.requests.clear()


def use(id, name, order):
    return id, name, ['{"order_', f'id": "{order}"}}']


def blocks(request):
    """A request's messages as `(role, type, what)`, after the checks that the API makes on them."""
    found, waiting = [], []
    for message in request["messages"]:
        content = message["content"]
        content = [{"type": "text", "text": content}] if isinstance(content, str) else content
        assert content
        assert [block.get("tool_use_id") for block in content[: len(waiting)]] == waiting
        waiting = [block["id"] for block in content if block["type"] == "tool_use"]
        for block in content:
            assert block.keys() <= {
                "type",
                "text",
                "id",
                "name",
                "input",
                "tool_use_id",
                "content",
                "is_error",
            }
            what = block.get("text") or block.get("content") or block["input"]
            found.append((message["role"], block["type"], what))
    assert not waiting
    return found


@pytest.mark.slow
async def test_an_approval_and_a_restart_repeat_no_round_and_refund_once(site, server, anthropic):
    add_order(site, "ORD-901", 20)
    anthropic.script += [
        RATE_LIMITED,
        events("Let me look.", use("toolu_1", "get_order", "ORD-901")),
        events(use("toolu_2", "refund_order", "ORD-901")),
    ]
    async with server.tab(PATH) as first:
        frames = await first.say("Refund ORD-901")
    assert streamed(frames) == "Let me look."
    assert (len(anthropic.requests), refunds(site, "ORD-901")) == (3, [])
    request = anthropic.requests[0]
    assert (request["model"], request["stream"]) == ("claude-sonnet-5-6", True)
    assert {tool["name"]: list(tool["input_schema"]["properties"]) for tool in request["tools"]} == {
        "get_order": ["order_id"],
        "list_orders": [],
        "refund_order": ["order_id", "amount"],
    }
    server.restart()

    anthropic.script += [events("Your refund is")[:-3], events("Yes, it went through.")]
    async with server.tab(PATH, again=first) as tab:
        await tab.until_seq(tab.welcome["watermark"])
        frames = await tab.answer({pause(frames)["id"]: APPROVED})
        assert (outcome(frames), streamed(frames)) == ("error", "Your refund is")
        assert "cut short" in bot_texts(frames)[0]
        assert (len(anthropic.requests), refunds(site, "ORD-901")) == (4, [20])
        assert [kind for _, kind, _ in blocks(anthropic.requests[3])] == [
            *("text", "text", "tool_use", "tool_result", "tool_use", "tool_result")
        ]
        frames = await tab.say("Did it work?")
    assert (outcome(frames), streamed(frames)) == ("finished", "Yes, it went through.")
    remembered = blocks(anthropic.requests[4])
    assert remembered[3] == ("assistant", "tool_use", {"order_id": "ORD-901", "amount": None})
    assert json.loads(remembered[4][2])["amount"] == "20.00"
    assert refunds(site, "ORD-901") == [20]
    query = "SELECT notes FROM mekik_django_turn WHERE conversation_id = ? AND number = 1"
    notes = json.loads(site.sql(query, tab.conversation_id)[0][0])
    assert [note for key, note in notes.items() if key.startswith("usage:")] == [
        {"model": "claude-sonnet-5-6", "input_tokens": 30, "output_tokens": 7}
    ] * 2


async def test_a_call_whose_arguments_were_cut_off_never_runs(server, anthropic):
    cut = ("toolu_1", "refund_order", ['{"order_id": "ORD-42'])
    anthropic.script += [events(cut)[:-3], events(cut, stop_reason="max_tokens"), events("Sorry.")]
    async with server.tab(PATH) as tab:
        assert outcome(await tab.say("Refund ORD-421")) == "error"
        assert outcome(await tab.say("Again")) == "finished"
    assert traces(tab.frames) == []
    assert "not a whole JSON object" in blocks(anthropic.requests[-1])[-1][2]


async def test_a_lasting_rate_limit_fails_the_turn_without_the_providers_text(server, anthropic):
    anthropic.script += [RATE_LIMITED] * 3
    async with server.tab(PATH) as tab:
        frames = await tab.say("Hello")
    assert (outcome(frames), anthropic.script) == ("error", [])
    assert "Slow down" not in json.dumps(frames)


async def test_an_abort_hangs_up_on_the_model(server, anthropic):
    anthropic.script.append([*events("Once upon")[:-3], STALL])
    async with server.tab(PATH) as tab:
        await tab.start("Tell a story")
        await tab.until(lambda frame: streamed(tab.frames) == "Once upon")
        await tab.send({"type": "abort"})
        assert outcome(await tab.until_end()) == "aborted"
        assert await asyncio.to_thread(anthropic.hung_up.wait, 10)
