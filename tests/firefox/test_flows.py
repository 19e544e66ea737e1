"""What a customer mostly does, in Firefox, against the demo under daphne."""

import pytest

from tests.browser import test_markdown as markdown
from tests.firefox.driver import ENTER
from tests.probes.support import refunds
from tests.servers import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="session")]


async def say(window, text):
    await window.type(".composer textarea", text + ENTER)


async def test_a_chat_and_its_approval_survive_a_reload_and_refund_once(window, site):
    await say(window, "Hello")
    await window.find(".bot .bubble", "Open orders")
    await say(window, "Refund ORD-42")
    await window.find(".pause button", "Approve")
    await window.reload()
    await window.click(".pause button", "Approve")
    await window.find(".bot .bubble", "3 to 5 days.")
    await window.reload()
    await window.find(".bot .bubble strong", "249.90 EUR")
    assert await window.texts(".user .bubble") == ["Hello", "Refund ORD-42"]
    assert await window.texts(".pause button") == []
    assert refunds(site, "ORD-42") == [249.9]


async def test_markdown_comes_out_as_in_chromium(window):
    draw = f"""async (sources) => {{
        const {{ markdown }} = await import("/static/mekik/markdown.js");
        return ({markdown.HTML})(sources.map(markdown));
    }}"""
    assert await window.evaluate(draw, list(markdown.WRITTEN)) == list(markdown.WRITTEN.values())


async def test_an_earlier_conversation_is_opened_again_and_answered(window, site):
    await say(window, "Refund ORD-43")
    await window.find(".pause button", "Approve")
    await window.click("header button", "New conversation")
    await say(window, "Hello")
    await window.find(".bot .bubble", "Open orders")
    assert await window.texts(".user .bubble") == ["Hello"]
    await window.click("header button", "Conversations")
    await window.find(".conversations .subject", "Hello")
    await window.click(".conversations button", "Waiting for you")
    await window.click(".pause button", "Approve")
    await window.find(".bot .bubble", "3 to 5 days.")
    await window.reload()
    await window.find(".bot .bubble", "3 to 5 days.")
    assert await window.texts(".user .bubble") == ["Refund ORD-43"]
    assert refunds(site, "ORD-43") == [34]


async def test_a_photo_is_sent_and_shown_after_a_reload(window):
    await window.pick(ROOT / "docs" / "images" / "inbox.png")
    await window.find(".uploads li img")
    await say(window, "It came broken")
    await window.find(".bot .bubble", "Open orders")
    await window.reload()
    await window.find(".user img")
    width = """async () => {
        const picture = document.querySelector("mekik-chat").shadowRoot.querySelector(".user img");
        await picture.decode();
        return picture.naturalWidth;
    }"""
    assert await window.evaluate(width) > 100
    assert await window.texts(".uploads li") == []
