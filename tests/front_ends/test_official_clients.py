"""The official JavaScript clients, and the manual's React snippets in Chromium, against real servers."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.browser.conftest import browser, console, page  # noqa: F401
from tests.servers import ROOT, Site
from tests.services import program

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
PAGE = '<!doctype html><div id="root"></div><script src="{}.js"></script>'
MOUNT = """
import {{ createRoot }} from "react-dom/client";
import {{ Chat }} from "./{}.jsx";
createRoot(document.getElementById("root")).render(<Chat id="one" />);
"""
APPROVE = """
from django.contrib.auth.models import User
from mekik_django.models import Interrupt
from tests.front_ends.urls import app, queueing
row = Interrupt.objects.latest("pk")
app = app if row.conversation.app == app.name else queueing
app.answer(row.conversation_id, {row.interrupt_id: True}, User.objects.get(username="manager"))
"""


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    for name in "package.json", "official.js":
        shutil.copy(HERE / name, folder)
    install = [program("npm", "npm"), "install", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(install, cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def shop(tmp_path):
    settings = {"ROOT_URLCONF": "tests.front_ends.urls", "MEKIK": {"LEASE_SECONDS": 2, "POLL_SECONDS": 0.1}}
    with Site(tmp_path, "tests.front_ends.asgi:application", **settings) as site:
        yield site


@contextmanager
def official(packages, kind, server):
    command = [program("node", "nodejs"), "official.js", kind, server.url]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=packages, stdin=pipe, stdout=pipe, text=True) as node:

        def do(name, argument=None):
            print(json.dumps([name, argument]), file=node.stdin, flush=True)
            return json.loads(node.stdout.readline())

        try:
            yield do
        finally:
            node.kill()


def refunds(site):
    return [name for (name,) in site.sql("SELECT name FROM auth_group WHERE name LIKE 'refund %'")]


def drawn(held):
    """Each message as its texts, and its calls with their states."""
    assert "error" not in held
    return [
        [
            part.get("text") or (part["type"], part["state"])
            for part in message["parts"]
            if "state" in part or "text" in part
        ]
        for message in held["messages"]
    ]


@pytest.mark.parametrize("package", ["ai", "ai-7"])
def test_use_chat_refunds_across_a_restart_and_resumes_on_a_second_process(packages, shop, package):
    server, second = shop.serve(), shop.serve("uvicorn")
    looked = "tool-look", "output-available"
    with official(packages, package, server) as do:
        asked = [["refund 40"], [looked, ("tool-refund", "approval-requested")]]
        assert drawn(do("say", "refund 40")) == asked
        server.restart()
        assert (drawn(do("reload")), refunds(shop)) == (asked, [])
        paid = [["refund 40"], [looked, ("tool-refund", "output-available"), "Refunded 40."]]
        assert (drawn(do("approve", True)), drawn(do("reload"))) == (paid, paid)

        do("say", "refund 41")
        denied = [looked, ("tool-refund", "output-denied"), "Not refunded: rejected"]
        assert (drawn(do("approve", False))[-1], drawn(do("reload"))[-1]) == (denied, denied)

        do("begin", "slow")
        do("use", second.url)
        do("reload")
        do("resume")
        (shop.folder / "go").touch()
        held = do("finish")
        assert (drawn(held)[4:], held["posts"]) == ([["slow"], ["First half. Second half."]], 5)
    assert refunds(shop) == ["refund 0 of 40"]


def test_ag_ui_refunds_across_a_restart_and_joins_a_turn_that_another_process_took_over(packages, shop):
    def said(held):
        return [each.get("content") or each["toolCalls"][0]["function"]["name"] for each in held["messages"]]

    server = shop.serve()
    with official(packages, "agui", server) as do:
        held = do("say", "refund 40")
        assert [each["message"] for each in held["interrupts"]] == ["Refund 40?"]
        server.restart()
        paid = ["refund 40", "look", "delivered", "refund", '{"refunded":40}', "Refunded 40."]
        assert said(do("approve", True)) == paid

        do("begin", "slow")
        server.restart()
        assert said(do("reload")) == [*paid, "slow", "First half. "]
        (shop.folder / "go").touch()
        held = do("finish")
        assert ("".join(said(held)[7:]), held["interrupts"]) == ("First half. Second half.", [])
    assert refunds(shop) == ["refund 0 of 40"]


def test_ag_ui_puts_a_message_that_it_missed_in_its_place(packages, shop):
    with official(packages, "agui", shop.serve()) as do:
        do("use", f"{shop.servers[0].url}/queue")
        assert [each["content"] for each in do("say", "hi")["messages"]] == ["Welcome.", "hi", "You said hi"]


@pytest.mark.parametrize("name", ["chat", "agui"])
@pytest.mark.asyncio(loop_scope="session")
async def test_the_manuals_snippet(packages, shop, page, name):  # noqa: F811
    async def say(text):
        await page.wait_for_load_state("networkidle")
        await page.get_by_label("Message").fill(text)
        await page.keyboard.press("Enter")

    manual = (ROOT / "docs/react.md").read_text()
    [snippet] = re.findall(rf"```jsx\n(// {name}\.jsx\n.*?)```", manual, re.DOTALL)
    # In an app that queues, the customer can go on typing below a question.
    (packages / f"{name}.jsx").write_text(snippet.replace("/chat", "/queue/chat"))
    (packages / "main.jsx").write_text(MOUNT.format(name))
    bundle = ["node_modules/.bin/esbuild", "main.jsx", "--bundle", "--jsx=automatic"]
    subprocess.run([*bundle, f"--outfile={shop.folder / name}.js"], cwd=packages, check=True)
    (shop.folder / "page.html").write_text(PAGE.format(name))
    server = shop.serve()
    await page.route("**/favicon.ico", lambda route: route.fulfill())
    await page.goto(f"{server.url}/admin/login/?next=/pages/page.html")
    await page.get_by_label("Username").fill("admin")
    await page.get_by_label("Password").fill("admin")
    await page.get_by_role("button", name="Log in").click()
    await expect(page.get_by_label("Message")).to_be_visible()

    await say("refund 40")
    await expect(page.get_by_text("Refund 40?")).to_be_visible()
    if name == "chat":
        await say("later")
        await expect(page.get_by_text("later")).to_be_visible()
    await page.reload()
    await page.get_by_role("button", name="Approve").click()
    await expect(page.get_by_text("Refunded 40.")).to_have_count(1)
    if name == "chat":
        await expect(page.get_by_text("You said later")).to_have_count(1)
    await say("pair")
    await page.get_by_text("A?").get_by_role("button", name="Approve").click()
    await page.get_by_text("B?").get_by_role("button", name="Reject").click()
    await expect(page.get_by_text("A approved, B rejected.")).to_have_count(1)
    await say("refund 900")
    await expect(page.get_by_text("Refund 900?")).to_be_visible()
    await expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    shop.python(APPROVE)
    if name == "agui":
        await page.get_by_role("button", name="Check again").click()
    await expect(page.get_by_text("Refunded 900.")).to_have_count(1)
    await page.screenshot(path=shop.folder / "chat.png")
    assert refunds(shop) == ["refund 0 of 40", "refund 1 of 900"]
