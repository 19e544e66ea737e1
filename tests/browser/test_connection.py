"""The widget when the connection or the server misbehaves."""

import pytest
from playwright.async_api import expect

from tests.browser.customer import box, client
from tests.browser.scripted import button, say

pytestmark = pytest.mark.asyncio(loop_scope="session")

EXTENSIONS = ["receipts", "queue", "withdraw", "conversations", "heartbeat", "uploads", "runs", "events"]
HELLO = {"type": "hello", "userId": "user-1", "extensions": EXTENSIONS}


async def test_an_unconfirmed_message_is_sent_again_under_its_id_until_it_is_replayed(page, server):
    await server.open()
    await server.message("text", {"text": "Hello"})
    await say(page, "refund")
    first = await server.next()
    await server.socket.close(4500)
    hello = await server.welcome()
    assert hello == {**HELLO, "conversationId": "conv-1", "watermark": 1}
    assert await server.next() == first

    await page.reload()
    assert (await server.welcome(watermark=2))["watermark"] == 0
    server.seq = 0
    await server.message("text", {"text": "Hello"})
    await server.message("text", {"text": "refund"}, sender="user", id=first["id"])
    await say(page, "next")
    assert (await server.next())["data"] == {"text": "next"}
    await expect(page.locator(".bubble")).to_have_text(["Hello", "refund", "next"])


async def test_busy_holds_a_message_until_a_known_turn_ends_and_is_otherwise_shown(page, server):
    busy = {"code": "busy", "message": "a run is already in flight"}
    await server.open()
    await say(page, "hello")
    first = await server.next()
    await server.run("started")
    await server.send("error", data=busy)
    await expect(page.locator(".user .note")).to_have_text("Waiting to send")
    await server.run("finished")
    assert await server.next() == first

    await server.send("error", data=busy)
    await expect(page.locator(".user .note")).to_contain_text("Not sent. The assistant is still working.")
    await button(page, "Try again").click()
    assert await server.next() == first


async def test_a_message_typed_during_a_turn_waits_for_its_end_and_stop_aborts(page, server):
    await server.open()
    await say(page, "one")
    await server.next()
    server.seq += 1
    await server.run("started")
    await server.store("tool_call", data={"id": "t", "name": "slow", "status": "running"})
    await say(page, "two")
    await server.text("Working on one")
    await expect(page.get_by_text("Waiting to send")).to_be_visible()
    await button(page, "Stop").click()
    assert await server.next() == {"type": "abort"}
    await server.run("aborted")
    assert (await server.next())["data"] == {"text": "two"}
    await expect(page.locator(".bubble")).to_have_text(["one", "Working on one", "two"])
    await expect(page.locator(".trace summary")).to_have_text("slowStopped")
    await expect(button(page, "Stop")).to_be_hidden()


async def test_it_backs_off_and_stops_for_good_after_4401(page, server):
    await page.add_init_script(
        """window.delays = [];
        Math.random = () => 1;
        const wait = setTimeout;
        window.setTimeout = (run, ms) => (delays.push(ms), wait(run, 0));"""
    )
    await server.open()
    for code in (4408, 4429, 4500):
        await server.socket.close(code)
        await server.welcome()
    await server.socket.close(4401)
    await expect(page.locator(".error")).to_have_text("Sign in and reload the page to continue.")
    await expect(page.locator(".composer textarea")).to_be_disabled()
    assert await page.evaluate("delays") == [400, 800, 1600]
    assert server.connections == 4


async def test_after_4429_it_says_why_tries_again_and_keeps_an_answer(page, server):
    await server.open()
    await server.pause("a", payload="Refund?")
    await button(page, "Approve").click()
    answer = await server.next()
    await server.socket.close(4500)
    assert (await server.next())["type"] == "hello"
    await server.send("error", data={"code": "rate_limited", "message": "100 sockets open already"})
    await server.socket.close(4429)
    await expect(page.locator(".error")).to_contain_text("Too many chats or messages at once.")
    await server.welcome(pending=[{"id": "a", "data": {"payload": "Refund?"}}])
    assert await server.next() == answer
    await expect(page.locator(".error")).to_be_empty()


@pytest.mark.parametrize("key", ["params", "args"])
async def test_an_agents_approval_shows_its_form_or_its_arguments_and_folds_the_call_away(page, server, key):
    await server.open()
    call = {"tool": "refund_order", key: {"order_id": "ORD-42"}}
    form = {"component": "approval-form", "props": {"amount": 20}}
    await server.pause("a", payload={"title": "With a form?", **call}, ui=form)
    await server.pause("b", payload={"title": "Without?", **call})
    with_form, without = (page.get_by_role("region", name=name) for name in ("With a form?", "Without?"))
    await expect(without.locator(".facts > *")).to_have_text(["Order id", "ORD-42"])
    await expect(with_form.get_by_text("ORD-42")).to_be_hidden()
    await with_form.get_by_text("refund_order").click()
    await expect(with_form.get_by_text("ORD-42")).to_be_visible()


async def test_a_deleted_conversation_and_the_button_both_start_afresh(page, server):
    await server.open()
    for start_afresh in (lambda: server.socket.close(4404), button(page, "New conversation").click):
        await server.message("text", {"text": "Old news"})
        await expect(page.locator(".bubble")).to_have_text(["Old news"])
        await start_afresh()
        server.seq = 0
        assert await server.welcome() == {**HELLO, "watermark": 0}
        await expect(page.locator(".bubble")).to_have_count(0)


async def test_what_one_user_left_unsent_is_not_sent_as_the_next(page, server):
    await server.open()
    await say(page, "private")
    await server.next()
    await page.reload()
    await server.welcome(userId="user-2", conversationId="conv-2")
    await say(page, "mine")
    assert (await server.next())["data"] == {"text": "mine"}
    await expect(page.locator(".bubble")).to_have_text(["mine"])


async def test_a_message_sent_before_the_first_welcome_after_a_login_is_not_lost(page, server):
    await server.open()
    await say(page, "private")
    await server.next()
    await page.reload()
    await say(page, "early")
    await server.welcome(userId="user-2", conversationId="conv-2")
    assert (await server.next())["data"] == {"text": "early"}
    await expect(page.locator(".bubble")).to_have_text(["early"])


async def test_pauses_are_answered_one_by_one_and_an_answer_outlives_its_socket(page, server):
    await server.open()
    yes = {"actions": [{"label": "Yes", "value": False}]}
    await server.pause("a", payload={"title": "First?"}, **yes)
    await server.pause("b", payload="Second?")
    await page.get_by_role("region", name="Second?").get_by_role("button", name="Cancel").click()
    assert await server.next() == {"type": "resume", "answers": {"b": "Cancel"}}
    await server.send("error", data={"code": "incomplete_resume", "message": "answer all open interrupts: a"})
    await button(page, "Yes").press("Enter")
    both = {"type": "resume", "answers": {"a": False, "b": "Cancel"}}
    assert await server.next() == both
    await expect(page.locator(".error")).to_be_empty()

    await server.socket.close(4500)
    await server.welcome(pending=[{"id": "a", "data": yes}, {"id": "b", "data": {}}])
    assert await server.next() == both
    for id, answer in both["answers"].items():
        await server.store("interrupt_resolved", id=id, data={"answer": answer})
    await expect(page.locator(".outcome")).to_have_text(["Answered: Yes", "Answered: Cancel"])


async def test_a_client_tool_runs_once_reports_its_failure_and_is_not_run_by_a_replay(page, server):
    hello = await server.open(
        """window.calls = [];
        chat.registerTool({name: "toast", mode: "notify", run: ({text}) => calls.push(text)});
        chat.registerTool({name: "locate", run() { calls.push("locate"); throw new Error("denied"); }});"""
    )
    assert hello["tools"] == [{"name": "toast", "mode": "notify"}, {"name": "locate"}]
    toast = {
        "type": "event",
        "name": "client_tool",
        "id": "t",
        "payload": {"name": "toast", "params": {"text": "hi"}},
    }
    await server.chunk(toast)
    await server.chunk(toast, stream="stream-2")
    await server.pause("p", tool={"name": "locate"})
    assert await server.next() == {"type": "resume", "answers": {"p": {"ok": False, "error": "denied"}}}
    assert await page.evaluate("calls") == ["hi", "locate"]

    await page.reload()
    await server.welcome(watermark=2)
    server.seq = 0
    await server.chunk(toast)
    await server.pause("p", tool={"name": "locate"})
    await server.settle()
    assert await page.evaluate("calls") == []


async def test_what_is_too_large_for_a_frame_is_refused_instead_of_being_sent_for_ever(page, server):
    await server.open('chat.registerTool({name: "dump", run: () => "é".repeat(600_000)})')
    await page.locator("mekik-chat").evaluate('chat => chat.send("\\0".repeat(200_000))')
    await expect(page.locator(".user .note")).to_contain_text("Not sent. That is too long to send.")
    await server.pause("p", tool={"name": "dump"})
    assert (await server.next())["answers"] == {
        "p": {"ok": False, "error": "the result is too large to send"}
    }


async def test_a_pages_token_function_is_asked_before_each_connection(page, server):
    hello = await server.open("let count = 0; chat.client.token = async () => `token-${++count}`")
    assert hello["token"] == "token-1"
    await server.socket.close(4500)
    assert (await server.welcome())["token"] == "token-2"


async def test_with_a_queue_a_message_goes_out_during_a_turn_and_only_its_receipt_delivers_it(page, server):
    await server.open(extensions=["receipts", "queue"])
    await server.run("started")
    await server.store("tool_call", data={"id": "t", "name": "refund", "status": "running"})
    await say(page, "it is broken")
    sent, own = await server.next(), page.locator(".item.user")
    server.seq += 1
    await server.run("finished")
    await server.run("started")
    await server.store("tool_call", data={"id": "u", "name": "ship", "status": "running"})
    await server.settle()
    await expect(own).to_have_attribute("data-state", "sending")
    await server.send("text_receipt", data={"id": sent["id"], "seq": server.seq + 1, "handling": "queued"})
    await expect(own.locator(".note")).to_have_text("Delivered")
    await expect(page.locator(".trace-item").last).to_contain_text("In progress")


async def test_a_bare_question_has_a_text_field_and_a_wait_shows_nothing(page, server):
    await server.open(extensions=["withdraw"])
    await server.pause("wait", event="waiting")
    await server.pause("staff", event="staff_decision")
    await server.pause("approve", payload={"title": "Refund?"})
    await server.pause("city", payload="Which city?")
    await expect(page.locator(".pause:visible")).to_have_count(3)
    await expect(page.locator(".pause input")).to_have_count(1)
    await expect(button(page, "Withdraw")).to_be_hidden()
    await page.get_by_role("textbox", name="Which city?").fill(" Oslo ")
    await page.keyboard.press("Enter")
    assert await server.next() == {"type": "resume", "answers": {"city": "Oslo"}}


@pytest.mark.parametrize("ending", ["withdrawn", "aborted"])
async def test_a_replay_keeps_a_queued_messages_turn_apart_from_the_one_that_was_cut_off(
    page, server, ending
):
    await server.open()
    await server.socket.close(4500)
    await server.welcome(watermark=5 if ending == "withdrawn" else 3)
    await server.ui("genui-text", {"content": "ORD-1"}, id="order")
    await server.store("text", id="m", data={"text": "And ORD-2?"}, handling="queued", **{"from": "user"})
    if ending == "withdrawn":
        await server.pause("staff", event="staff_decision")
        await server.store("interrupt_resolved", id="staff", data={"withdrawn": True, "aborted": True})
    await server.ui("genui-text", {"content": "ORD-2"}, stream="stream-2", id="order")
    await expect(page.locator(".rendered")).to_have_text(["ORD-1", "ORD-2"])


async def test_what_a_page_sends_on_reset_goes_to_the_conversation_that_is_opened(page, server):
    await server.open('chat.client.addEventListener("reset", () => chat.send("context"))')
    for move, id in ("open('conv-2')", "conv-2"), ("newConversation()", "conv-3"):
        await client(page, f"client.{move}")
        await server.welcome(conversationId=id)
        sent = await server.next()
        assert sent["data"] == {"text": "context"}
        await server.message("text", sent["data"], sender="user", id=sent["id"])
        await server.settle()
        server.seq = 0


async def test_two_tabs_of_a_first_visit_become_one_visitor(page, server):
    await server.open()
    await page.evaluate("localStorage.clear()")
    await page.reload()
    assert "userId" not in await server.next()
    slow = server.socket
    # Meanwhile, another tab gets the first welcome.
    await page.evaluate(
        """async () => {
            const { MekikClient } = await import("/static/mekik/client.js");
            new MekikClient("/ws/").connect();
        }"""
    )
    await server.welcome(userId="first", anonymous=True)
    await say(page, "early")
    await page.evaluate(
        "async () => { while (!localStorage.length) await new Promise(requestAnimationFrame); }"
    )
    server.socket = slow
    second = {
        "userId": "second",
        "conversationId": "conv-2",
        "anonymous": True,
        "watermark": 0,
        "pending": [],
    }
    await server.send("welcome", data=second)
    hello = await server.welcome(userId="first", conversationId="conv-3", anonymous=True)
    assert hello == {**HELLO, "userId": "first", "watermark": 0}
    assert (await server.next())["data"] == {"text": "early"}


async def test_a_message_never_goes_without_its_files_to_a_server_that_takes_none(page, server):
    """As in a deploy, when the socket comes back on a process of release 0.1.0."""
    await server.open()
    files = [{"id": "file-1", "name": "dent.pdf", "contentType": "application/pdf", "size": 9}]
    await client(page, f"client.close(), client.send('See this', {{files: {files}}}), client.send('Hello')")
    await client(page, "client.connect()")
    await server.welcome()
    assert (await server.next())["data"] == {"text": "Hello"}
    await expect(page.locator(".user .note")).to_contain_text("Not sent. This chat does not take files.")


async def test_the_second_click_of_a_double_click_withdraws_nothing(page, server):
    """The first may have opened the conversation, or answered the question before."""
    await server.open(extensions=["withdraw"])
    await server.pause("staff", payload="Refund?", event="staff_decision")
    await button(page, "Withdraw").hover()
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)
    await say(page, "Still there?")
    assert (await server.next())["type"] == "text"


async def test_a_draft_that_the_page_assigns_is_shown_and_sent(page, server):
    await server.open()
    await client(page, "client.draft = {text: 'About ORD-42', files: []}")
    assert await box(page).input_value() == "About ORD-42"
    await button(page, "Send").click()
    assert (await server.next())["data"] == {"text": "About ORD-42"}
