"""What a customer does on the demo's page."""

from playwright.async_api import expect

from tests.browser.scripted import button, say


async def online(page):
    await expect(page.locator("mekik-chat[status=open] .frame")).to_be_visible()


async def visit(page, url):
    await page.goto(url)
    await online(page)
    return page


async def visit_extra(page, daphne, url="/ws/extra/"):
    await visit(page, daphne.url)
    await page.locator("mekik-chat").evaluate(
        """(old, url) => {
            const chat = document.createElement("mekik-chat");
            chat.setAttribute("url", url);
            old.replaceWith(chat);
        }""",
        url,
    )
    await online(page)


def suggestion(page, text):
    return page.get_by_role("group", name="Suggested messages").get_by_text(text)


async def reload_shows_the_same(page):
    await expect(button(page, "Stop")).to_be_hidden()
    before = await page.locator(".item").all_inner_texts()
    await page.reload()
    await expect(page.locator(".item")).to_have_text(before, use_inner_text=True)


async def reload(page):
    await page.reload()
    await online(page)


async def new_tab(page):
    tab = await visit(await page.context.new_page(), page.url)
    # A click in a tab that is in the background takes seconds.
    await page.bring_to_front()
    return tab


async def start_afresh(page):
    await button(page, "New conversation").click()
    await online(page)


async def talk(page, text):
    """Send a message, and wait until the server has it."""
    await say(page, text)
    await expect(page.locator(".item.user").last).to_contain_text(text)
    await expect(page.locator(".item.user").last).to_have_attribute("data-state", "sent")


async def post(page, daphne, path, **form):
    await page.request.get(f"{daphne.url}/admin/login/")
    [token] = [cookie["value"] for cookie in await page.context.cookies() if cookie["name"] == "csrftoken"]
    form["csrfmiddlewaretoken"] = token
    assert (await page.request.post(daphne.url + path, form=form)).ok


async def log_in(page, daphne, name):
    await post(page, daphne, "/admin/login/", username=name, password=name, next="/health/")


async def log_out(page, daphne):
    await post(page, daphne, "/admin/logout/")


def box(page):
    return page.locator(".composer textarea")


def own_messages(page):
    return page.locator(".user .bubble")


async def client(page, expression):
    return await page.locator("mekik-chat").evaluate(f"({{client}}) => ({expression})")


async def stored(page):
    """Everything in this tab's and this browser's storage, as text."""
    return await page.evaluate("JSON.stringify([{...localStorage}, {...sessionStorage}])")


def forgive(console, *openings):
    """Chromium itself logs each socket and request that fails."""
    console[:] = [line for line in console if not line.startswith(openings)]
