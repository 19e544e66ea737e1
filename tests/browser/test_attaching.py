"""Attaching files in the message box, against a real daphne."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.browser.customer import box, client, forgive, own_messages, reload, start_afresh, visit
from tests.browser.scripted import button, say
from tests.uploads.samples import PDF, png

pytestmark = pytest.mark.asyncio(loop_scope="session")

PNG = png()
GIVE = """(target, [how, name, bytes, words]) => {
    const data = new DataTransfer();
    data.items.add(new File([Uint8Array.from(bytes)], name, {type: "image/png"}));
    for (const [type, text] of Object.entries(words)) data.setData(type, text);
    const options = {bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data};
    return target.dispatchEvent(new (how === "paste" ? ClipboardEvent : DragEvent)(how, options));
}"""


def file(name="dent.png", kind="image/png", content=PNG):
    return {"name": name, "mimeType": kind, "buffer": content}


async def pick(page, *files):
    await page.locator("input[type=file]").set_input_files(files)


async def give(target, how, name, words=None):
    """Paste or drop a picture. Returns whether the browser would go on to do what it usually does."""
    return await target.evaluate(GIVE, [how, name, list(PNG), words or {}])


async def attached(page, names):
    await expect(page.locator(".uploads bdi")).to_have_text(names)
    await expect(page.locator(".uploads progress")).to_have_count(0)


async def sent_files(page, daphne):
    """The names on the last message, as the server replays it."""
    await expect(page.locator(".item.user").last).to_have_attribute("data-state", "sent")
    ids = await client(page, "({userId: client.userId, conversationId: client.conversationId})")
    async with daphne.tab("/ws/refund/", **ids) as tab:
        await tab.until_seq(tab.welcome["watermark"])
    *_, last = [frame for frame in tab.stored if frame.get("from") == "user"]
    return sorted(file["name"] for file in last["data"].get("files", []))


async def test_picked_pasted_and_dropped_files_outlast_a_reload_and_go_with_the_message(page, daphne):
    await visit(page, daphne.url)
    async with page.expect_file_chooser() as chooser:
        await button(page, "Attach a file").press("Enter")
    await (await chooser.value).set_files(file("<i>Rechnung ä.pdf", "application/pdf", PDF))
    names = ["<i>Rechnung ä.pdf"]
    for target, how in (box(page), "paste"), (page.locator(".scroller"), "drop"), (box(page), "drop"):
        await attached(page, names)
        names.append(f"{how}-{len(names)}.png")
        assert not await give(target, how, names[-1])
    assert await give(box(page), "paste", "cells.png", {"text/plain": "1\t2", "text/html": "<table>"})
    await attached(page, names)
    async with page.expect_response(lambda response: response.request.method == "DELETE") as deletion:
        await button(page, f"Remove {names.pop()}").click()
    assert (await deletion.value).status == 204

    await reload(page)
    await attached(page, names)
    await expect(page.locator(".uploads img")).to_have_count(2)
    await button(page, "Send").click()
    assert await sent_files(page, daphne) == sorted(names)
    await expect(page.locator(".uploads")).to_be_hidden()


async def test_a_photo_alone_answers_the_desks_question_about_the_damage(page, daphne):
    await visit(page, daphne.url)
    await say(page, "ORD-78 came broken")
    await expect(page.locator(".pause")).to_contain_text("Please attach a photo")
    await pick(page, file())
    await button(page, "Send").click()
    await expect(page.locator(".outcome").last).to_have_text("Waiting for staff")
    await expect(page.locator(".outcome").last).to_be_in_viewport()
    assert await sent_files(page, daphne) == ["dent.png"]


async def test_a_refused_file_is_named_with_the_reason_and_the_text_stays(page, daphne, console):
    await visit(page, daphne.url)
    await box(page).fill("See this")
    limits = await client(page, "client.uploadLimits")
    takes = "is not a kind of file that this chat takes. It takes images and PDF."
    for refused, reason in [
        (file("run.exe", "application/x-msdownload"), f"run.exe {takes}"),
        (file("page.png", content=b"<html><script>alert(1)</script>"), f"page.png {takes}"),
        (file("none.png", content=b""), "none.png is empty."),
    ]:
        await pick(page, refused)
        await expect(page.locator(".file-problem")).to_have_text(reason)
        await attached(page, [])
    await box(page).evaluate(
        """(box, size) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(size)], "big.png"));
            box.dispatchEvent(new DragEvent("drop", {bubbles: true, dataTransfer}));
        }""",
        limits["maxBytes"] + 1,
    )
    await expect(page.locator(".file-problem")).to_have_text("big.png is too large. The limit is 10 MB.")
    await pick(page, *(file(f"{number}.png") for number in range(6)))
    await expect(page.locator(".file-problem")).to_have_text(
        "5.png was not added. Files per message: at most 5."
    )
    await attached(page, [f"{number}.png" for number in range(5)])
    await expect(box(page)).to_have_value("See this")
    forgive(console, "Failed to load resource: the server responded with a status of 415")


async def test_a_message_waits_for_its_upload_and_never_goes_without_it(page, daphne, console):
    await visit(page, daphne.url)
    requests = asyncio.Queue()
    await page.route("**/uploads/*/*/", requests.put_nowait)
    await pick(page, file())
    await say(page, "With a photo")
    await expect(page.get_by_role("progressbar", name="Uploading dent.png")).to_be_visible()
    await (await requests.get()).abort()
    await expect(page.locator(".file-problem")).to_have_text("dent.png could not be uploaded.")
    await expect(box(page)).to_have_value("With a photo")
    await expect(own_messages(page)).to_have_count(0)

    await page.keyboard.press("Enter")
    await (await requests.get()).continue_()
    await expect(own_messages(page)).to_have_text(["With a photo"])
    assert await sent_files(page, daphne) == ["dent.png"]

    await pick(page, file("for-the-old-chat.png"))
    await say(page, "Not yet")
    await requests.get()
    await start_afresh(page)
    await attached(page, [])
    await expect(box(page)).to_have_value("Not yet")
    forgive(console, "Failed to load resource: net::ERR_FAILED")


@pytest.mark.slow
async def test_a_file_that_is_picked_offline_waits_and_reports_its_progress(page, daphne):
    await visit(page, daphne.url)
    await client(page, "client.close()")
    await pick(page, file())
    progress = await page.locator(".uploads progress").element_handle()
    await say(page, "Offline")
    await client(page, "client.connect()")
    assert await sent_files(page, daphne) == ["dent.png"]
    assert await progress.evaluate("bar => bar.value") == 1


@pytest.mark.slow
async def test_a_message_whose_file_was_pruned_comes_back_into_the_box(page, daphne):
    await visit(page, daphne.url)
    await pick(page, file("gone.pdf", "application/pdf", PDF), file("good.png"))
    await attached(page, ["gone.pdf", "good.png"])
    await client(
        page,
        """import("/static/mekik/uploads.js").then(({discardUpload}) =>
            discardUpload(client, client.draft.files.find(({name}) => name === "gone.pdf")))""",
    )
    await say(page, "Both")
    await expect(page.locator(".user .note")).to_contain_text("Not sent. A file is no longer available.")
    await expect(box(page)).to_have_value("Both")
    await attached(page, ["good.png"])


@pytest.mark.slow
async def test_a_file_dropped_on_a_chat_that_takes_none_does_not_leave_the_page(page, daphne):
    await visit(page, f"{daphne.url}/examples/storefront/")
    await expect(button(page, "Attach a file")).to_be_hidden()
    assert not await give(box(page), "drop", "dent.png")
    await expect(page.locator(".file-problem")).to_have_text("This chat does not take files.")


@pytest.mark.slow
async def test_a_ticket_is_renewed_when_it_is_refused_and_before_its_cookie_expires(page, daphne, console):
    await page.clock.install()
    await visit(page, daphne.url)
    refusal = {"status": 403, "json": {"code": "forbidden"}}
    await page.route("**/uploads/*/*/", lambda route: route.fulfill(**refusal), times=1)
    await pick(page, file())
    await expect(page.locator(".uploads img")).to_have_count(1)
    async with page.expect_response("**/cookie") as renewal:
        await page.clock.fast_forward("31:00")
    assert (await renewal.value).status == 204
    forgive(console, "Failed to load resource: the server responded with a status of 403")
