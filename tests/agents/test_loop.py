import asyncio
import json
import subprocess
import sys

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from mekik_django import mekik
from mekik_django.agents import Policy, Tool, ask_model, call_tool, open_toolbox, route
from mekik_django.agents.loop import GAVE_UP
from mekik_django.models import Conversation, Turn
from mekik_django.testing import AsyncChat, ScriptedChatModel
from tests.agents.support import APPROVED, agent_app, call, node_app, states, told, until


def double(number: int) -> int:
    """Twice the number."""
    return 2 * number


def pay():
    return "paid"


PAY = Tool(pay, Policy(approve=True))


async def test_each_round_streams_as_a_paragraph_and_is_not_sent_again_as_a_reply():
    model = ScriptedChatModel([["One moment.", call("double", number=21)], "It is 42."])
    async with AsyncChat(agent_app(model, [double], system="Be brief.")) as chat:
        turn = await chat.say("Double 21")
    assert turn.reply == "One moment.\n\nIt is 42."
    assert [(t["name"], t["status"], t["result"]) for t in turn.tool_calls] == [("double", "completed", 42)]
    assert [m.text for m in model.requests[1].messages] == ["Be brief.", "Double 21", "One moment.", "42"]


async def test_without_streaming_the_last_words_are_the_reply():
    model = ScriptedChatModel([["One moment.", call("double", number=1)], "Two."])
    async with AsyncChat(agent_app(model, [double], stream=False)) as chat:
        turn = await chat.say("go")
    assert turn.reply == "Two."
    assert "genui" not in {frame["type"] for frame in turn.frames}


async def test_a_resume_neither_asks_the_model_nor_streams_nor_retries_a_failed_call():
    tries = []

    def flaky():
        tries.append(1)
        if len(tries) == 1:
            raise mekik.UserError("down")

    model = ScriptedChatModel([["Trying.", call("flaky")], call("pay"), "Paid."])
    async with AsyncChat(agent_app(model, [flaky, PAY])) as chat:
        await chat.say("go")
        turn = await chat.answer(APPROVED)
    assert (turn.reply, len(model.requests), len(tries)) == ("Paid.", 3, 1)
    assert told(model) == ["The call failed: down", "paid"]
    assert states(turn) == [("flaky", "error"), ("pay", "completed")]


async def test_a_rounds_calls_run_at_once_and_keep_their_results_and_trace_ids_on_replay():
    second_is_done = asyncio.Event()

    async def echo(word: str):
        if word == "first":
            await second_is_done.wait()
        second_is_done.set()
        return word

    model = ScriptedChatModel([[call("echo", word="first"), call("echo", word="second")], call("pay"), "ok"])
    async with AsyncChat(agent_app(model, [echo, PAY])) as chat:
        before = await chat.say("go")
        after = await chat.answer(APPROVED)
    assert told(model) == ["first", "second", "paid"]
    assert after.tool_calls[:2] == before.tool_calls


async def test_the_models_mistakes_go_back_to_it():
    script = [[call("triple"), call("double", number="many"), call("double", number=1, also=2)], "Sorry."]
    model = ScriptedChatModel(script)
    async with AsyncChat(agent_app(model, [double])) as chat:
        turn = await chat.say("go")
    unknown, mistyped, extra = told(model)
    assert unknown == "There is no such tool. You have: double."
    assert "number: Input should be a valid integer" in mistyped
    assert "also: Extra inputs are not permitted" in extra
    assert (turn.status, turn.tool_calls) == ("finished", [])


@pytest.mark.parametrize("debug", [False, True])
async def test_an_exceptions_text_reaches_the_model_and_the_client_only_in_debug(settings, debug):
    settings.DEBUG = debug

    def leak():
        raise ValueError("password=hunter2")

    model = ScriptedChatModel([call("leak"), "Sorry."])
    async with AsyncChat(agent_app(model, [leak])) as chat:
        await chat.say("go")
    assert ("hunter2" in told(model)[0], "hunter2" in json.dumps(chat.frames)) == (debug, debug)
    assert "may have taken effect" in told(model)[0]


@pytest.mark.parametrize(("budget", "ran"), [({"max_rounds": 3}, 4), ({"max_tool_calls": 3}, 2)])
async def test_a_round_over_budget_runs_none_of_its_calls(budget, ran):
    def script(messages):
        return "Hello." if messages[-1].text == "hi" else [call("double", number=1)] * 2

    model = ScriptedChatModel(script)
    async with AsyncChat(agent_app(model, [double], **budget)) as chat:
        turn = await chat.say("go")
        await chat.say("hi")
    assert (turn.status, turn.reply, len(turn.tool_calls)) == ("finished", GAVE_UP, ran)
    assert told(model) == ["2"] * ran + ["The call did not run: the budget is spent."] * 2


async def test_an_abort_cancels_the_models_stream():
    model = ScriptedChatModel(["word " * 100_000], delay=0.01)
    async with AsyncChat(agent_app(model)) as chat:
        await chat.send_frame({"type": "text", "data": {"text": "go"}})
        await until(chat, lambda frame: frame["type"] == "genui")
        await chat.send_frame({"type": "abort"})
        assert (await chat.wait()).status == "aborted"


async def test_token_usage_is_recorded_with_the_turn_that_paid_and_shown_in_the_admin(admin_client):
    model = ScriptedChatModel([call("pay"), "It is paid."])
    async with AsyncChat(agent_app(model, [PAY], app={"orm": True})) as chat:
        await chat.say("pay the bill")
        await chat.answer(APPROVED)
    notes = [json.loads(turn.notes) async for turn in Turn.objects.order_by("number")]
    assert [[note for key, note in each.items() if key.startswith("usage:")] for each in notes] == [
        [{"model": "scripted", "input_tokens": 3, "output_tokens": 2}],
        [{"model": "scripted", "input_tokens": 4, "output_tokens": 3}],
    ]
    url = f"/admin/mekik_django/conversation/{(await Conversation.objects.aget()).pk}/change/"
    page = await asyncio.to_thread(admin_client.get, url)
    assert "7 tokens in, 5 out (scripted)" in page.text


async def test_a_loop_written_by_hand_pauses_and_replays():
    model = ScriptedChatModel([call("pay"), "Paid."])

    async def node(state, ctx):
        toolbox = await open_toolbox(ctx, [PAY])
        messages = [HumanMessage(state["input"])]
        while (reply := await ask_model(ctx, model, messages, tools=toolbox.schemas)).tool_calls:
            messages += [reply, *await toolbox.run(reply)]
        return {"reply": str((await call_tool(ctx, double, {"number": "4"})).artifact)}

    async with AsyncChat(node_app(node)) as chat:
        [pending] = (await chat.say("go")).pending
        turn = await chat.answer(APPROVED)
    assert pending.id == "agent:approve:pay#0"
    assert (turn.reply, len(model.requests)) == ("Paid.\n8", 2)


@pytest.mark.parametrize(
    ("answer", "chosen"),
    [
        ("**Order**.\r\n", "order"),
        ("I would say ORDER status, not order.", "order status"),
        ("It is a border case", "other"),
        (AIMessage(""), "other"),
    ],
)
async def test_route_reads_the_answer_once_and_shows_nothing(answer, chosen):
    model = ScriptedChatModel([answer])

    async def node(state, ctx):
        routes = {"order": "buying", "order status": "tracking"}
        name = await route(ctx, model, state["input"], routes, fallback="other")
        await mekik.approve(ctx, "Go on?")
        return {"reply": name}

    async with AsyncChat(node_app(node)) as chat:
        assert (await chat.say("Where is it?")).reply == ""
        assert (await chat.answer(True)).reply == chosen
    [request] = model.requests
    assert "order status: tracking" in request.messages[0].text


def test_a_missing_extra_is_named():
    code = """
import importlib, sys, django
django.setup()
def attempt(module, name):
    try:
        getattr(importlib.import_module(module), name)
    except ImportError as error:
        print(str(error).rpartition("install ")[2])
sys.modules.update(langchain_core=None, mcp=None, a2a=None)
attempt("mekik_django.testing", "Chat")
attempt("mekik_django.testing", "ScriptedChatModel")
attempt("mekik_django.agents", "run_agent")
del sys.modules["langchain_core"]
attempt("mekik_django.agents", "run_agent")
attempt("mekik_django.agents.mcp", "McpServer")
attempt("mekik_django.agents.a2a", "a2a_agent")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    extras = ["agents", "agents", "mcp-client", "a2a-client"]
    assert done.stdout.split() == [f"'mekik-django[{extra}]'" for extra in extras], done.stderr
