"""Where a message may not mean "refund this one order", an example with no model asks."""

import pytest

from demo_project.examples.shared import mentions
from tests.probes.support import add_order, pause
from tests.servers import bot_texts, outcome, streamed

DESKS = ["llm-agent", "concierge", "routed-desk", "langgraph-agent", "refund"]


def reply(frames):
    assert outcome(frames) == "finished"
    return streamed(frames) + "".join(bot_texts(frames))


@pytest.mark.parametrize("desk", DESKS)
async def test_a_desk_asks_before_it_guesses(site, server, desk):
    one, other = (f"ORD-{kind}{DESKS.index(desk)}" for kind in (550, 551))
    for id in one, other:
        add_order(site, id, 20)
    async with server.tab(f"/ws/{desk}/") as tab:
        assert "I haven't started a refund." in reply(await tab.say(f"Please don't refund {one}"))
        assert f"You named {one} and {other}" in reply(await tab.say(f"Refund {one} and {other}"))
        # The desk with no model remembers nothing.
        expected = "I can look up an order" if desk == "refund" else f"You named {one} and {other}"
        assert expected in reply(await tab.say("Refund it"))
        assert other in str(pause(await tab.say(f"refund {other}"))["data"])


def test_what_counts_as_a_doubt():
    doubtful = [
        *("Please don’t refund ORD-47", "do NOT refund it", "dont refund ORD-47", "ORD-47: no refund"),
        *("A refund for ORD-47 is not needed", "Replace ORD-47 instead of a refund", "Where is ORD-47?"),
        *("Cancel my refund for ORD-47", "Has ORD-47 been refunded?", "I want to keep ORD-47"),
    ]
    plain = [
        *("ORD-47", "Can you refund ORD-47?", "Refund ORD-47, it doesn't work", "No, refund ORD-47"),
        *("I don't like it and want a refund", "Refund ORD-47 because it never came", "ORD-47 came broken"),
    ]
    assert [text for text in doubtful + plain if mentions.may_not_want_a_refund(text)] == doubtful


def test_each_order_is_named_once():
    assert mentions.orders_in("ord 42, 43, and 44 or ORD-42") == ["ORD-42", "ORD-43", "ORD-44"]
    assert mentions.orders_in("Refund ORD-42, 24.90 EUR, and ORD-42, 30 days old") == ["ORD-42"]
