"""What the agent and the customer write, against a real daphne: shown, searched for, and asked about."""

import re

import pytest
from playwright.async_api import expect

from tests.browser.customer import visit, visit_extra
from tests.browser.scripted import button, say

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def open_conversations(page, daphne):
    await page.route("**/favicon.ico", lambda route: route.fulfill(status=204))
    await page.goto(f"{daphne.url}/admin/mekik_django/conversation/")
    await page.get_by_label("Username").fill("admin")
    await page.get_by_label("Password").fill("admin")
    await button(page, "Log in").click()


async def search(page, term):
    await page.locator("#searchbar").fill(term)
    async with page.expect_navigation():
        await page.keyboard.press("Enter")
    return await page.locator("#result_list .field-subject").all_inner_texts()


async def test_streamed_markdown_is_the_same_after_a_reload_and_with_the_pages_renderer(page, daphne):
    await visit_extra(page, daphne, "/ws/echo/")
    await say(
        page, "# שלום\n- a\n    ```\n    \tb\n    ```\n\n请看 https://example.org/a，好[[1]](/b) $a*b*c$"
    )
    shown = page.locator(".markdown").last
    for _ in "live", "replayed":
        await expect(shown.locator(".formula")).to_have_text("$a*b*c$")
        await expect(shown.locator("a")).to_have_text(["https://example.org/a", "[1]"])
        await expect(shown.locator("h3")).to_have_css("direction", "rtl")
        assert await shown.locator("pre").text_content() == "\tb"
        await visit_extra(page, daphne, "/ws/echo/")

    await page.locator("mekik-chat").evaluate("(chat) => chat.registerMarkdown((text) => `<u>${text}</u>`)")
    await expect(shown.locator("u")).to_contain_text("# שלום")
    await say(page, "next")
    await expect(shown.locator("u")).to_have_text("next")


async def test_html_from_a_pages_renderer_runs_nothing_and_loads_nothing(browser, daphne):
    # As on a page that has no Content-Security-Policy to help.
    page = await browser.new_page(bypass_csp=True)
    await visit_extra(page, daphne, "/ws/echo/")
    await page.locator("mekik-chat").evaluate("(chat) => chat.registerMarkdown((text) => text)")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    await say(
        page,
        '<h1 id="a" onclick="fetch(1)">a</h1><script>fetch(2)</script><style>*{}</style>'
        '<p style="background: url(/b)" class="c"><img src="/d" alt="d" onerror="fetch(3)">'
        '<a href="javascript:void 0">e</a><svg><image href="/f"/></svg><video src="/g"></video></p>'
        '<iframe src="/h"></iframe><form><input name="remove"></form>',
    )
    await page.locator(".markdown h3").click()
    link = f'<a href="{daphne.url}/d" target="_blank" rel="noopener noreferrer">d</a>'
    shown = await page.locator(".markdown").inner_html()
    assert shown == f'<h3 dir="ltr">a</h3><p dir="ltr">{link}<span>e</span></p>'
    await page.close()
    assert requests == []


async def test_the_refund_desk_asks_where_it_cannot_tell(page, daphne):
    await visit(page, daphne.url)
    await say(page, "Please don't refund ORD-47")
    await expect(page.locator(".bot .bubble").last).to_contain_text("Do you want one?")
    await say(page, "Refund ORD-47 and ORD-48")
    await expect(page.locator(".bot .bubble").last).to_contain_text("Which one comes first?")
    await expect(page.locator(".pause")).to_have_count(0)


async def test_staff_find_a_conversation_and_are_warned_before_they_delete_its_request(page, daphne):
    await visit(page, daphne.url)
    for text in "Привет", "Parcel 61 is wet, and it doesn’t work", "Refund ORD-77":
        await say(page, text)
    await expect(page.locator(".pause")).to_contain_text("Waiting for staff")
    await open_conversations(page, daphne)
    assert await search(page, "parcel dry") == []
    for term in "parcel wet", "doesn't", "привет", "61":
        assert await search(page, term) == ["Привет"], term
    await expect(page.locator(".field-last_activity")).to_have_text(re.compile("UTC"))

    warning = page.locator(".messagelist .warning")
    await page.locator("#action-toggle").check()
    await page.locator("select[name=action]").select_option("delete_selected")
    await page.locator("button[name=index]").click()
    await expect(warning).to_contain_text("1 conversation has an open request.")
    await page.go_back()
    await page.get_by_role("link", name="Привет").click()
    await page.get_by_role("link", name="Delete").click()
    await expect(warning).to_contain_text("1 conversation has an open request.")
