"""A customer on daphne, and a manager in an admin that another process serves over WSGI."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import expect

from demo_project.settings import INSTALLED_APPS
from tests.browser.conftest import browser, console, page  # noqa: F401
from tests.browser.scripted import button, say
from tests.servers import ROOT, Site, free_port, outcome, wait_for_port

pytestmark = pytest.mark.asyncio(loop_scope="session")


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path, INSTALLED_APPS=INSTALLED_APPS) as site:
        yield site


@pytest.fixture
def back_office(site):
    port, log = free_port(), site.folder / "wsgi.log"
    settings = {**site.settings, "ROOT_URLCONF": "tests.desk.back_office", "ASGI_APPLICATION": None}
    command = [sys.executable, "manage.py", "runserver", "--noasgi", "--noreload", f"127.0.0.1:{port}"]
    env = {**site.env, "MEKIK_TEST_SETTINGS": json.dumps(settings)}
    with (
        log.open("w") as out,
        subprocess.Popen(command, env=env, cwd=ROOT, stdout=out, stderr=out) as process,
    ):
        try:
            wait_for_port(port, process, log)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


async def log_in(desk, name):
    await desk.get_by_label("Username").fill(name)
    await desk.get_by_label("Password").fill(name)
    await button(desk, "Log in").click()


@asynccontextmanager
async def inbox_of(name, browser, address, query=""):  # noqa: F811
    async with await browser.new_context() as office:
        desk = await office.new_page()
        await desk.goto(f"{address}/admin/mekik_django/interrupt/{query}")
        await log_in(desk, name)
        await expect(desk.locator(".mekik-case").first).to_be_visible(timeout=60_000)
        yield desk


async def waiting_refunds(site, server, count):
    """So many customers ask for a refund of 900 EUR, each of an order of their own."""
    for number in range(count):
        site.sql("INSERT INTO shop_order VALUES (?, 'Oven', 900, 'EUR', 'delivered')", f"ORD-90{number}")
        async with server.tab() as tab:
            assert outcome(await tab.say(f"refund ORD-90{number}")) == "interrupted"


async def test_two_managers_agree_on_a_lower_amount_for_a_large_refund(browser, page, site, back_office):  # noqa: F811
    sockets = """const Real = WebSocket;
        window.WebSocket = class extends Real {
            constructor(...all) { super(...all); window.socket = this; }
        };"""
    await page.add_init_script(sockets)
    await page.goto(site.serve().url)
    await expect(page.locator(".status")).to_have_text("Online", timeout=60_000)
    await say(page, "Please refund ORD-77")
    await expect(page.locator(".outcome")).to_have_text("Waiting for staff", timeout=60_000)
    await expect(page.locator(".pause button")).to_have_text(["Withdraw"])

    refusal = await page.evaluate(
        """() => new Promise(resolve => {
            socket.addEventListener("message", ({data}) => resolve(JSON.parse(data)));
            socket.send(JSON.stringify({type: "resume", answers: {"refund:decision#0": {approved: true}}}));
        })"""
    )
    assert refusal["data"]["code"] == "forbidden"

    async with inbox_of("manager", browser, back_office) as desk:
        case = desk.locator(".mekik-case")
        await expect(case).to_contain_text("Please refund ORD-77")
        await expect(case.get_by_role("heading")).to_have_text("Refund 1890.00 EUR for ORD-77?")
        await desk.get_by_label("Amount to refund").fill("2000")
        await button(desk, "Approve").click()
        await expect(case).to_contain_text("At most 1890.00 can be refunded.")
        await desk.get_by_label("Amount to refund").fill("1200")
        await desk.keyboard.press("Enter")
        await desk.get_by_label("Reason").fill("The tank is missing")
        await button(desk, "Approve").dblclick()
        await expect(case).to_contain_text("1 of 2 approvals.")
    assert site.sql("select count(*) from shop_refund") == [(0,)]

    async with inbox_of("deputy", browser, back_office) as desk:
        case = desk.locator(".mekik-case")
        await expect(case).to_contain_text("The tank is missing")
        await expect(desk.get_by_label("Amount to refund")).to_have_value("1200")
        await button(desk, "Approve").click()
        await expect(case).to_contain_text("The agent went on, and finished.", timeout=60_000)
        await expect(page.locator(".bubble").last).to_contain_text("I've refunded 1200.00 EUR for ORD-77.")
        await expect(page.locator("mekik-chat")).not_to_contain_text("tank")
        await desk.get_by_role("link", name="Decided", exact=True).click()
        await expect(case).to_contain_text("Decided by deputy")
        assert await (await desk.request.get(f"{back_office}/graphs/")).json() == {"imported": []}

    assert site.sql("select order_id, amount from shop_refund") == [("ORD-77", 1200)]
    audit = "select username, door from mekik_django_vote v join auth_user u on u.id = user_id order by v.id"
    assert site.sql(audit) == [("manager", "admin"), ("deputy", "admin")]
    logged = site.sql("select change_message from django_admin_log")
    assert logged == [("Answered refund:decision#0: Approve.",)] * 2


async def test_a_second_click_never_lands_on_the_next_customers_card(browser, site):  # noqa: F811
    server = site.serve()
    await waiting_refunds(site, server, 4)
    async with inbox_of("manager", browser, server.url, "?show=mine") as desk:
        await desk.set_viewport_size({"width": 1280, "height": 2400})
        cases = desk.locator(".mekik-case")
        places = [await case.bounding_box() for case in await cases.all()]
        approve = await button(cases.first, "Approve").bounding_box()
        for _ in range(8):
            await desk.mouse.click(approve["x"] + 9, approve["y"] + 9)
            await asyncio.sleep(0.25)
        await expect(cases.first).to_contain_text("The agent went on, and finished.")
        for case, before in zip(await cases.all(), places, strict=True):
            assert (await case.bounding_box())["y"] >= before["y"]

        await cases.nth(1).get_by_label("Amount to refund").fill("")
        await cases.nth(1).get_by_label("Reason").fill("Used for a year")
        await button(cases.nth(1), "Reject").click()
        await expect(cases.nth(1)).to_contain_text("The agent went on, and finished.")
        await expect(cases.nth(1)).to_contain_text("Used for a year")
        assert desk.url.endswith("?show=mine")

        await desk.context.set_offline(True)
        await button(cases.nth(2), "Approve").click()
        await expect(cases.nth(2)).to_contain_text("your answer may not have arrived")
        await desk.context.set_offline(False)

        site.sql("delete from django_session")
        await button(cases.nth(2), "Approve").click()
        await log_in(desk, "manager")
        await expect(desk.get_by_text("Nothing was done.")).to_be_visible()
        await expect(desk.get_by_role("heading", name="Refund 900.00 EUR for ORD-902?").last).to_be_visible()
        await expect(button(desk, "Approve")).to_be_visible()
    assert site.sql("select order_id from shop_refund") == [("ORD-900",)]


@pytest.mark.slow
async def test_a_customer_writes_while_waiting_and_a_manager_takes_over(browser, page, site, back_office):  # noqa: F811
    await page.goto(site.serve().url)
    await expect(page.locator(".status")).to_have_text("Online", timeout=60_000)
    await say(page, "Please refund ORD-78")
    await expect(page.locator(".outcome")).to_contain_text("Waiting for staff", timeout=60_000)

    async with inbox_of("manager", browser, back_office) as desk:
        await desk.set_viewport_size({"width": 1280, "height": 600})
        await desk.get_by_label("Reason").fill("Half typed")
        await say(page, "It arrived broken, please call me")
        await expect(page.locator(".user .note")).to_have_text("Delivered")
        await expect(desk.locator(".mekik-case")).to_contain_text("It arrived broken, please call me")
        await expect(desk.get_by_label("Reason")).to_have_value("Half typed")
        await expect(desk.get_by_label("Reason")).to_be_focused()

        await desk.get_by_role("link", name="Whole conversation").click()
        await desk.get_by_role("link", name="Open the conversation").click()
        compose = desk.get_by_label("Message to the customer")
        await expect(compose).to_be_in_viewport()
        await compose.fill("I will call you")
        await button(desk, "Take over").click()
        await expect(desk.get_by_text("You hold it")).to_be_visible()
        await compose.press("End")
        await say(page, "My number is 555 0100")
        await expect(desk.get_by_text("My number is 555 0100")).to_be_in_viewport()
        await desk.keyboard.type(" at noon.")
        await button(desk, "Post").dblclick()
        await expect(page.locator(".author")).to_have_text("manager")
        await expect(compose).to_have_value("")
        await expect(desk.locator(".mekik-says").last).to_contain_text("manager")

        await desk.context.set_offline(True)
        await expect(desk.get_by_text("This page is not being updated.")).to_be_visible()
        await desk.context.set_offline(False)
        await button(desk, "Hand back to the agent").click()
        await button(desk, "Approve").click()
        await expect(page.locator(".bubble").last).to_contain_text(
            "I've seen that manager wrote: “I will call you at noon.”", timeout=60_000
        )
        await expect(page.locator(".author")).to_have_count(1)

        await desk.goto(f"{back_office}/admin/mekik_django/interrupt/")
        await say(page, "I want a person")
        await expect(desk.locator(".mekik-holds")).to_contain_text("Wants a person")
    assert site.sql("select order_id from shop_refund") == [("ORD-78",)]
    # The message to staff had no turn. The others: the request, its approval, the queued one and the last.
    assert site.sql("select count(*) from mekik_django_turn") == [(4,)]


@pytest.mark.slow
async def test_an_update_of_the_inbox_keeps_all_that_was_typed(browser, site):  # noqa: F811
    server = site.serve()
    await waiting_refunds(site, server, 21)
    async with server.tab("/ws/server-components/") as tab:
        await tab.say("Track my kettle")
    async with inbox_of("admin", browser, server.url, "?p=2") as desk:
        refund, rating = desk.locator(".mekik-case").first, desk.locator(".mekik-case").last
        await refund.get_by_label("Reason").fill("Half typed")
        await rating.get_by_text("Answer with JSON").click()
        await rating.locator("textarea").fill("{oops")
        await button(rating, "Submit").click()
        await expect(rating).to_contain_text("The answer is not JSON")
        # A card leaves the first page, so the refund moves up to it.
        site.sql("update mekik_django_interrupt set state = 'closed' where id = 1")
        await expect(desk.locator(".paginator")).to_contain_text("21 interrupts")
        await expect(refund.get_by_label("Reason")).to_have_value("Half typed")
        await expect(rating.locator("textarea")).to_have_value("{oops")
