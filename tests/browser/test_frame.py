"""The widget's frame on a small screen, by keyboard, and in another language."""

import re

import pytest
from django.utils import translation
from playwright.async_api import expect

from tests.browser.customer import box, own_messages, talk, visit
from tests.browser.scripted import button

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_a_phone_on_its_side_shows_the_question_with_its_buttons(page, daphne):
    await page.set_viewport_size({"width": 844, "height": 390})
    await visit(page, daphne.url)
    await talk(page, "Refund ORD-48")
    for height in 390, 260:
        await page.set_viewport_size({"width": 844, "height": height})
        for part in page.locator(".pause h3"), button(page, "Approve"), box(page):
            await expect(part).to_be_in_viewport(ratio=0.99)
        assert (await page.locator(".scroller").bounding_box())["height"] >= height - 140


async def test_the_keyboard_reaches_the_box_at_once_and_the_question_from_there(page, daphne):
    await visit(page, daphne.url)
    for _ in range(5):
        await page.keyboard.press("Tab")
    await expect(box(page)).to_be_focused()
    await talk(page, "Refund ORD-48")
    await expect(button(page, "Reject")).to_be_enabled()

    await visit(page, daphne.url)
    await page.keyboard.press("Tab")
    await expect(button(page, "Skip to the message box")).to_be_in_viewport(ratio=0.99)
    await page.keyboard.press("Enter")
    await expect(box(page)).to_be_focused()
    await page.keyboard.press("Shift+Tab")
    await expect(button(page, "Reject")).to_be_focused()


async def test_the_enter_that_ends_a_composition_sends_nothing_and_a_double_click_sends_once(page, daphne):
    await visit(page, daphne.url)
    await box(page).fill("こんにちは")
    await box(page).dispatch_event("keydown", {"key": "Enter", "keyCode": 229})
    await page.get_by_role("group", name="Suggested messages").get_by_text("Hello").dblclick()
    await box(page).dispatch_event("keydown", {"key": "Enter", "keyCode": 13})
    await expect(own_messages(page)).to_have_text(["Hello", "こんにちは"])


@pytest.mark.slow
async def test_the_demo_is_all_english_in_a_german_browser(browser, daphne):
    async with await browser.new_context(locale="de-DE") as context:
        page = await visit(await context.new_page(), daphne.url)
        await talk(page, "Refund ORD-77")
        await expect(page.locator(".outcome")).to_have_text("Waiting for staff")
        await expect(page.locator(".order")).to_contain_text("€1,890.00")
        await button(page, "Conversations").click()
        await expect(page.locator(".conversations time")).to_have_text(re.compile(r"\d:\d\d\s[AP]M"))


@pytest.mark.parametrize(
    ("language", "page_language", "shown"),
    [
        ("de", "en", ["Unterhaltungen", "1.890,50 €", "4. März 2020"]),
        ("de", "de-AT", ["Unterhaltungen", "€ 1.890,50", "4. März 2020"]),
        ("fr", "fr", ["Conversations", "€1,890.50", "Mar 4, 2020"]),
    ],
)
async def test_numbers_and_dates_follow_the_language_of_the_strings(
    page, server, language, page_language, shown
):
    with translation.override(language):
        await server.open(f"document.documentElement.lang = '{page_language}'", extensions=["conversations"])
    assert (await server.next())["type"] == "list_conversations"
    listed = {"id": "c", "title": "", "updatedAt": 1583323200000, "waiting": None, "unread": False}
    await server.send("conversation_list", data={"conversations": [listed]})
    await server.ui("order-card", {"total": 1890.5, "currency": "EUR"})
    for part, text in zip([".earlier", ".order", ".conversations time"], shown, strict=True):
        await expect(page.locator(part)).to_contain_text(text)


async def test_the_transcript_follows_its_end_until_the_customer_scrolls_up(page, server):
    await server.open("chat.registerComponent('tall', () => document.createElement('hr'))")
    await server.message("text", {"text": "line\n" * 60})
    await server.ui("tall", {})
    end = page.locator("hr")
    await expect(end).to_be_in_viewport()
    # It shrinks in one paint and grows before the next, as when a question loses its field and a photo comes.
    await end.evaluate(
        """async (rule) => {
            const resized = () => new Promise((done) => new ResizeObserver(done).observe(document.body));
            for (const height of [200, 200, 0, 900, 900]) {
                rule.style.marginTop = `${height}px`;
                await resized();
                await new Promise((done) => scheduler.postTask(done, {priority: "user-blocking"}));
            }
        }"""
    )
    await expect(end).to_be_in_viewport()

    await page.locator(".scroller").hover()
    await page.mouse.wheel(0, -600)
    await expect(end).not_to_be_in_viewport()
    await server.message("text", {"text": "More"})
    await server.settle()
    await expect(page.get_by_text("More").first).not_to_be_in_viewport()
