"""The transcript and its components claim only what happened, live and after a reload."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.browser.customer import new_tab, reload_shows_the_same, suggestion, visit
from tests.browser.scripted import button, say

pytestmark = pytest.mark.asyncio(loop_scope="session")

STOPPABLE, STOREFRONT = "/examples/routed-desk/", "/examples/storefront/"


async def double_click_slowly(page, target, between):
    """The second click comes once the server has dealt with the first, as it does when a person clicks."""
    await target.hover()
    await page.mouse.down()
    await page.mouse.up()
    await between()
    await expect(button(page, "Stop")).to_be_hidden()
    await target.hover()
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)


async def reconnect(page):
    await page.locator("mekik-chat").evaluate("({client}) => client.connect()")
    await expect(page.locator(".status")).to_have_text("Online")


async def test_a_stopped_turn_says_whether_the_refund_was_made(page, daphne):
    await visit(page, daphne.url + STOPPABLE)
    done = "Already done, and not undone: "
    for point, reached, lines in [
        ("the start", "Answered: Approve", ["No action was reported after the answer."]),
        ("the check", "check_cardIn progress", [done + "check_card", "Not run: refund_order"]),
        (
            "the bank",
            "refund_orderIn progress",
            ["Cut off, so it may or may not have happened: refund_order"],
        ),
        ("the reply", "Done. I've refunded 49.00", [done + "refund_order"]),
    ]:
        await say(page, f"refund, stop at {point}")
        await button(page, "Approve").click()
        await expect(page.locator(".item").last).to_contain_text(reached)
        await button(page, "Stop").click()
        await expect(page.locator(".item").last.locator("p")).to_have_text(
            ["This reply was stopped.", *lines]
        )
    refunds = page.locator(".trace summary", has_text="refund_order").locator("span")
    await expect(refunds).to_have_text(["Not run", "Stopped", "Done"])
    await expect(page.locator(".bubble strong")).to_have_text(["49.00"])
    await expect(page.locator("[aria-live=polite]")).to_contain_text("This reply was stopped.")
    await reload_shows_the_same(page)

    await reconnect(page)
    await say(page, "a whole reply keeps its **marks")
    await expect(page.locator(".bot .bubble").last).to_have_text("a whole reply keeps its **marks")
    await expect(page.locator(".stop-note")).to_have_count(4)


async def test_a_tab_whose_answer_lost_says_what_was_decided(page, daphne):
    await visit(page, daphne.url + STOPPABLE)
    await say(page, "refund, stop at the reply")
    await expect(button(page, "Approve")).to_be_visible()
    slow = await new_tab(page)
    await slow.evaluate(
        """() => {
            const { send } = WebSocket.prototype;
            WebSocket.prototype.send = function (frame) {
                if (frame.includes('"resume"')) window.arrive = () => send.call(this, frame);
                else send.call(this, frame);
            };
            document.querySelector("mekik-chat").client.addEventListener("frame", ({ detail: { frame } }) => {
                if (frame.type === "error") document.title = frame.data.code;
            });
        }"""
    )
    await button(slow, "Reject").press("Enter")
    await expect(slow.locator(".outcome")).to_have_text("Sending your answer…")
    await button(page, "Approve").click()
    await expect(slow.locator(".bubble").last).to_contain_text("refunded")
    await slow.evaluate("arrive()")
    await expect(slow).to_have_title("busy")
    late = "Answered: Approve Your answer came too late, and was not used."
    await expect(slow.locator(".outcome")).to_have_text(late)
    await expect(slow.locator(".error")).to_be_empty()
    await expect(page.locator(".outcome")).to_have_text("Answered: Approve")


async def test_a_staff_question_says_which_way_it_was_decided(page, daphne):
    await visit(page, daphne.url)
    await say(page, "refund ORD-78")
    await say(page, "refund ORD-78")
    await expect(page.locator(".user .note")).to_have_text("Delivered")
    id = await page.locator("mekik-chat").evaluate("({client}) => client.conversationId")
    await asyncio.to_thread(
        daphne.site.python,
        f"""
import time
from django.contrib.auth.models import User
from demo_project.examples.refund import app
from mekik_django.models import Interrupt
manager = User.objects.create_superuser("boss")
asked = Interrupt.objects.filter(conversation_id={id!r}).order_by("pk")
for number, answer in enumerate([False, True]):
    while asked.count() <= number:
        time.sleep(0.02)
    app.answer({id!r}, {{asked[number].interrupt_id: answer}}, user=manager)
""",
    )
    await expect(page.locator(".outcome")).to_have_text(["Rejected by staff", "Approved by staff"])
    await expect(page.locator(".outcome .icon")).to_have_class(["icon icon-cross", "icon icon-check"])
    await expect(page.locator(".bubble").last).to_contain_text("in 3 to 5 days.")
    await reload_shows_the_same(page)

    await visit(page, daphne.url + STOPPABLE)
    await say(page, "deadline")
    await expect(page.locator(".outcome")).to_have_text("No answer in time. Taken as: Reject")


async def test_a_rating_follows_what_the_server_accepted(page, daphne):
    await visit(page, daphne.url + STOREFRONT)
    await suggestion(page, "Track my parcel").click()
    lit, thanks = (
        page.locator(".star.lit"),
        page.get_by_text("Thank you for the rating!").and_(page.locator(".bubble p")),
    )
    other = await new_tab(page)
    await double_click_slowly(page, button(page, "4 of 5 stars"), expect(thanks).to_be_visible)
    await expect(other.locator(".star.lit")).to_have_count(4)

    await say(page, "Order the mug")
    await expect(page.get_by_label("Your name")).to_be_visible()
    await button(page, "2 of 5 stars").click()
    await expect(page.locator(".refusal")).to_have_text("Not sent. An open request has to be answered first.")
    await expect(lit).to_have_count(4)
    await expect(thanks).to_have_count(1)
    await page.reload()
    await expect(lit).to_have_count(4)

    await button(page, "Cancel").click()
    await expect(page.locator(".alert").last).to_contain_text("Order cancelled")
    await expect(button(page, "Stop")).to_be_hidden()
    await button(page, "2 of 5 stars").click()
    await expect(lit).to_have_count(2)


async def test_a_form_is_sent_once_it_is_accepted_and_its_password_is_not_stored(page, daphne):
    await visit(page, daphne.url + STOPPABLE)
    await say(page, "sign up")
    name = page.get_by_label("text", exact=True)
    await name.fill("   ")
    await expect(name).to_have_js_property("validationMessage", "Enter more than spaces.")
    await name.fill("taken")
    await page.get_by_label("password").fill("hunter2")
    await button(page, "Submit").click()
    await expect(page.locator(".refusal")).to_have_text("Not sent. That name is taken.")
    await name.fill("ada")
    await button(page, "Submit").click()
    await expect(button(page, "Sent")).to_be_disabled()
    await expect(page.locator(".refusal")).to_have_count(0)
    await page.reload()
    await expect(button(page, "Sent")).to_be_disabled()
    await expect(name).to_have_value("ada")
    stored = str(daphne.site.sql("select lines from mekik_django_framebatch"))
    assert ('"ada"' in stored, "hunter2" in stored) == (True, False)


async def test_a_chip_is_chosen_only_if_its_message_was_stored_and_a_double_click_sends_once(page, daphne):
    await visit(page, daphne.url + STOREFRONT)
    transcript = page.locator(".transcript")
    await button(transcript, "Show the products").click()
    await double_click_slowly(
        page, button(page, "Order").nth(1), expect(button(page, "Cancel")).to_be_visible
    )
    await button(page, "Cancel").click()
    await double_click_slowly(
        page, suggestion(page, "Sales"), expect(page.locator(".table-card")).to_be_visible
    )
    await say(page, "order something")
    await button(page, "Stoneware mug, $14.00").dblclick()
    await expect(page.locator(".pause")).to_have_count(2)
    said = ["Show the products", "Order the lamp", "Sales", "order something", "Order the mug"]
    await expect(page.locator(".user .bubble")).to_have_text(said)
    await page.reload()
    await expect(page.locator(".chosen")).to_have_text(["Show the products", "Stoneware mug, $14.00"])


async def test_a_chip_whose_message_is_refused_can_be_pressed_again(page, server):
    await server.open()
    await server.message("buttons", {"buttons": [{"label": "Yes"}, {"label": "No"}]})
    await button(page, "Yes").click()
    await server.next()
    await expect(button(page, "No")).to_be_disabled()
    await server.send("error", data={"code": "rate_limited", "message": "slow down"})
    await expect(button(page, "No")).to_be_enabled()
    await expect(page.locator(".chosen")).to_have_count(0)


async def test_a_double_click_does_not_approve_the_next_question_too(page, daphne):
    await visit(page, daphne.url + STOPPABLE)
    await say(page, "twice")
    second = page.get_by_role("region", name="Refund the second?")
    await double_click_slowly(page, button(page, "Approve"), expect(second).to_be_visible)
    await button(second, "Reject").click()
    await expect(page.locator(".outcome")).to_have_text(["Answered: Approve", "Answered: Reject"])


async def test_an_old_card_does_not_rate_the_new_one_and_a_rating_plays_nothing_again(page, daphne):
    await visit(page, daphne.url + STOPPABLE)
    old, new = page.locator(".defined").first, page.locator(".defined").nth(1)
    await say(page, "track, stop at the stars")
    await expect(button(old, "Rate 1 of 5")).to_be_visible()
    await button(page, "Stop").click()
    await expect(page.locator(".stop-note")).to_be_visible()
    await say(page, "track")
    await expect(page.locator(".outcome")).to_have_text("Waiting for you")
    await button(old, "Rate 1 of 5").click()
    await expect(page.locator(".refusal")).to_have_text("Not sent. No longer waiting for an answer")

    await new.evaluate(
        """card => {
            window.drawn = [];
            const headline = (node) => node.firstChild.shadowRoot.querySelector("h3").textContent;
            new MutationObserver((changes) => {
                for (const { addedNodes } of changes) drawn.push(...[...addedNodes].map(headline));
            }).observe(card.closest(".item"), { childList: true });
        }"""
    )
    await button(new, "Rate 5 of 5").click()
    await expect(new.locator("footer")).to_contain_text("You rated it 5 of 5.")
    assert await page.evaluate("drawn") == ["Delivered"]


async def test_the_order_form_names_what_is_ordered_wants_a_name_and_can_be_cancelled(page, daphne):
    await visit(page, daphne.url + STOREFRONT)
    await say(page, "Order the lamp")
    await expect(page.locator(".pause dd")).to_have_text(["Dome lamp", "$89.00"])
    await page.locator("mekik-chat").evaluate(
        """({client}) => client.answer([...client.pending.keys()][0], {name: "   "})"""
    )
    await expect(page.get_by_label("Your name")).to_have_accessible_description("This field is required.")
    await page.get_by_label("Your name").fill("Ada")
    await page.keyboard.press("Enter")
    await button(page.get_by_role("region", name="When should it arrive?"), "Cancel").click()
    await expect(page.locator(".alert")).to_have_text("Order cancelledNothing was ordered.")


async def test_a_messages_files_are_shown_live_in_another_tab_and_after_a_reload(page, daphne):
    await visit(page, daphne.url)
    photo = await page.screenshot(clip={"x": 0, "y": 0, "width": 120, "height": 80})
    other = await new_tab(page)
    await page.locator("input[type=file]").set_input_files(
        [
            {"name": "dent.png", "mimeType": "image/png", "buffer": photo},
            {"name": "<b>bill.pdf", "mimeType": "application/pdf", "buffer": b"%PDF-1.4\n" + b" " * 1991},
        ]
    )
    await button(page, "Send").click()

    async def shows_both(tab):
        await expect(tab.locator(".user").get_by_alt_text("dent.png")).to_have_js_property(
            "naturalWidth", 120
        )
        bill = tab.locator(".user a.attachment")
        await expect(bill).to_have_text("<b>bill.pdf2 kB")
        assert (await (await tab.request.get(await bill.get_attribute("href"))).body()).startswith(b"%PDF")
        await expect(tab.locator(".user .bubble")).to_have_count(0)

    await shows_both(page)
    await shows_both(other)
    await page.reload()
    await shows_both(page)


@pytest.mark.slow
async def test_the_examples_with_a_model_show_their_amounts(page, daphne):
    await visit(page, daphne.url + "/examples/langgraph-agent/")
    await say(page, "Refund ORD-42")
    await expect(page.locator(".pause .amount")).to_have_text("€249.90")

    await visit(page, daphne.url + "/examples/sql-agent/")
    await suggestion(page, "Sales by month").click()
    await expect(page.locator("td:first-child")).to_have_text([f"2025-0{month}" for month in range(1, 7)])
    january = sum((1 + day * day % 7) * [249.9, 34, 79.5, 119, 649][day % 5] for day in range(31))
    await expect(page.locator("td:last-child").first).to_have_text(f"€{january:,.2f}")
