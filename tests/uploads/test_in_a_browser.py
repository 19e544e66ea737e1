"""The demo on daphne: a logged-in customer's photo, in their own page and in the manager's inbox."""

import pytest
import pytest_asyncio
from playwright.async_api import expect

from demo_project.settings import INSTALLED_APPS
from tests.browser.conftest import browser  # noqa: F401
from tests.browser.scripted import button
from tests.desk.test_in_a_browser import inbox_of, log_in
from tests.servers import Site
from tests.uploads.samples import png

pytestmark = pytest.mark.asyncio(loop_scope="session")

# It speaks the protocol itself, so that it shows what any client can do.
CUSTOMER = """async (bytes) => {
    const socket = new WebSocket(`ws://${location.host}/ws/`);
    await new Promise((resolve) => (socket.onopen = resolve));
    const ask = (frame, type) => new Promise((resolve) => {
        socket.onmessage = ({ data }) => JSON.parse(data).type === type && resolve(JSON.parse(data).data);
        socket.send(JSON.stringify(frame));
    });
    await ask({ type: "hello", extensions: ["uploads"] }, "welcome");
    const question = await ask({ type: "text", data: { text: "ORD-77 came broken" } }, "interrupt");
    const { url, ticket } = await ask({ type: "upload_ticket" }, "upload_ticket");
    const headers = { "Mekik-Ticket": ticket };
    const files = [];
    for (const [name, content] of [["Riss im Gehäuse.png", new Uint8Array(bytes)], ["bill.pdf", "%PDF-"]]) {
        const body = new FormData();
        body.append("file", new File([content], name));
        files.push((await (await fetch(url, { method: "POST", headers, body })).json()).id);
    }
    await ask({ type: "text", data: { text: "", files } }, "interrupt");
    await fetch(`${url}cookie`, { method: "POST", headers });
    const picture = Object.assign(new Image(), { src: url + files[0] });
    await picture.decode();
    return { question: question.payload.title, link: picture.src, width: picture.naturalWidth, headers };
}"""


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path, INSTALLED_APPS=INSTALLED_APPS) as site:
        yield site


@pytest_asyncio.fixture(loop_scope="session")
async def tab(browser):  # noqa: F811
    async with await browser.new_context() as context:
        yield await context.new_page()


async def test_the_manager_sees_the_photo_and_a_logout_ends_the_customers_access(browser, tab, site):  # noqa: F811
    server = site.serve()
    await tab.goto(f"{server.url}/admin/")
    await log_in(tab, "admin")
    await expect(button(tab, "Log out")).to_be_visible(timeout=60_000)
    sent = await tab.evaluate(CUSTOMER, list(png(640, 480)))
    assert ("photo of the damage" in sent["question"], sent["width"]) == (True, 640)

    async with inbox_of("manager", browser, server.url) as desk:
        case = desk.locator(".mekik-case")
        await expect(case.get_by_role("heading")).to_have_text("Refund 1890.00 EUR for ORD-77?")
        picture = case.get_by_role("link", name="Riss im Gehäuse.png").locator("img")
        await expect(picture).to_have_js_property("naturalWidth", 640)
        async with desk.expect_download() as download:
            await case.get_by_role("link", name="bill.pdf").click()
        assert (await download.value).suggested_filename == "bill.pdf"
        for headers in {}, sent["headers"]:
            assert (await desk.request.get(sent["link"], headers=headers)).status == 404

    assert (await tab.request.get(sent["link"])).status == 200
    async with tab.expect_navigation():
        await button(tab, "Log out").click()
    assert (await tab.request.get(sent["link"])).status == 404
    assert len([path for path in (site.folder / "attachments").rglob("*") if path.is_file()]) == 2
    assert "Warning" not in server.log.read_text()
