"""One Chromium for all browser tests. Playwright's async API is used because the sync one leaves an event
loop running, which breaks the asyncio tests that follow."""

import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.browser.scripted import ScriptedServer
from tests.servers import Site
from tests.services import missing

expect.set_options(timeout=20_000)

#: Each window would draw its address bar's pop-ups in a process of their own, which doubles a test's cost.
#: This list replaces Playwright's, so it repeats what that turns off for steady pages and no network traffic.
UNWANTED = (
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,"
    "AvoidUnnecessaryBeforeUnloadCheckSync,AvoidCorsURLLoaderRestartOnRedirect,DestroyProfileOnBrowserClose,"
    "PaintHolding,HttpsUpgrades,HttpsFirstBalancedModeAutoEnable,AimEnabled,LensOverlay,MediaRouter,"
    "NetworkTimeServiceQuerying,OptimizationHints,PreconnectToSearch"
)


@pytest_asyncio.fixture(scope="package", loop_scope="session")
async def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        missing("there is no chromium on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=path, args=[f"--disable-features={UNWANTED}"]
        )
        yield browser
        await browser.close()


@pytest.fixture(scope="package")
def site(browser, tmp_path_factory):
    """By this name, the tests that use it are kept on one worker, so that it starts only once."""
    with Site(tmp_path_factory.mktemp("site"), "tests.browser.asgi:application") as site:
        site.serve()
        yield site


@pytest.fixture
def daphne(site):
    """The demo on a real daphne, with no order refunded. It still holds earlier tests' conversations."""
    site.sql("delete from shop_refund")
    site.sql("update shop_order set status = 'delivered'")
    return site.servers[0]


@pytest.fixture
def console():
    """The errors that pages have logged. A test that expects one removes it."""
    return []


@pytest_asyncio.fixture(loop_scope="session")
async def page(browser, console):
    context = await browser.new_context(locale="en-US", timezone_id="Europe/Istanbul")
    context.on("console", lambda message: message.type == "error" and console.append(message.text))
    context.on("weberror", lambda error: console.append(str(error.error)))
    yield await context.new_page()
    await context.close()
    assert console == []


@pytest_asyncio.fixture(loop_scope="session")
async def server(page):
    """A server that says only what the test tells it to."""
    async with ScriptedServer(page) as server:
        yield server
