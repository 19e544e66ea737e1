"""Deleting, pruning and exporting."""

import json
from datetime import timedelta
from io import StringIO

import pytest
from django.apps import apps
from django.contrib.admin.models import LogEntry
from django.core.management import CommandError, call_command
from django.utils import timezone

from mekik_django import MekikApp, mekik
from mekik_django.ilmek import START, Graph, channel
from mekik_django.management.commands import mekik_prune
from mekik_django.models import (
    A2aTask,
    Checkpoint,
    CheckpointPiece,
    Conversation,
    JournalEntry,
    MailboxEntry,
    OutboxEntry,
)
from mekik_django.testing import Chat
from tests.desk.graphs import app, broken, graph
from tests.desk.pages import answer, url

pytestmark = pytest.mark.django_db(transaction=True)


def tables_in_use():
    return {m.__name__ for m in apps.get_app_config("mekik_django").get_models() if m.objects.exists()}


def run(*arguments):
    call_command(*arguments, stdout=(out := StringIO()))
    return out.getvalue()


def talk(text=None, app=app, days_ago=40, **options):
    with Chat(app, **options) as chat:
        if text:
            chat.say(text)
    Conversation.objects.filter(id=chat.conversation_id).update(
        updated_at=timezone.now() - timedelta(days_ago)
    )
    return chat.conversation_id


@pytest.mark.every_database
@pytest.mark.parametrize("way", ["conversation", "user", "admin", "admin user", "admin action"])
def test_deleting_removes_every_row_and_closes_the_sockets(chat, customer, admin_client, way):
    chat.say("everywhere private")
    id = chat.conversation_id
    A2aTask.objects.create(id="task", conversation_id=id, updated=0, document="{}")
    app.post(id, "private", after=timedelta(days=1))
    OutboxEntry.objects.create(conversation_id=id, document="{}")
    CheckpointPiece.objects.create(conversation_id=id, opening=0, size=0)
    assert tables_in_use() >= {"A2aTask", "Checkpoint", "FrameBatch", "Interrupt", "JournalEntry", "Turn"}
    assert tables_in_use() >= {"CheckpointPiece", "MailboxEntry", "OutboxEntry"}
    confirmed = {"post": "yes", "action": "delete_selected", "_selected_action": id}
    {
        "conversation": Conversation.objects.get().delete,
        "user": customer.delete,
        "admin": lambda: admin_client.post(url("conversation_delete", id), confirmed),
        "admin user": lambda: admin_client.post(f"/admin/auth/user/{customer.pk}/delete/", confirmed),
        "admin action": lambda: admin_client.post(url("conversation_changelist"), confirmed),
    }[way]()
    assert tables_in_use() == set()
    assert "private" not in str(list(LogEntry.objects.values()))
    with pytest.raises(ConnectionResetError, match="4404"):
        chat.receive()


@pytest.mark.every_database
def test_deleting_in_the_middle_of_a_stream_leaves_nothing():
    async def stream(state, ctx):
        for number in range(100_000):
            mekik.text(ctx, "word ")
            await ctx.step(f"step {number}", int)

    endless = Graph("endless").channel("input", channel.last_write("")).node("s", stream).edge(START, "s")
    for _ in range(5):
        with Chat(endless.compile()) as chat:
            chat.send_frame({"type": "text", "data": {"text": "go"}})
            for _ in range(5):
                chat.receive()
            Conversation.objects.get().delete()
            with pytest.raises(ConnectionResetError, match="4404"):
                chat.wait()
        assert tables_in_use() == set()


def test_deleting_a_manager_keeps_their_decisions(chat, manager, admin_client):
    chat.say("staff")
    answer(manager.browser, _button=0)
    chat.wait()
    manager.delete()
    assert "<b>a deleted user</b>" in admin_client.get(url("conversation_change", chat.conversation_id)).text


def test_finished_turns_leave_one_checkpoint_and_no_journal(chat):
    for _ in range(5):
        chat.say("work pack")
    assert (Checkpoint.objects.count(), JournalEntry.objects.count()) == (1, 0)


@pytest.mark.every_database
def test_prune_deletes_the_old_in_batches_but_never_a_pause_or_a_run():
    broken.add("ship")
    for text in None, "hello", "work ship":
        talk(text)
    kept = {talk("ask"), talk("hello", days_ago=29), running := talk()}
    app.send(running, "hello")
    Conversation.objects.filter(id=running).update(updated_at=timezone.now() - timedelta(40))
    assert run("mekik_prune", "--days=30", "--dry-run").startswith("Would delete 3 conversation(s). Kept 2 ")
    assert Conversation.objects.count() == 6
    assert run("mekik_prune", "--days=30", "--batch-size=2").startswith("Deleted 3 conversation(s). Kept 2 ")
    assert set(Conversation.objects.values_list("id", flat=True)) == kept


def test_prune_spares_a_conversation_that_wakes_while_it_works(monkeypatch):
    id = talk("hello")

    def wake_after_listing(conversations, size):
        ids = list(conversations.values_list("id", flat=True))
        app.send(id, "back again")
        yield ids

    monkeypatch.setattr(mekik_prune, "in_batches", wake_after_listing)
    assert run("mekik_prune", "--days=30").startswith("Deleted 0 ")


def test_prune_clears_silent_sockets_and_one_app():
    greeter = MekikApp(graph, name="greeter", greeting="Hello")
    talk(app=greeter), talk("hi", app=greeter), talk("hi")
    assert run("mekik_prune", "--days=1", "--empty").startswith("Deleted 1 ")
    assert run("mekik_prune", "--days=1", "--app=greeter").startswith("Deleted 1 ")
    assert run("mekik_prune", "--days=0").startswith("Deleted 1 ")
    assert tables_in_use() == set()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mekik_prune"], "--days"),
        *(
            (["mekik_prune", f"--days={days}"], "not a number of days")
            for days in ("-1", "nan", "30d", "1e99")
        ),
        (["mekik_prune", "--days=1", "--batch-size=0"], "at least 1"),
        (["mekik_export", "conv-1"], "No such conversation: 'conv-1'"),
        (["mekik_export", "--user=nobody"], "No such user: 'nobody'"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(CommandError, match=message):
        run(*arguments)


@pytest.mark.every_database
def test_export_writes_a_line_for_each_conversation(chat, customer, manager):
    text = "staff a\nb \u2028 \x00 \ud83d ü"
    chat.say(text)
    answer(manager.browser, _button=0)
    chat.wait()
    other = talk("hello", app=MekikApp(graph, name="sales"))

    def export(*arguments):
        return [json.loads(line) for line in run("mekik_export", *arguments).encode("ascii").splitlines()]

    assert len(export()) == 2
    assert [line["id"] for line in export(other) + export("--app=sales")] == [other, other]
    [line] = export("--user=carla")
    assert export("--days=7") == [line]
    assert line["owner"] == {"kind": "user", "id": chat.user_id, "user": customer.pk}
    assert line["frames"][0]["data"]["text"] == text.replace("\ud83d", "\ufffd")
    assert line["frames"][1:] == [frame for frame in chat.frames if "seq" in frame]
    assert [(t["door"], t["status"]) for t in line["turns"]] == [
        ("socket", "interrupted"),
        ("admin", "finished"),
    ]
    [decision] = line["interrupts"]
    assert (decision["answer"], decision["answered_by"]) == ({"approved": True}, "mona")


def test_pruning_keeps_a_conversation_in_which_anything_waits(settings):
    timed, wanted, with_event = talk("hi"), talk("person"), talk("hi")
    app.post(timed, "Is all well?", after=timedelta(days=60))
    app.deliver(with_event, "paid")
    settings.MEKIK = {"EVENT_HANDLERS": ["tests.desk.no.such.handler"]}
    undelivered = talk("hi")
    for model in MailboxEntry, OutboxEntry:
        model.objects.create(
            conversation_id="deleted by 0.1.0", **({"time": 0} if model is MailboxEntry else {})
        )
    # The event has been given up, and waits for staff to retry it.
    Conversation.objects.update(updated_at=timezone.now() - timedelta(40), outbox_due=None)
    assert run("mekik_prune", "--days", "30").endswith(
        "and 3 that wait for staff, a timer or the delivery of an event.\n"
    )
    assert set(Conversation.objects.values_list("id", flat=True)) == {timed, wanted, undelivered}
    assert set(MailboxEntry.objects.values_list("conversation", flat=True)) == {timed}
    assert set(OutboxEntry.objects.values_list("conversation", flat=True)) == {undelivered}


def test_the_export_has_what_waits_to_come_in_and_to_go_out(settings):
    settings.MEKIK = {"EVENT_HANDLERS": ["tests.desk.no.such.handler"]}
    id = talk("person please")
    app.send(id, "Still there?", after=timedelta(days=1), key="nudge")
    app.deliver(id, "paid", {"sum": 5}, id="evt_1")
    exported = json.loads(run("mekik_export"))
    assert (exported["takeover"], exported["takeover_reason"]) == ("wanted", "please")
    assert [(mail["kind"], mail["data"]) for mail in exported["mailbox"]] == [
        ("send", {"text": "Still there?", "key": "nudge"}),
        ("event", {"name": "paid", "data": {"sum": 5}, "id": "evt_1"}),
    ]
    names = [entry["name"] for entry in exported["outbox"]]
    assert names == ["conversation_started", "turn_ended", "handed_off"]
