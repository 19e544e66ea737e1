import pytest

from mekik_django.protocol.fold import Streamed


@pytest.mark.parametrize(
    ("chunks", "whole"),
    [
        ([("s", 1, "One "), ("s", 3, "run.")], "One run."),
        ([("s", "a", "Left "), ("s", "b", "Right"), ("s", "a", "side")], "Left side\n\nRight"),
        ([("s", 1, "It is"), ("t", 1, "It "), ("t", 1, "is done.")], "It is done."),
        ([("s", 1, "Recorded.\n\nIt is"), ("t", 1, "It is done.")], "Recorded.\n\nIt is done."),
        ([("s", 1, "That makes 1"), ("t", 1, "1 item is left.")], "That makes 1\n\n1 item is left."),
    ],
)
def test_a_reply_keeps_its_paragraphs_apart_and_drops_only_what_a_takeover_repeats(chunks, whole):
    streamed = Streamed()
    pieces = [
        streamed.add(
            {"type": "genui", "streamId": stream, "chunk": {"type": "text", "id": id, "content": text}}
        )
        for stream, id, text in chunks
    ]
    assert (streamed.whole, streamed.so_far) == (whole, "".join(pieces))
