"""An answer that meets a dead server, or a frozen one."""

import asyncio
import signal

import pytest
from playwright.async_api import expect

from tests.browser.customer import client, forgive, new_tab, online, reload, stored, talk, visit
from tests.browser.scripted import button

pytestmark = pytest.mark.asyncio(loop_scope="session")

WAITS = "Not sent yet. Your answer goes out when the connection is back."


def refunds(daphne, order):
    return daphne.site.sql("select count(*) from shop_refund where order_id = ?", order)[0][0]


async def ask_for_refund(page, daphne, order):
    await visit(page, daphne.url)
    await talk(page, f"Refund {order}")
    await expect(button(page, "Approve")).to_be_enabled()


async def test_an_answer_that_waits_for_a_connection_says_so_outlasts_a_reload_and_has_no_tick(page, daphne):
    await ask_for_refund(page, daphne, "ORD-48")
    await client(page, "client.close()")
    await button(page, "Reject").click()
    await expect(page.locator(".outcome")).to_have_text(WAITS)
    await reload(page)
    await expect(page.locator(".bubble").last).to_contain_text("ORD-48 stays as it is.")
    await expect(page.locator(".outcome")).to_have_text("Answered: Reject")
    await expect(page.locator(".outcome .icon")).to_have_class("icon icon-cross")


@pytest.mark.slow
async def test_an_answer_to_a_dead_server_says_that_it_waits_and_outlasts_its_tab(page, daphne, console):
    await ask_for_refund(page, daphne, "ORD-43")
    daphne.kill()
    try:
        await expect(page.locator(".status")).to_have_text("Reconnecting…")
        await button(page, "Approve").click()
        await expect(page.locator(".outcome")).to_have_text(WAITS)
        await page.close()
    finally:
        await asyncio.to_thread(daphne.start)
    back = await visit(await page.context.new_page(), daphne.url)
    await expect(back.locator(".bubble").last).to_contain_text("in 3 to 5 days.")
    assert refunds(daphne, "ORD-43") == 1
    assert "approved" not in await stored(back)
    forgive(console, "WebSocket connection to")


async def test_a_frozen_server_is_not_online_and_gets_the_answer_once_when_it_thaws(page, daphne, console):
    await page.clock.install()
    await ask_for_refund(page, daphne, "ORD-44")
    idle = await new_tab(page)
    daphne.process.send_signal(signal.SIGSTOP)
    try:
        await button(page, "Approve").click()
        await expect(page.locator(".outcome")).not_to_contain_text("Answer sent")
        await page.clock.run_for(10_000)
        for tab in page, idle:
            assert await client(tab, "client.status") == "reconnecting"
        await expect(page.locator(".outcome")).to_have_text(WAITS)
    finally:
        daphne.process.send_signal(signal.SIGCONT)
    for tab in page, idle:
        await online(tab)
        await expect(tab.locator(".bubble").last).to_contain_text("in 3 to 5 days.")
        await expect(tab.locator(".outcome")).to_have_text("Answered: Approve")
        await expect(tab.locator(".error")).to_be_empty()
    assert refunds(daphne, "ORD-44") == 1
    forgive(console, "WebSocket connection to")


async def test_a_quiet_server_that_answers_pings_keeps_its_socket(page, server):
    await page.clock.install()
    await server.open(extensions=["heartbeat"])
    await page.clock.pause_at(await page.evaluate("Date.now() / 1000 + 1"))
    for _ in range(3):
        await page.clock.run_for(5000)
        assert await server.next() == {"type": "ping"}
        await server.send("pong")
        await server.message("pong", {"note": "A rich message may have that type."})
        await expect(page.locator(".item")).to_have_count(server.seq)
    assert server.connections == 1


async def test_an_answer_with_a_password_is_not_stored(page, server):
    await server.open()
    form = {
        "component": "genui-form",
        "props": {"fields": [{"name": "pin", "label": "PIN", "type": "password"}]},
    }
    await server.pause("a", ui=form)
    await page.get_by_label("PIN").fill("s3cret")
    await page.keyboard.press("Enter")
    assert await server.next() == {"type": "resume", "answers": {"a": {"pin": "s3cret"}}}
    assert "s3cret" not in await stored(page)
