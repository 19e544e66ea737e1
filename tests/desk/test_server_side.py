"""`app.answer`, `post`, `send` and `abort`, and the signals."""

import threading

import pytest
from django.db import transaction
from django.utils.translation import gettext_lazy

from mekik_django import MekikApp, mekik, signals
from mekik_django.exceptions import BadRequest, Busy, Forbidden, Interrupted, NotFound, NotInterrupted
from mekik_django.models import Conversation, Interrupt
from mekik_django.testing import AsyncChat, Chat
from tests.desk.graphs import PERMISSION, app, calls, graph

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def listen():
    connected = []

    def connect(signal, receiver):
        signal.connect(receiver)
        connected.append((signal, receiver))

    yield connect
    for signal, receiver in connected:
        signal.disconnect(receiver)


@pytest.fixture
def heard(listen):
    heard = []
    names = {getattr(signals, name): name for name in signals.__all__}
    for signal in names:
        listen(signal, lambda signal, sender, **details: heard.append((names[signal], details)))
    return heard


def start_hanging(chat):
    chat.send_frame({"type": "text", "data": {"text": "hang"}})
    assert chat.receive() == {"type": "run", "data": {"status": "started"}}


def test_post_adds_messages_in_any_state_and_runs_nothing(chat):
    app.post(chat.conversation_id, gettext_lazy("Welcome"))
    assert chat.receive()["data"] == {"text": "Welcome"}
    chat.say("ask")
    app.post(chat.conversation_id, ["One moment", mekik.messages.card.spec({"title": "Kettle"})])
    assert [chat.receive()["type"] for _ in range(2)] == ["text", "card"]
    assert Conversation.objects.values_list("state", "turn_number").get() == ("paused", 1)


def test_send_runs_a_turn_as_the_owner(chat):
    app.send(chat.conversation_id, "ask")
    turn = chat.wait()
    assert (turn.frames[0]["from"], turn.frames[0]["data"]) == ("user", {"text": "ask"})
    app.answer(chat.conversation_id, {turn.pending[0].id: True})
    assert chat.wait().reply == "approved=True as carla"


def test_send_is_refused_for_an_owner_who_has_been_deactivated(chat, customer):
    customer.is_active = False
    customer.save()
    with pytest.raises(Forbidden, match="deactivated"):
        app.send(chat.conversation_id, "work refund")
    assert Conversation.objects.get().turn_number == 0


def test_a_turn_waits_for_a_process_that_serves_the_app():
    with Chat(app) as chat:
        hello = {"conversationId": chat.conversation_id, "userId": chat.user_id}
    app.send(chat.conversation_id, "work once")
    assert (Conversation.objects.get().state, calls) == ("running", [])
    with Chat(app, hello=hello) as chat:
        while not any(frame.get("from") == "bot" for frame in chat.frames):
            chat.receive()
    assert calls == ["once"]


def test_abort_stops_a_run_and_is_harmless_without_one(chat):
    app.abort(chat.conversation_id)
    start_hanging(chat)
    for call in (lambda id: app.send(id, "hello"), lambda id: app.answer(id, {"any": 1})):
        with pytest.raises(Busy):
            call(chat.conversation_id)
    app.abort(chat.conversation_id)
    assert chat.wait().status == "aborted"
    assert chat.say("hello").reply == "echo hello"


@pytest.mark.every_database
def test_each_refusal_has_its_exception_and_stores_nothing(chat):
    id = chat.conversation_id
    with pytest.raises(NotInterrupted):
        app.answer(id, {"act:interrupt#0": 1})
    [pause] = chat.say("ask").pending
    before = Conversation.objects.values().get()
    for refusal, call in [
        *(
            (NotFound, lambda bad=bad: app.post(bad, "hi"))
            for bad in ("x", id.upper(), "\x00", "\ud83d", None)
        ),
        (NotFound, lambda: MekikApp(graph, name="other").abort(id)),
        (Interrupted, lambda: app.send(id, "hi")),
        (NotInterrupted, lambda: app.answer(id, {pause.id: 1, "unknown": 1})),
        (BadRequest, lambda: app.answer(id, {})),
        (BadRequest, lambda: app.answer(id, "Approve")),
        (BadRequest, lambda: app.answer(id, {pause.id: object()})),
        (BadRequest, lambda: app.send(id, None)),
        (BadRequest, lambda: app.post(id, "")),
        (BadRequest, lambda: app.post(id, ["fine", {"type": "interrupt", "data": {}}])),
    ]:
        with pytest.raises(refusal):
            call()
    assert Conversation.objects.values().get() == before
    assert Interrupt.objects.get().state == "open"


async def test_the_async_twins():
    async with AsyncChat(app) as chat:
        await app.apost(chat.conversation_id, "Hello")
        await app.asend(chat.conversation_id, "ask")
        [pause] = (await chat.wait()).pending
        assert await app.aanswer(chat.conversation_id, {pause.id: True}) is True
        assert (await chat.wait()).reply == "approved=True as None"
        await app.asend(chat.conversation_id, "hang")
        await app.aabort(chat.conversation_id)
        assert (await chat.wait()).status == "aborted"
        with pytest.raises(NotFound):
            await app.aabort("unknown")


@pytest.mark.every_database
def test_a_call_stands_or_falls_with_the_callers_transaction(chat, heard):
    [pause] = chat.say("ask").pending
    heard.clear()
    with transaction.atomic():
        app.answer(chat.conversation_id, {pause.id: "rolled back"})
        transaction.set_rollback(True)
    with transaction.atomic():
        app.answer(chat.conversation_id, {pause.id: "kept"})
        assert heard == []
    chat.wait()
    assert calls == ["kept"]
    assert [details["answer"] for name, details in heard if name == "interrupt_resolved"] == ["kept"]


def test_the_signals_and_their_arguments(heard, customer, manager):
    with Chat(app, user=customer) as chat:
        chat.send_frame({"type": "survey", "rating": 4, "comment": "Fine", "kind": "csat"})
        [pause] = chat.say("staff").pending
        app.answer(chat.conversation_id, {pause.id: True}, user=manager)
        chat.wait()
    about = {"app": "desk", "conversation_id": chat.conversation_id}
    owner = {**about, "user_id": chat.user_id}
    asked = {**about, "interrupt_id": pause.id}
    resolved = "interrupt_resolved", {**asked, "answer": True, "door": "server", "user_pk": str(manager.pk)}
    # It is sent by the caller of `answer`, and so races the end of the turn that it starts.
    heard.remove(resolved)
    link = {"admin_url": f"/admin/mekik_django/interrupt/{Interrupt.objects.get().pk}/change/"}
    assert heard == [
        ("conversation_started", {**owner, "user_pk": str(customer.pk)}),
        ("survey_received", {**owner, "rating": 4, "comment": "Fine", "kind": "csat"}),
        ("interrupt_opened", {**asked, **link, "payload": {"title": "Go on?"}, "permission": PERMISSION}),
        ("turn_ended", {**about, "turn": 1, "status": "interrupted"}),
        ("turn_ended", {**about, "turn": 2, "status": "finished"}),
    ]


def test_a_slow_receiver_is_not_overtaken_and_holds_up_no_turn(listen):
    order, go_on = [], threading.Event()
    listen(signals.conversation_started, lambda **_: go_on.wait(10) and order.append("started"))
    listen(signals.turn_ended, lambda turn, **_: order.append(turn))
    with Chat(app) as chat:
        for _ in range(3):
            chat.send_frame({"type": "text", "data": {"text": "hello"}})
            while chat.receive() != {"type": "run", "data": {"status": "finished"}}:
                pass
        go_on.set()
    assert order == ["started", 1, 2, 3]


def test_a_survey_does_not_overtake_an_earlier_signal(listen):
    order, overtaken = [], threading.Event()
    listen(signals.conversation_started, lambda **_: (overtaken.wait(0.5), order.append("started")))
    listen(signals.survey_received, lambda **_: (order.append("survey"), overtaken.set()))
    with Chat(app) as chat:
        chat.send_frame({"type": "survey", "rating": 4})
        chat.say("hello")
    assert order == ["started", "survey"]


def test_a_receiver_may_answer_and_a_failing_one_changes_nothing(listen, chat, caplog):
    listen(signals.interrupt_opened, lambda **_: 1 / 0)
    listen(
        signals.interrupt_opened,
        lambda conversation_id, interrupt_id, **_: app.answer(conversation_id, {interrupt_id: True}),
    )
    chat.say("ask")
    assert chat.wait().reply == "approved=True as carla"
    assert "ZeroDivisionError" in caplog.text
