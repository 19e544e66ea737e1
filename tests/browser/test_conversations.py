"""Earlier conversations, tabs, logins and drafts, against a real daphne."""

import json

import pytest
from playwright.async_api import expect

from tests.browser.customer import (
    box,
    client,
    log_in,
    log_out,
    new_tab,
    online,
    own_messages,
    reload,
    start_afresh,
    stored,
    talk,
    visit,
)
from tests.browser.scripted import STATIC, button, say

pytestmark = pytest.mark.asyncio(loop_scope="session")

KEY = "mekik:/ws/refund/"
#: The server then answers as one that has no extensions.
ASK_FOR_NO_EXTENSIONS = """const send = WebSocket.prototype.send;
WebSocket.prototype.send = function (line) {
    send.call(this, JSON.stringify({...JSON.parse(line), extensions: undefined}));
};"""


def row(page, title):
    return page.locator(".conversations").get_by_role("button", name=title)


async def listed(page, titles):
    await button(page, "Conversations").click()
    await expect(page.locator(".conversations")).not_to_contain_text("Loading")
    await expect(page.locator(".conversations .subject")).to_have_text(titles)


async def test_a_chat_that_waits_for_a_manager_is_found_again_and_an_empty_one_is_not_listed(page, daphne):
    await visit(page, daphne.url)
    await talk(page, "<b>Refund</b> ORD-77")
    await expect(page.locator(".outcome")).to_have_text("Waiting for staff")
    await start_afresh(page)
    await start_afresh(page)
    await talk(page, "Refund ORD-48")
    await expect(button(page, "Approve")).to_be_visible()
    await start_afresh(page)
    await reload(page)

    await expect(button(page, "Conversations")).to_have_accessible_description("1 unread or waiting for you")
    await listed(page, ["Refund ORD-48", "<b>Refund</b> ORD-77"])
    await expect(page.locator(".conversations .tags")).to_have_text(["Waiting for you", "Waiting for staff"])
    await page.keyboard.press("Escape")
    await expect(button(page, "Conversations")).to_be_focused()
    for key in ("Enter", "Tab", "Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(own_messages(page)).to_have_text(["<b>Refund</b> ORD-77"])
    await expect(button(page, "Withdraw")).to_be_enabled()
    await expect(box(page)).to_be_focused()


async def test_what_came_while_the_customer_was_elsewhere_is_unread_until_it_is_opened(page, daphne):
    await visit(page, daphne.url)
    await talk(page, "First")
    first = {"userId": await client(page, "client.userId")}
    first["conversationId"] = await client(page, "client.conversationId")
    await start_afresh(page)
    async with daphne.tab("/ws/refund/", **first) as elsewhere:
        await elsewhere.say("From my phone")
    await listed(page, ["First"])
    await expect(row(page, "First")).to_contain_text("Unread")
    await row(page, "First").click()
    await expect(own_messages(page)).to_have_text(["First", "From my phone"])
    await online(page)
    await start_afresh(page)
    await listed(page, ["First"])
    await expect(row(page, "First")).not_to_contain_text("Unread")


async def test_each_tab_keeps_its_conversation_and_its_draft_across_a_reload_and_a_reconnect(page, daphne):
    await visit(page, daphne.url)
    await talk(page, "One")
    other = await new_tab(page)
    await start_afresh(other)
    await talk(other, "Two")
    for tab, text in (page, "One"), (other, "Two"):
        await box(tab).fill(f"After\n{text}")
    for tab, text in (page, "One"), (other, "Two"):
        await client(tab, "client.connect()")
        await online(tab)
        await reload(tab)
        await expect(own_messages(tab)).to_have_text([text])
        await expect(box(tab)).to_have_value(f"After\n{text}")

    await listed(other, ["Two", "One"])
    await row(other, "One").click()
    await expect(own_messages(other)).to_have_text(["One"])
    await expect(box(other)).to_have_value("")
    await listed(other, ["Two", "One"])
    await row(other, "Two").click()
    await expect(box(other)).to_have_value("After\nTwo")
    await other.keyboard.press("Enter")
    await expect(other.locator(".item.user").nth(1)).to_have_attribute("data-state", "sent")
    await reload(other)
    await expect(box(other)).to_have_value("")


async def test_a_login_loses_no_anonymous_chat_and_the_next_person_finds_nothing_of_a_users(page, daphne):
    await visit(page, daphne.url)
    await talk(page, "As a visitor")
    await box(page).fill("A visitor's draft")
    await log_in(page, daphne, "manager")
    await reload(page)
    await expect(box(page)).to_have_value("")
    await talk(page, "Secret: refund ORD-47")
    await expect(button(page, "Approve")).to_be_visible()
    left_open = await new_tab(page)
    await client(page, "client.close()")
    await button(page, "Approve").click()
    await say(page, "Secret message")
    await box(page).fill("Secret draft")
    kept = await stored(page)
    assert "Secret message" in kept and "approved" in kept

    await log_out(page, daphne)
    await reload(page)
    await expect(own_messages(page)).to_have_text(["As a visitor"])
    await expect(box(page)).to_have_value("A visitor's draft")
    await listed(page, ["As a visitor"])
    await expect(own_messages(left_open)).to_have_text(["As a visitor"])
    kept = await stored(page)
    assert "Secret" not in kept and "approved" not in kept

    await log_in(page, daphne, "manager")
    await reload(page)
    await expect(own_messages(page)).to_have_text(["Secret: refund ORD-47"])
    await expect(button(page, "Approve")).to_be_enabled()
    await listed(page, ["Secret: refund ORD-47"])


async def test_a_tab_that_finds_its_user_logged_out_shows_nothing_more(page, daphne):
    await log_in(page, daphne, "deputy")
    await visit(page, daphne.url)
    await talk(page, "Secret")
    await box(page).fill("Secret draft")
    await listed(page, ["Secret"])
    await log_out(page, daphne)
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    await expect(page.locator(".status")).to_have_text("Not signed in")
    assert "Secret" not in await page.locator(".frame").text_content()
    await expect(box(page)).to_have_value("")


async def test_what_release_0_1_0_stored_opens_is_sent_and_is_listed(page, daphne):
    async with daphne.tab("/ws/refund/") as released:
        await released.say("Before the upgrade")
    await visit(page, daphne.url)
    await page.evaluate(
        "([key, ids, outbox]) => (localStorage.setItem(key, ids), sessionStorage.setItem(key, outbox))",
        [
            KEY,
            json.dumps({"userId": released.user_id, "conversationId": released.conversation_id}),
            json.dumps([{"id": "msg-1", "text": "Unsent"}]),
        ],
    )
    await reload(page)
    await expect(own_messages(page)).to_have_text(["Before the upgrade", "Unsent"])
    await expect(page.locator(".item.user").last).to_have_attribute("data-state", "sent")
    await start_afresh(page)
    await listed(page, ["Before the upgrade"])


@pytest.mark.slow
async def test_against_a_server_without_extensions_it_keeps_its_place_and_offers_no_more(page, daphne):
    await page.add_init_script(ASK_FOR_NO_EXTENSIONS)
    await visit(page, daphne.url)
    await talk(page, "As a visitor")
    await expect(button(page, "Conversations")).to_be_hidden()
    await expect(button(page, "Attach a file")).to_be_hidden()
    await log_in(page, daphne, "admin")
    await reload(page)
    await box(page).fill("Secret draft")
    await log_out(page, daphne)
    await reload(page)
    await expect(own_messages(page)).to_have_text(["As a visitor"])
    assert "Secret" not in await stored(page)
    await expect(page.locator(".error")).to_be_empty()


async def test_a_copy_of_the_client_alone_lists_and_opens_with_no_storage(page, daphne):
    await page.route("**/copied/*", lambda route: route.fulfill(path=STATIC / "mekik/client.js"))
    await page.goto(f"{daphne.url}/static/shop/care-guide.txt")
    found = await page.evaluate(
        """async () => {
            const { MekikClient } = await import("/copied/mekik.js");
            const client = new MekikClient("/ws/", { storageKey: null });
            const until = async (isDone) => { while (!isDone()) await new Promise(requestAnimationFrame); };
            const settled = () => until(() => client.status === "open" && !client.outbox.length);
            client.connect();
            client.send("First");
            await settled();
            client.open("conv-of-nobody");
            await settled();
            const replaced = client.conversationId !== "conv-of-nobody";
            const conversations = await client.listConversations();
            const said = [];
            client.addEventListener("frame", ({ detail: { frame, history } }) => {
                if (frame.from === "user") said.push([frame.data.text, history]);
            });
            client.open(conversations[0].id);
            await settled();
            return [replaced, conversations.map(({ title }) => title), said, localStorage.length];
        }"""
    )
    assert found == [True, ["First"], [["First", True]], 0]
