"""The example that opens each how-to does what its page says."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from mekik_django import MekikApp, mekik
from mekik_django.testing import Chat
from tests.manual import example

pytestmark = pytest.mark.django_db(transaction=True)


def defined_by(page, mention, **names):
    exec(example(page, mention), names)
    return SimpleNamespace(**names)


@pytest.mark.parametrize(
    ("page", "name", "reply"), [("steps.md", "desk", "Refunded 40."), ("graphs.md", "app", "Refunded.")]
)
def test_the_order_is_read_and_refunded_once(page, name, reply):
    done = []

    def total_of(order):
        done.append(order)
        return 40

    code = defined_by(page, "total_of", total_of=total_of, refund=lambda *payment: done.append(payment))
    with Chat(getattr(code, name)) as chat:
        assert chat.say("ORD-42").pending[0].payload == {"title": "Refund 40?"}
        assert chat.answer("Approve").reply == reply
    assert done == ["ORD-42", ("ORD-42", 40)]


def test_a_text_and_a_choice():
    with Chat(defined_by("questions.md", "async def desk").desk) as chat:
        chat.say("Send it")
        chat.say("Oslo")
        assert chat.answer("Express").reply == "Sending it to Oslo by express."


def test_a_webhook_ends_the_wait_and_so_does_a_day():
    bills = {}

    def send_bill(order, conversation_id):
        bills[order] = SimpleNamespace(conversation_id=conversation_id, order=order, amount=40, id="evt_1")

    names = {"send_bill": send_bill, "verified": lambda request: bills["A"]}
    exec(example("waiting.md", "wait_for"), names)
    names["app"] = MekikApp(names["checkout"])
    with Chat(names["app"]) as chat:
        chat.say("A")
        assert names["payment_webhook"](None).status_code == 204
        assert chat.wait().reply == "Thank you for the 40 EUR."
        chat.say("B")
        chat.advance(timedelta(days=1))
        assert chat.wait().reply == "The payment did not arrive."


def test_after_the_hand_off_messages_go_to_staff():
    with Chat(defined_by("takeover.md", "hand_off").desk) as chat:
        assert chat.say("A person, please").reply == "I've asked a colleague to join."
        assert chat.say("Hello?").status == "staff"


def test_a_tool_a_card_and_a_stream():
    code = defined_by("rendering.md", "async def track", load_order=lambda id: {"status": "Packed"})
    with Chat(code.track) as chat:
        turn = chat.say("ORD-42")
    [card] = [frame["chunk"] for frame in turn.frames if frame.get("chunk", {}).get("type") == "ui"]
    assert card["props"] == {"title": "ORD-42", "description": "Packed"}
    assert (turn.tool_calls[0]["result"], turn.reply) == ({"status": "Packed"}, "It ships today.")


def test_a_tap_on_a_component_of_ones_own(settings):
    files = {"shop/delivery.html": "<p>{{status}}</p>", "shop/delivery.css": "p { margin: 0 }"}
    loaders = [("django.template.loaders.locmem.Loader", files)]
    settings.TEMPLATES = [
        {"BACKEND": "django.template.backends.django.DjangoTemplates", "OPTIONS": {"loaders": loaders}}
    ]
    with Chat(defined_by("components.md", "delivery-card").app) as chat:
        card = next(frame for frame in chat.say("Where is it?").frames if frame["type"] == "genui")
        tap = {"streamId": card["streamId"], "eventType": "rate", "payload": {"stars": 5}}
        chat.send_frame({"type": "genui_event", **tap})
        assert chat.wait().reply == "Thank you for 5 stars."


def test_the_page_gives_its_cart():
    code = defined_by("client-tools.md", "call_client_tool", mekik=mekik, MekikApp=MekikApp)
    with Chat(code.app, hello={"tools": [{"name": "get_cart"}]}) as chat:
        chat.say("What have I got?")
        assert chat.answer({"ok": True, "result": "Tea"}).reply == "Tea"
