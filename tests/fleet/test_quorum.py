"""Two managers decide on the demo's large refunds, each through the admin of another process."""

import asyncio
from contextlib import asynccontextmanager
from decimal import Decimal

import httpx
import pytest

from tests.fleet.cluster import Fleet
from tests.servers import eventually, outcome

ORDERS = [f"ORD-80{number}" for number in range(6)]


@pytest.fixture(params=["postgres", pytest.param("mariadb", marks=pytest.mark.slow)])
def shop(request, tmp_path):
    server = request.getfixturevalue(request.param)
    with Fleet(tmp_path, server, "demo_project.asgi:application", MEKIK={"STRICT_ANSWERS": True}) as fleet:
        fleet.command("seed_demo")
        for id in ORDERS:
            fleet.sql("INSERT INTO shop_order VALUES (%s, 'Range', 2000, 'EUR', 'delivered')", id)
        yield fleet


@asynccontextmanager
async def approver(node, name):
    # No connection is kept, so a restarted server meets no stale one.
    limits = httpx.Limits(max_keepalive_connections=0)
    async with httpx.AsyncClient(base_url=node.url, trust_env=False, timeout=60, limits=limits) as http:

        async def post(path, **fields):
            response = await http.post(
                path, data={"csrfmiddlewaretoken": http.cookies["csrftoken"], **fields}
            )
            assert response.status_code == 302

        await http.get("/admin/login/")
        await post("/admin/login/", username=name, password=name)
        yield lambda pk, amount: post(f"/admin/mekik_django/interrupt/{pk}/answer/", _button=0, amount=amount)


@pytest.mark.slow
async def test_racing_managers_and_a_restart_make_one_refund_of_the_agreed_amount(shop):
    a, b = shop.nodes("daphne", "uvicorn")
    for id in ORDERS:
        async with a.tab() as tab:
            assert outcome(await tab.say(f"refund {id}")) == "interrupted"
    pauses = [pk for (pk,) in shop.sql("SELECT id FROM mekik_django_interrupt ORDER BY id")]
    async with approver(a, "manager") as manager, approver(b, "deputy") as deputy:
        await asyncio.gather(*(vote for pk in pauses for vote in (manager(pk, 1200), deputy(pk, 900))))
        # On each pause the later vote has voided the earlier one, whichever it was.
        counting = shop.sql(
            "SELECT v.interrupt_id, u.username FROM mekik_django_vote v JOIN auth_user u ON u.id = v.user_id"
            " WHERE NOT v.void ORDER BY v.interrupt_id"
        )
        assert [pk for pk, _ in counting] == pauses
        assert not shop.sql("SELECT 1 FROM shop_refund")
        agreed = [Decimal(1200 if name == "manager" else 900) for _, name in counting]

        await asyncio.gather(*(asyncio.to_thread(node.restart) for node in (a, b)))
        clicks = [manager, deputy] * 2
        await asyncio.gather(*(click(*each) for each in zip(pauses, agreed, strict=True) for click in clicks))

    await eventually(
        lambda: not shop.sql("SELECT 1 FROM mekik_django_conversation WHERE state <> 'idle'"), 90
    )
    refunds = shop.sql("SELECT order_id, amount FROM shop_refund ORDER BY order_id")
    assert list(refunds) == list(zip(ORDERS, agreed, strict=True))
    assert shop.sql("SELECT COUNT(*) FROM mekik_django_vote")[0][0] == 3 * len(ORDERS)
