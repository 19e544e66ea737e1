"""The demo's pages against a real daphne."""

import asyncio

import pytest
from playwright.async_api import expect

from mekik_django.mekik import genui, messages
from tests.browser.customer import forgive, reload_shows_the_same, suggestion, visit, visit_extra
from tests.browser.scripted import button, say

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_the_storefront_shows_every_component_and_message_kind(page, daphne):
    await visit(page, f"{daphne.url}/examples/storefront/")
    await page.locator(".transcript").get_by_text("Show the products").click()
    for text in ("Kettle care", "Sales", "Track my parcel"):
        await suggestion(page, text).click()
    await button(page, "4 of 5 stars").click()
    await expect(page.locator(".bubble").last).to_have_text("Thank you for the rating!")
    await say(page, "<b>hm</b>")
    await expect(page.locator(".user .bubble").last).to_have_text("<b>hm</b>")
    await button(page, "Order").nth(1).click()
    await page.get_by_label("Your name").fill("<i>Ada</i>")
    await page.keyboard.press("Enter")
    await page.get_by_label("Delivery day").fill("2099-01-02")
    await button(page, "Choose").click()
    await expect(page.locator(".alert").last).to_contain_text("For <i>Ada</i>, on 2099-01-02.")

    shown = await page.locator(".rendered").evaluate_all("all => all.map(({dataset}) => dataset.name)")
    assert set(shown) == {getattr(kinds, name).name for kinds in (genui, messages) for name in kinds.__all__}
    await expect(page.locator(".unknown")).to_have_count(0)
    await expect(page.locator(".skill")).to_have_text("kettle-careSkill loaded")
    await expect(page.locator("video")).to_have_js_property("videoWidth", 480)
    await reload_shows_the_same(page)
    await expect(page.get_by_label("Your name")).to_have_value("<i>Ada</i>")
    await expect(page.get_by_label("Your name")).to_be_disabled()


async def test_a_client_tool_answers_from_the_browser(page, daphne):
    await visit(page, f"{daphne.url}/examples/storefront/")
    await suggestion(page, "My time zone").click()
    await expect(page.locator(".bubble").last).to_contain_text("Your browser is set to Europe/Istanbul")
    await expect(page.locator(".trace summary")).to_have_text(["get_time_zoneDone"])
    await expect(page.locator(".pause")).to_be_hidden()


async def test_the_delivery_card_updates_in_place_and_waits_for_a_rating(page, daphne):
    await visit(page, f"{daphne.url}/examples/server-components/")
    await suggestion(page, "Track my kettle").click()
    await expect(page.locator(".outcome")).to_have_text("Waiting for you")
    await reload_shows_the_same(page)
    await button(page, "Rate 5 of 5").press("Enter")
    await expect(page.locator(".bubble").last).to_contain_text("Thank you!")
    await expect(page.locator(".defined h3")).to_have_text(["Delivered"])
    await expect(page.locator(".defined footer")).to_contain_text("You rated it 5 of 5.")
    await button(page, "Get a receipt").click()
    await expect(page.locator(".table-card")).to_contain_text("Receipt for PKG-2041")


async def test_a_refund_is_approved_after_a_reload_and_another_tab_follows(page, daphne):
    await visit(page, daphne.url)
    await say(page, "refund ORD-42")
    await expect(button(page, "Approve")).to_be_enabled()
    await reload_shows_the_same(page)
    other = await page.context.new_page()
    await visit(other, daphne.url)
    await button(page, "Approve").click()
    for tab in (page, other):
        await expect(tab.locator(".bubble").last).to_contain_text("in 3 to 5 days.")
        await expect(tab.locator(".outcome")).to_have_text("Answered: Approve")
        await expect(tab.locator(".order")).to_have_count(1)
    assert daphne.site.sql("select count(*) from shop_refund") == [(1,)]


async def test_a_staff_decision_offers_the_customer_no_way_to_approve(page, daphne):
    await visit(page, daphne.url)
    await say(page, "refund ORD-77")
    await expect(page.locator(".outcome")).to_have_text("Waiting for staff")
    await expect(page.locator(".pause button")).to_have_text(["Withdraw"])
    await say(page, "approve")
    await expect(page.locator(".user .note")).to_have_text("Delivered")
    await expect(page.locator(".outcome")).to_have_text("Waiting for staff")
    await reload_shows_the_same(page)


async def test_without_a_queue_a_message_during_a_pause_is_refused(page, daphne):
    await visit_extra(page, daphne)
    await say(page, "decide")
    await expect(button(page, "Approve")).to_be_visible()
    await say(page, "approve")
    await expect(page.locator(".user .note")).to_contain_text("Not sent. An open request has to be answered")


async def test_a_customer_over_budget_is_shown_the_sentence(page, daphne):
    await visit_extra(page, daphne, "/ws/spent/")
    await say(page, "hello")
    await expect(page.locator(".user .note")).to_contain_text("Not sent. That is <b>all</b> for today.")


async def test_a_django_form_shows_its_errors_and_keeps_what_was_typed(page, daphne):
    await visit_extra(page, daphne)
    await say(page, "form")
    await page.get_by_label("Reason").select_option("Late")
    await page.get_by_label("Amount").fill("100.5")
    await page.get_by_label("Notes").fill("Sorry")
    await page.get_by_label("Collect").check()
    await button(page, "Submit").click()
    await expect(page.get_by_label("Amount")).to_have_accessible_description("That is more than you paid.")
    await expect(page.get_by_label("Amount")).to_be_focused()
    await page.get_by_label("Amount").fill("12.5")
    await page.keyboard.press("Enter")
    await expect(page.locator(".bubble").last).to_have_text("late 12.5 Sorry True")


@pytest.mark.parametrize(
    ("text", "yes", "no", "replies"),
    [
        ("decide", "Approve", "Reject", ["approved 12.5", "rejected None"]),
        ("buttons", "Send", "Never mind", ["True 12.5", "Never mind"]),
    ],
)
async def test_the_buttons_of_a_pause_send_its_form(page, daphne, text, yes, no, replies):
    await visit_extra(page, daphne)
    pause = page.locator(".pause").last
    await say(page, text)
    await expect(pause.get_by_role("button")).to_have_text([yes, no])
    await pause.get_by_label("Reason").select_option("Late")
    await pause.get_by_label("Amount").fill("100.5")
    await button(pause, yes).click()
    await expect(pause.get_by_label("Amount")).to_have_accessible_description("That is more than you paid.")
    await pause.get_by_label("Amount").fill("12.5")
    await button(pause, yes).click()
    await expect(page.locator(".bubble").last).to_have_text(replies[0])
    await expect(pause.locator(".outcome")).to_have_text(f"Answered: {yes}")
    await expect(pause.get_by_label("Amount")).to_have_value("12.5")

    await say(page, text)
    await expect(page.locator(".pause")).to_have_count(2)
    await pause.get_by_label("Amount").fill("")
    await button(pause, no).click()
    await expect(page.locator(".bubble").last).to_have_text(replies[1])
    await expect(pause.locator(".outcome")).to_have_text(f"Answered: {no}")


async def test_a_form_keeps_its_submit_beside_a_button_that_only_cancels(page, daphne):
    await visit_extra(page, daphne)
    await say(page, "cancellable")
    await expect(page.locator(".pause").get_by_role("button")).to_have_text(["Submit", "Never mind"])


async def test_a_stream_survives_a_killed_server_and_so_does_a_message_typed_meanwhile(page, daphne, console):
    await visit_extra(page, daphne)
    await say(page, "count")
    await expect(page.locator(".bot .bubble")).to_have_text("one two")
    daphne.kill()
    await expect(page.locator(".status")).to_have_text("Reconnecting…")
    await say(page, "form")
    (daphne.site.folder / "go-on").touch()
    # This saves waiting for the dead process's lease to run out.
    daphne.site.sql("update mekik_django_conversation set due = 1 where app = 'extra' and state = 'running'")
    await asyncio.to_thread(daphne.start)
    await expect(page.get_by_label("Amount")).to_be_visible(timeout=60_000)
    await expect(page.locator(".bubble")).to_have_text(["count", "one two three four", "form"])
    await expect(page.locator(".order")).to_have_count(1)
    forgive(console, "WebSocket connection to")


async def test_the_client_works_without_the_widget(page, daphne):
    await visit(page, daphne.url)
    reply = await page.evaluate(
        """async () => {
            const { MekikClient } = await import("/static/mekik/client.js");
            const client = new MekikClient("/ws/", { storageKey: null });
            client.connect();
            client.send("refund ORD-1234");
            return new Promise((resolve) => client.addEventListener("frame", ({ detail: { frame } }) => {
                if (frame.type === "text" && frame.seq > 1) resolve(frame.data.text);
            }));
        }"""
    )
    assert reply.startswith("I can't find ORD-1234.")


async def test_an_ask_is_answered_in_its_field_or_in_the_composer(page, daphne):
    await visit_extra(page, daphne)
    await say(page, "weather")
    await page.get_by_role("textbox", name="Which city?").fill("Oslo")
    await button(page, "Answer").click()
    await expect(page.locator(".bubble").last).to_contain_text("Weather for Oslo.")
    await say(page, "weather")
    await expect(button(page, "Answer")).to_be_visible()
    await say(page, "Rome")
    await expect(page.locator(".bubble").last).to_contain_text("Weather for Rome.")
    await expect(page.locator(".user .bubble")).to_have_text(["weather", "Oslo", "weather", "Rome"])
    await expect(button(page, "Approve")).to_have_count(0)


async def test_the_customer_withdraws_a_request_that_waits_for_staff(page, daphne):
    await visit(page, daphne.url)
    await say(page, "refund ORD-78")
    await button(page, "Withdraw").click()
    await expect(page.locator(".outcome")).to_have_text("Withdrawn")
    await expect(page.locator(".bubble").last).to_contain_text("ORD-78 stays as it is.")
    await reload_shows_the_same(page)
