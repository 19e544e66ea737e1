"""A node that runs again, after a pause or a crash, emits its output again. It is shown once."""

import pytest

from mekik_django.front_ends.parts import Parts
from tests.front_ends.clients import Agui, AiSdk, of_type

either_door = pytest.mark.parametrize("make", [AiSdk, Agui])


@either_door
@pytest.mark.parametrize("how", ["decide", "ask"])
async def test_a_resumed_node_shows_only_what_is_new(in_django, make, how):
    client = make()
    asked = await client.say(f"chatty {how}")
    resumed = await (client.say("yes") if how == "ask" else client.decide(client.questions(asked)[0], True))
    assert client.text(resumed).removeprefix(
        "Let me look.Found it." * (how == "decide" and make is Agui)
    ) == ("Let me pay.")
    between = ["Go on?", "yes"] if how == "ask" else []
    assert await client.said() == [f"chatty {how}", "Let me look.", "Found it.", *between, "Let me pay."]
    if make is AiSdk:
        assert not {"data-component", "data-message", "tool-input-available"} & {c["type"] for c in resumed}
        parts = [part for message in await client.history() for part in message["parts"]]
        assert [len(of_type(parts, type)) for type in ("data-component", "data-message")] == [1, 1]


@either_door
async def test_a_reply_that_was_streamed_is_shown_once_in_each_turn(in_django, make):
    client = make()
    assert [client.text(await client.say("echo")) for _ in range(2)] == ["Said once."] * 2
    assert await client.said() == ["echo", "Said once."] * 2


@pytest.mark.parametrize(
    ("again", "texts"),
    [
        (["Your re", "fund is on ", "its way."], ["Your refund is on its way."]),
        (["Your ", "money is back."], ["Your refund i", "Your money is back."]),
        (["Your"], ["Your refund i", "Your"]),
    ],
)
def test_after_a_takeover_the_text_goes_on_where_it_was_cut(again, texts):
    tokens = [("cut", "Your refund i"), *(("again", token) for token in again)]
    frames = [
        {
            "type": "genui",
            "seq": seq,
            "streamId": stream,
            "chunk": {"type": "text", "id": 1, "content": token},
        }
        for seq, (stream, token) in enumerate(tokens)
    ]
    parts = Parts([*frames, {"type": "run", "data": {"status": "finished"}}]).by_id.values()
    assert [(part.text, part.is_open) for part in parts] == [(text, False) for text in texts]
