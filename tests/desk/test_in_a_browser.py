"""A customer on daphne, and a manager in an admin that another process serves over WSGI."""

import json
import subprocess
import sys

import pytest
from playwright.async_api import expect

from demo_project.settings import INSTALLED_APPS
from tests.browser.conftest import browser, console, page  # noqa: F401
from tests.browser.scripted import button, say
from tests.servers import ROOT, Site, free_port, wait_for_port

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


async def test_only_a_manager_can_approve_a_large_refund(browser, page, site, back_office):  # noqa: F811
    sockets = """const Real = WebSocket;
        window.WebSocket = class extends Real {
            constructor(...all) { super(...all); window.socket = this; }
        };"""
    await page.add_init_script(sockets)
    await page.goto(site.serve().url)
    await expect(page.locator(".status")).to_have_text("Online", timeout=60_000)
    await say(page, "Please refund ORD-77")
    await expect(page.locator(".outcome")).to_have_text("Waiting for staff", timeout=60_000)
    await expect(page.locator(".pause button")).to_have_count(0)

    refusal = await page.evaluate(
        """() => new Promise(resolve => {
            socket.addEventListener("message", ({data}) => resolve(JSON.parse(data)));
            socket.send(JSON.stringify({type: "resume", answers: {"refund:interrupt#0": {approved: true}}}));
        })"""
    )
    assert refusal["data"]["code"] == "forbidden"
    assert site.sql("select count(*) from shop_refund") == [(0,)]

    async with await browser.new_context() as office:
        desk = await office.new_page()
        await desk.goto(f"{back_office}/admin/mekik_django/interrupt/")
        await desk.get_by_label("Username").fill("manager")
        await desk.get_by_label("Password").fill("manager")
        await button(desk, "Log in").click()
        case = desk.locator(".mekik-case")
        await expect(case).to_contain_text("Please refund ORD-77", timeout=60_000)
        await expect(case.get_by_role("heading")).to_have_text("Refund 1890.00 EUR for ORD-77?")
        await button(desk, "Approve").dblclick()
        await expect(desk.get_by_text("Nothing is waiting.")).to_be_visible(timeout=60_000)
        await expect(page.locator(".bubble").last).to_contain_text("in 3 to 5 days.", timeout=60_000)
        await desk.get_by_role("link", name="Decided").click()
        await expect(case).to_contain_text("Decided by manager")
        assert await (await desk.request.get(f"{back_office}/graphs/")).json() == {"imported": []}

    assert site.sql("select order_id from shop_refund") == [("ORD-77",)]
    audit = (
        "select username, door, state from mekik_django_interrupt join auth_user u on u.id = answered_by_id"
    )
    assert site.sql(audit) == [("manager", "admin", "closed")]
    assert site.sql("select change_message from django_admin_log") == [
        ("Answered refund:interrupt#0: Approve.",)
    ]
