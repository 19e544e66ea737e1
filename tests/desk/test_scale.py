"""Pages take the same queries whatever the tables hold. With MEKIK_TEST_ROWS=100000, `-s` shows times."""

import os
import re
import time

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from mekik_django.engine.rules.records import numbered
from mekik_django.ilmek import codec
from mekik_django.models import Conversation, FrameBatch, Interrupt, Turn
from mekik_django.protocol.frames import text_frame
from mekik_django.protocol.wire import encode
from tests.desk.pages import latest, url

pytestmark = pytest.mark.django_db

ROWS = int(os.environ.get("MEKIK_TEST_ROWS", 400))


def insert(model, rows):
    model.objects.bulk_create(rows, batch_size=2000)


def turn(id, number, start_seq):
    request = codec.dumps({"text": f"question {number} of {id}", "meta": {}})
    return Turn(conversation_id=id, number=number, start_seq=start_seq, start_revision=0, request=request)


def batch(id, seq, frame):
    return FrameBatch(conversation_id=id, last_seq=seq, revision=seq, lines=numbered(encode(frame), seq))


def pause(id, turn_number=1):
    document = codec.dumps({"source_id": "a", "data": {"payload": {"title": "Go?"}}, "rules": {}})
    return Interrupt(conversation_id=id, occurrence=1, turn_number=turn_number, document=document)


def many_conversations(count, user):
    ids = [f"conv-{number}" for number in range(count)]
    insert(Conversation, (Conversation(id=id, app="desk", title="Hi", last_seq=1, user=user) for id in ids))
    insert(Turn, (turn(id, 1, 0) for id in ids))
    insert(FrameBatch, (batch(id, 1, text_frame("m", "user", "Hi", 0)) for id in ids))
    insert(Interrupt, map(pause, ids))


def long_conversation(frames, per_turn, user):
    """Each turn is a message and then tokens. Frame n says `<n>`, and has a row of its own."""

    def frame(seq):
        if (seq - 1) % per_turn == 0:
            return text_frame("m", "user", f"<{seq}>", 0)
        chunk = {"type": "text", "id": 1, "content": f"<{seq}>"}
        return {"type": "genui", "streamId": f"s{(seq - 1) // per_turn}", "chunk": chunk}

    Conversation.objects.create(id="long", app="desk", last_seq=frames, user=user)
    insert(FrameBatch, (batch("long", seq, frame(seq)) for seq in range(1, frames + 1)))
    insert(Turn, (turn("long", n + 1, start) for n, start in enumerate(range(0, frames, per_turn))))
    pause("long", Turn.objects.count()).save()


def queries(client, address):
    began = time.perf_counter()
    with CaptureQueriesContext(connection) as captured:
        assert client.get(address).status_code == 200
    # Early Django 5.2 prefetches even a foreign key that is null in every row.
    count = sum(not query["sql"].endswith("= NULL") for query in captured)
    print(f"{time.perf_counter() - began:.2f} s, {count} queries: {address}")
    return count


@pytest.mark.parametrize("count", [60, ROWS])
def test_the_lists_take_a_fixed_number_of_queries(admin_client, admin_user, count):
    many_conversations(count, admin_user)
    admin_client.get("/admin/")
    conversations, inbox = url("conversation_changelist"), url("interrupt_changelist")
    for query in "", "?p=2", "?state__exact=idle&app=desk", "?q=question", "?q=nowhere", "?q=Überall":
        assert queries(admin_client, conversations + query) == 5
    for query in "", "?p=3", "?app=desk&show=customer":
        assert queries(admin_client, inbox + query) == 12


@pytest.mark.parametrize(("frames", "per_turn"), [(3, 3), (ROWS, 1), (ROWS, 50), (ROWS, ROWS)])
def test_a_transcript_takes_a_fixed_number_of_queries(admin_client, admin_user, frames, per_turn):
    long_conversation(frames, per_turn, admin_user)
    admin_client.get("/admin/")
    for query in "", "?after=0", f"?before={frames // 2 + 2}":
        # A page with no question has no votes to fetch.
        assert queries(admin_client, url("conversation_change", "long") + query) in (10, 11)
    assert queries(admin_client, url("interrupt_change", latest().pk)) == 12
    assert queries(admin_client, url("interrupt_changelist")) == 12
    assert queries(admin_client, url("conversation_delete", "long")) <= 6
    assert queries(admin_client, "/api/conversations/long/frames/?limit=1000") == 5


@pytest.mark.every_database
@pytest.mark.parametrize("per_turn", [1, 7, 90])
@pytest.mark.parametrize(("start", "link"), [("", "Earlier"), ("?after=0", "Later")])
def test_paging_shows_every_frame_and_turn_once(admin_client, admin_user, monkeypatch, per_turn, start, link):
    monkeypatch.setattr("mekik_django.admin.transcript.PAGE_FRAMES", 40)
    monkeypatch.setattr("mekik_django.admin.transcript.PAGE_LINES", 25)
    monkeypatch.setattr("mekik_django.engine.rules.reading.PAGE_CHARACTERS", 3000)
    long_conversation(100, per_turn, admin_user)
    pages, queue = [], [start]
    while queue:
        pages.append(admin_client.get(url("conversation_change", "long") + queue.pop()).text)
        queue = re.findall(rf'href="(\?\w+=\d+)">(?:&lsaquo; )?{link}', pages[-1])
    whole = "".join(pages if link == "Later" else pages[::-1])
    assert len(pages) > 2
    assert re.findall(r"&lt;(\d+)&gt;", whole) == [str(seq) for seq in range(1, 101)]
    assert re.findall(r"Turn (\d+)", whole) == [str(n + 1) for n in range(Turn.objects.count())]
    if per_turn == 7:
        assert whole.count("mekik-says mekik-bot") == Turn.objects.count()
