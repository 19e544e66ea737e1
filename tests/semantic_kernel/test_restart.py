"""A real server, which is killed while a refund waits for staff."""

import asyncio

import pytest

from tests.semantic_kernel.model import Model, call
from tests.servers import Site, bot_texts, of_type, outcome

APPROVE = """
from django.contrib.auth.models import User
from tests.semantic_kernel.asgi import app
app.answer({!r}, {{{!r}: {{"approved": True}}}}, user=User.objects.get(username="manager"))
"""


@pytest.fixture(scope="module")
def model():
    with Model() as model:
        yield model


@pytest.fixture(scope="module")
def site(tmp_path_factory, model):
    env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "not-a-key"}
    with Site(tmp_path_factory.mktemp("site"), "tests.semantic_kernel.asgi:application", env) as site:
        yield site


@pytest.fixture(scope="module")
def server(site):
    return site.serve()


@pytest.mark.parametrize(("order", "amounts"), [("ORD-42", [120.5]), ("ORD-77", [120.5, 900.5])])
async def test_approval_after_a_restart_refunds_once_what_was_shown(site, server, model, order, amounts):
    def refunds():
        return site.sql("select amount from shop_refund where order_id = ?", order)

    model.script[:] = [[call("Shop-refund", order_id=order, amount=each)] for each in amounts]
    model.script += [model.script[-1], "It is refunded."]
    async with server.tab() as first:
        frames = await first.say("Please refund my order.")
    for amount in amounts:
        [pause] = of_type(frames, "interrupt")
        assert pause["data"]["payload"]["params"] == {"order_id": order, "amount": amount}
        await asyncio.to_thread(server.restart)
        async with server.tab(again=first) as tab:
            await tab.until_seq(tab.welcome["watermark"])
            assert outcome(await tab.answer({pause["id"]: {"approved": True}})) == "forbidden"
            assert refunds() == []
            await asyncio.to_thread(site.python, APPROVE.format(tab.conversation_id, pause["id"]))
            frames = await tab.until_end()
    assert (outcome(frames), bot_texts(frames)) == ("finished", ["It is refunded."])
    assert refunds() == [(amounts[-1],)]
    assert (model.told, model.script) == ([f"Refunded {amounts[-1]} for {order}."], [])


async def test_the_check_of_paused_runs_follows_a_held_call(site, server, model):
    model.script[:] = [[call("Shop-refund", order_id="ORD-43", amount=5)]] * 2
    async with server.tab() as tab:
        await tab.say("Please refund my order.")
    check = "from django.core.management import call_command; call_command('mekik_check_paused')"
    found = await asyncio.to_thread(site.python, check)
    assert found.endswith(" 0 of them only in part. Found nothing wrong.")
