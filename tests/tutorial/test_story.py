"""The tutorial from the wheel to the deploy, with each "Try it" done in Chromium.

The server is killed for every change of the code, and the same conversation goes on afterwards.
"""

import json
import re
import subprocess

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.browser.conftest import browser  # noqa: F401 (a fixture)
from tests.install.conftest import ENV, distributions, install, run  # noqa: F401 (a fixture)
from tests.install.projects import Runserver
from tests.servers import ROOT, eventually, free_port, wait_for_port
from tests.tutorial.reader import BLOCK, STEPS, follow

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.asyncio(loop_scope="session")]

INBOX, CONVERSATIONS = "/admin/mekik_django/interrupt/", "/admin/mekik_django/conversation/"
RECEIPT = ROOT / "docs/images/chat.png"
FOLLOW_UP = "Is your subscription working again?"
A_DAY_PASSES = """
from datetime import timedelta
from desk.agent import app
from mekik_django.testing import Chat
with Chat(app, user=User.objects.get(username="customer"), hello={{"conversationId": {!r}}}) as chat:
    chat.advance(timedelta(days=1))
"""


class Project:
    """The reader's folder, and the processes that they run in it."""

    def __init__(self, python, folder):
        self.python, self.folder = python, folder
        self.server = Runserver(python, folder)
        self.slack, self.slack_port, self.slack_log = None, free_port(), folder / "slack.log"

    def follow(self, text):
        """The tutorial's ports may be anyone's on this machine, so the project gets its own."""
        self.server.kill()
        ports = {":8000": f":{self.server.port}", ":8001": f":{self.slack_port}"}
        follow(re.sub("|".join(ports), lambda port: ports[port[0]], text), self.python, self.folder)

    def take_steps(self, *numbers):
        self.follow("".join(STEPS[number] for number in numbers))
        self.server.start()

    def run(self, *arguments):
        return run(self.python, *arguments, cwd=self.folder, NO_PROXY="127.0.0.1")

    def shell(self, code):
        return self.run("manage.py", "shell", "--verbosity", "0", "--command", code)

    def pay(self, link):
        self.run("provider.py", link, f"{self.server.url}/paid/")

    def start_slack(self):
        with self.slack_log.open("w") as log:
            command = [self.python, "slack.py", str(self.slack_port)]
            self.slack = subprocess.Popen(command, cwd=self.folder, env=ENV, stdout=log, stderr=log)
        wait_for_port(self.slack_port, self.slack, self.slack_log)

    def notices(self):
        return [json.loads(line)["text"] for line in re.findall(r"^{.*}$", self.slack_log.read_text(), re.M)]

    def stop(self):
        self.server.kill()
        if self.slack:
            self.slack.kill()
            self.slack.wait()


class Window:
    """One person's browser."""

    def __init__(self, page):
        self.page = page
        self.box = page.get_by_role("textbox", name="Write a message")

    def text(self, text):
        return self.page.get_by_text(text).filter(visible=True)

    async def sees(self, text):
        await expect(self.text(text).last).to_be_visible()

    async def press(self, name):
        await self.page.get_by_role("button", name=name).click()

    async def say(self, text, file=None):
        await self.sees("Online")
        if file:
            await self.page.locator("input[type=file]").set_input_files(file)
        await self.box.fill(text)
        await self.box.press("Enter")
        await expect(self.box).to_be_empty()

    async def ask_to_pay(self, number):
        await self.say(f"pay {number}")
        return await self.page.locator(f"a[href*='{number}']").get_attribute("href")

    async def approve(self, amount=None):
        await self.page.goto(INBOX)
        if amount:
            await self.page.get_by_label("Amount").fill(amount)
        await self.press("Approve")


@pytest.fixture
def project(distributions, tmp_path):  # noqa: F811
    project = Project(install(tmp_path, f"{distributions['wheel']}[agents]", "httpx"), tmp_path)
    yield project
    project.stop()


@pytest_asyncio.fixture(loop_scope="session")
async def log_in(browser, project):  # noqa: F811
    contexts = []

    async def log_in(username, path="/admin/"):
        contexts.append(await browser.new_context(base_url=project.server.url))
        page = await contexts[-1].new_page()
        await page.goto(path)
        await page.get_by_label("Username").fill(username)
        await page.get_by_label("Password").fill("demo")
        await page.get_by_role("button", name="Log in").click()
        await expect(page.get_by_label("Password")).to_have_count(0)
        return Window(page)

    yield log_in
    for context in contexts:
        await context.close()


async def test_a_reader_builds_the_desk_and_deploys_it_with_open_pauses(project, log_in):
    project.take_steps(1, 2)
    customer = await log_in("customer", "/")
    await customer.say("Good morning")
    await customer.sees("I can take a payment")

    project.take_steps(3)
    await customer.page.reload()
    await customer.sees("Good morning")
    manager, outsider = await log_in("manager"), await log_in("outsider")
    for staff, count in [(manager, "1 conversation"), (outsider, "0 conversations")]:
        await staff.page.goto(CONVERSATIONS)
        await staff.sees(count)

    project.take_steps(4, 5)
    await customer.page.reload()
    await customer.say("credit 80 on INV-1", RECEIPT)
    await customer.sees("Credit up to 80 EUR on INV-1?")
    await customer.say("Any news?")
    await manager.approve("60")
    for text in ["1 of 2 approvals", RECEIPT.name, "Any news?"]:
        await manager.sees(text)
    project.server.restart()
    deputy = await log_in("deputy")
    await deputy.approve()
    await customer.sees("Credited 60 EUR on INV-1.")
    await expect(customer.page.get_by_role("log").get_by_text("I can take a payment")).to_have_count(2)
    assert (project.folder / "receipts/INV-1.png").read_bytes() == RECEIPT.read_bytes()

    project.take_steps(6)
    link = await customer.ask_to_pay("INV-2")
    project.pay(link)
    await customer.sees("Thank you, INV-2 is paid.")
    conversation = link.partition("=")[2]
    transcript = f"{CONVERSATIONS}{conversation}/change/"

    project.take_steps(7)
    link = await customer.ask_to_pay("INV-3")
    project.pay(link)
    project.pay(link)
    await customer.sees("Thank you, INV-3 is paid.")
    await manager.page.goto(transcript)
    await expect(manager.text(FOLLOW_UP)).to_have_count(1)

    project.take_steps(8)
    await expect(customer.text(FOLLOW_UP)).to_have_count(0)
    project.shell(A_DAY_PASSES.format(conversation))
    await customer.sees(FOLLOW_UP)
    await customer.say("I want a person")
    await customer.sees("I have asked a colleague to join.")
    await manager.page.goto(transcript)
    await manager.press("Take over")
    await manager.sees("You hold it")
    await manager.page.get_by_label("Message to the customer").fill("How can I help?")
    await manager.press("Post")
    await customer.sees("How can I help?")
    await manager.page.goto(transcript)
    await manager.press("Hand back")
    await expect(manager.page.get_by_role("button", name="Take over")).to_be_visible()

    project.take_steps(9, 10, 11)
    await customer.say("I want a person again")
    await expect(manager.page.get_by_role("button", name="Hand back")).to_be_visible()
    project.start_slack()
    notices = await eventually(project.notices, 60)
    assert notices == [f"A customer wants a person. {project.server.url}{transcript}"]
    await manager.page.goto(transcript)
    await manager.press("Hand back")
    await expect(manager.page.get_by_role("button", name="Hand back")).to_have_count(0)

    await customer.say("credit 30 on INV-2", RECEIPT)
    await customer.sees("Credit up to 30 EUR on INV-2?")
    await eventually(lambda: project.notices()[-1].startswith("Credit up to 30 EUR on INV-2? http"), 60)
    await manager.approve()
    await manager.sees("1 of 2 approvals")
    await customer.press("New conversation")
    link = await customer.ask_to_pay("INV-4")

    release, refused_check, mending = BLOCK.findall(STEPS[12])
    project.follow(release)
    with pytest.raises(AssertionError) as refusal:
        project.run("manage.py", "mekik_check_paused")
    for line in refused_check.splitlines()[2:-1]:
        assert re.search(".*".join(map(re.escape, line.split("…"))), str(refusal.value))
    project.follow(mending)
    assert "1 of them only in part. Found nothing wrong." in project.run("manage.py", "mekik_check_paused")
    project.server.start()

    project.pay(link)
    await customer.sees("Thank you, INV-4 is paid.")
    await deputy.approve()
    await customer.say("credit 20 on INV-3", RECEIPT)
    await customer.sees("Credit up to 20 EUR on INV-3?")
    await manager.approve()
    await customer.sees("Credited 20 EUR on INV-3.")
    credits = project.shell(
        "for each in Credit.objects.order_by('invoice'): print(each.invoice_id, each.amount)"
    )
    assert credits.splitlines() == ["INV-1 60.00", "INV-2 30.00", "INV-3 20.00"]
    project.run("manage.py", "test")

    project.server.kill()
    agent = project.folder / "desk/agent.py"
    agent.write_text(agent.read_text().replace("tokens=20_000", "tokens=10"))
    project.server.start()
    await customer.page.reload()
    await customer.sees("Online")
    await customer.box.fill("Hello")
    await customer.box.press("Enter")
    await customer.sees("That is all for today.")
