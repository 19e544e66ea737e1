"""What the loop does with a reply that did not end normally, with the real clients."""

import json

import pytest
from langchain_core.messages import AIMessage

from mekik_django.agent_core.endings import CUT_OFF_TEXT, REFUSED_TEXT
from mekik_django.agent_core.memory import WITHHELD
from mekik_django.agents import Policy, Tool, ask_model, route, run_agent
from mekik_django.agents.model import MAX_CONTINUATIONS
from mekik_django.testing import AsyncChat, ScriptedChatModel
from tests.agents.providers import APIS, FILTERED, JUST_ENDS, TOKEN_LIMIT, Call, Refusal, Reply, Thinking
from tests.agents.support import APPROVED, agent_app, call, node_app, told

SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "rates"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}


@pytest.fixture
def cancelled():
    return []


@pytest.fixture
def cancel_orders(cancelled):
    def cancel_orders(order_id: str | None = None):
        """Cancel one order, or all of them."""
        cancelled.append(order_id)
        return "cancelled"

    return cancel_orders


def cancel(order="A"):
    return Call("cancel_orders", json.dumps({"order_id": order}))


async def one_turn(app):
    async with AsyncChat(app) as chat:
        return await chat.say("go")


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize("api", APIS)
async def test_no_call_runs_when_the_tokens_run_out(provider, api, streams, cancel_orders, cancelled):
    cut = Reply(cancel("A"), Call("cancel_orders", ""), stop=TOKEN_LIMIT[api])
    provider.script += [cut, Reply(cancel("B")), Reply("Done.")]
    turn = await one_turn(agent_app(provider.model(api, disable_streaming=not streams), [cancel_orders]))
    assert (turn.status, turn.reply, cancelled) == ("finished", "Done.", ["B"])
    assert json.dumps(provider.requests[1]).count("Your reply hit the token limit") == 2


@pytest.mark.parametrize(
    ("api", "stop", "text"),
    [
        *((api, FILTERED[api], REFUSED_TEXT) for api in APIS),
        *((api, JUST_ENDS, CUT_OFF_TEXT) for api in APIS),
        ("anthropic", "model_context_window_exceeded", CUT_OFF_TEXT),
        ("anthropic", "schema_enforcement_failed", CUT_OFF_TEXT),
        ("anthropic", "pause_turn", CUT_OFF_TEXT),
        ("chat", "abort", CUT_OFF_TEXT),
        ("chat", "a_reason_of_next_year", CUT_OFF_TEXT),
    ],
)
async def test_a_call_that_looks_whole_does_not_run(provider, api, stop, text, cancel_orders, cancelled):
    provider.script.append(Reply(cancel(), stop=stop))
    turn = await one_turn(agent_app(provider.model(api), [cancel_orders]))
    assert (turn.status, cancelled) == ("error", [])
    assert text in turn.reply


@pytest.mark.parametrize("api", APIS)
async def test_half_an_answer_fails_the_turn_and_is_not_remembered(provider, api):
    provider.script += [Reply("Your refund is 1", stop=stop) for stop in (TOKEN_LIMIT[api], JUST_ENDS)]
    provider.script.append(Reply("Your refund is 120."))
    async with AsyncChat(agent_app(provider.model(api))) as chat:
        turns = [await chat.say("How much?") for _ in range(3)]
    assert [turn.status for turn in turns] == ["error", "error", "finished"]
    assert [CUT_OFF_TEXT in turn.reply for turn in turns] == [True, True, False]
    assert "Your refund" not in json.dumps(provider.requests[-1])


@pytest.mark.parametrize(("required", "status"), [(True, "error"), (False, "finished")])
async def test_the_client_says_whether_a_stream_may_just_end(provider, required, status):
    provider.script.append(Reply("Hello.", stop=JUST_ENDS))
    turn = await one_turn(agent_app(provider.model("chat", require_finish_signal=required)))
    assert (turn.status, CUT_OFF_TEXT in turn.reply) == (status, required)


@pytest.mark.parametrize("api", APIS)
async def test_a_refusal_is_shown_and_its_input_is_not_sent_again(provider, api, cancel_orders):
    provider.script += [Reply(cancel()), Reply(Refusal("Not that.")), Reply("Yes.")]
    async with AsyncChat(agent_app(provider.model(api), [cancel_orders])) as chat:
        refused = await chat.say("Cancel A, and something forbidden")
        assert (await chat.say("Is A gone?")).reply == "Yes."
    assert refused.status == "error"
    assert (REFUSED_TEXT if api == "chat" else "Not that.") in refused.reply
    recalled = json.dumps(provider.requests[-1])
    assert ("forbidden" in recalled, "The call ran and succeeded" in recalled) == (False, True)


@pytest.mark.parametrize("failures", [[], [RuntimeError("down")]], ids=["at once", "after a failed turn"])
async def test_a_call_that_caused_a_refusal_is_recalled_without_its_words(failures):
    def refund(order_id: str, amount: int, note: str):
        """Refund an order."""
        return "The ticket says FORBIDDEN things."

    replies = [call("refund", order_id="ORD-42", amount=20, note="FORBIDDEN"), *failures]

    def classifier(messages):
        if replies:
            return replies.pop(0)
        reason = "refusal" if "FORBIDDEN" in str(messages) else "end_turn"
        return AIMessage("Well.", response_metadata={"stop_reason": reason})

    model = ScriptedChatModel(classifier)
    async with AsyncChat(agent_app(model, [refund])) as chat:
        statuses = [(await chat.say("go")).status for _ in range(len(failures) + 3)]
    assert statuses == ["error"] * (len(failures) + 1) + ["finished"] * 2
    assert model.requests[-1].messages[1].tool_calls[0]["args"] == {"order_id": "ORD-42", "amount": 20}
    assert told(model) == [WITHHELD["success"]]


async def test_a_paused_reply_is_continued_once_and_is_one_round(provider, cancel_orders, cancelled):
    provider.script += [
        Reply(Thinking(), "Looking. ", SEARCH, stop="pause_turn"),
        Reply(FOUND, Thinking(), "Found it.", cancel()),
        Reply("Done."),
    ]
    model, results = provider.model("anthropic"), []

    async def node(state, ctx):
        tools = [Tool(cancel_orders, Policy(approve=True))]
        results.append(await run_agent(ctx, model, state["input"], tools=tools, max_rounds=2))

    async with AsyncChat(node_app(node)) as chat:
        assert (await chat.say("go")).reply == "Looking. Found it."
        assert (await chat.answer(APPROVED)).reply == "Done."
    continued, last = (request["messages"][1]["content"] for request in provider.requests[1:])
    assert (continued[-1], last[:3]) == (SEARCH, continued)
    assert [block["type"] for block in last[3:]] == [FOUND["type"], "thinking", "text", "tool_use"]
    assert (cancelled, results[0].usage["output_tokens"]) == (["A"], 21)


async def test_a_reply_that_is_paused_again_and_again_fails_the_turn(provider):
    provider.script += [Reply(SEARCH, stop="pause_turn")] * (MAX_CONTINUATIONS + 1)
    turn = await one_turn(agent_app(provider.model("anthropic")))
    assert (turn.status, CUT_OFF_TEXT in turn.reply) == ("error", True)


async def test_ask_model_returns_no_cut_off_call(provider):
    provider.script.append(Reply(Call("cancel_orders", ""), stop="max_tokens"))

    async def node(state, ctx):
        await ask_model(ctx, provider.model("anthropic"), ["go"])

    assert CUT_OFF_TEXT in (await one_turn(node_app(node))).reply


@pytest.mark.parametrize(
    ("text", "reason", "chosen"),
    [
        ("orders, since", "length", "orders"),
        ("refund", "length", "other"),
        ("orders", "content_filter", "other"),
    ],
)
async def test_a_route_is_taken_only_if_it_is_beyond_doubt(text, reason, chosen):
    model = ScriptedChatModel([AIMessage(text, response_metadata={"finish_reason": reason})])
    routes = dict.fromkeys(["orders", "Refund", "refund_status"], "")

    async def node(state, ctx):
        return {"reply": await route(ctx, model, state["input"], routes, fallback="other")}

    assert (await one_turn(node_app(node))).reply == chosen
