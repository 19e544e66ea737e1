from textwrap import indent

import pytest
from langchain_core.messages import SystemMessage

from mekik_django import agents, ilmek, mekik
from mekik_django.testing import Chat, ScriptedChatModel
from tests.agents.support import APPROVED, call, node_app, told
from tests.manual import example


@pytest.fixture
def names():
    names = {}
    exec(example("agents.md", "def make_app"), names)
    return names


def test_the_first_example_passes_its_own_test(names):
    exec(example("testing.md", "ScriptedChatModel"), names)
    names["test_the_customer_confirms_a_refund"](None)


def test_the_loop_written_by_hand_remembers(names):
    model = ScriptedChatModel([call("refund", order_id="A", amount=1), "Done.", "Yes."])
    names |= {**vars(agents), "SystemMessage": SystemMessage, "model": model, "tools": names["tools"]}
    exec(f"async def node(state, ctx):\n{indent(example('agents.md', 'open_toolbox'), '    ')}", names)
    with Chat(node_app(names["node"])) as chat:
        chat.say("Refund A")
        chat.answer(APPROVED)
        assert chat.say("Really?").reply == "Yes."
    assert told(model) == ["Refunded 1 for A."]


def test_a_history_in_a_channel_keeps_the_tool_calls(names):
    model = ScriptedChatModel([call("refund", order_id="A", amount=1), "Done.", "Yes."])
    names |= {"Graph": ilmek.Graph, "START": ilmek.START, "channel": ilmek.channel, "model": model}
    exec(example("history.md", "run_agent"), names)
    with Chat(names["app"]) as chat:
        chat.say("Refund A")
        chat.answer(APPROVED)
        chat.say("Really?")
    assert told(model) == ["Refunded 1 for A."]


@pytest.mark.parametrize(("amount", "status"), [(500, "finished"), (501, "forbidden")])
def test_the_amount_chooses_the_approver(names, amount, status):
    exec(example("tool-approvals.md", "def who_approves"), names)
    model = ScriptedChatModel([call("refund", order_id="A", amount=amount), "Done."])
    with Chat(names["make_app"](model)) as chat:
        assert chat.say("Refund A").pending[0].payload["title"] == f"Refund {amount}?"
        assert chat.answer(APPROVED).status == status


def test_a_tool_that_pauses_runs_again_but_for_its_steps(names):
    done = []

    async def send(ctx) -> str:
        """Send a parcel."""
        done.append("began")
        await ctx.step("pack", lambda: done.append("packed"))
        return await mekik.ask(ctx, "Which city?")

    names["tools"], model = [send], ScriptedChatModel([call("send"), "Done."])
    with Chat(names["make_app"](model)) as chat:
        chat.say("Send it")
        chat.say("Oslo")
    assert (done, told(model)) == (["began", "packed", "began"], ["Oslo"])
