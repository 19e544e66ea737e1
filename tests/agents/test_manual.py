import re
from pathlib import Path
from textwrap import indent

import pytest
from langchain_core.messages import SystemMessage

from mekik_django import agents
from mekik_django.testing import Chat, ScriptedChatModel
from tests.agents.support import APPROVED, call, node_app, told

MANUAL = Path(__file__).parents[2] / "docs/agents.md"


def example(mention):
    return next(
        code for code in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.S) if mention in code
    )


@pytest.fixture
def names():
    names = {}
    exec(example("def make_app"), names)
    return names


def test_the_first_example_passes_its_own_test(names):
    exec(example("def test_"), names)
    names["test_a_small_refund_is_approved_by_the_customer"](None)


def test_the_loop_written_by_hand_remembers(names):
    model = ScriptedChatModel([call("refund", order_id="A", amount=1), "Done.", "Yes."])
    names |= {**vars(agents), "SystemMessage": SystemMessage, "model": model, "tools": names["tools"]}
    exec(f"async def node(state, ctx):\n{indent(example('open_toolbox'), '    ')}", names)
    with Chat(node_app(names["node"])) as chat:
        chat.say("Refund A")
        chat.answer(APPROVED)
        assert chat.say("Really?").reply == "Yes."
    assert told(model) == ["Refunded 1 for A."]
