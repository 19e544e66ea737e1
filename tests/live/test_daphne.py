"""A real socket to a real daphne, on SQLite as `startproject` leaves it, with no channel layer."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from websockets.exceptions import ConnectionClosed

from tests.servers import bot_texts, of_type, outcome, streamed

APPROVED = {"approved": True}


def refunds(site, order):
    return site.sql("SELECT COUNT(*) FROM shop_refund WHERE order_id = ?", order)[0][0]


def add_orders(site, *ids):
    for id in ids:
        site.sql("INSERT INTO shop_order VALUES (?, 'Mug', 9, 'EUR', 'delivered')", id)


async def test_a_pause_survives_sigkill_and_refunds_once(site, server):
    async with server.tab() as first:
        frames = await first.say("please refund ord 42")
    assert outcome(frames) == "interrupted"
    [interrupt] = of_type(frames, "interrupt")
    server.restart()

    async with server.tab(again=first) as tab:
        assert tab.welcome["pending"] == [{"id": interrupt["id"], "data": interrupt["data"]}]
        assert interrupt["data"]["ui"]["component"] == "approval-form"
        frames = await tab.answer({interrupt["id"]: APPROVED})
    assert outcome(frames) == "finished"
    assert "refunded **249.90 EUR**" in streamed(frames)
    assert refunds(site, "ORD-42") == 1
    assert (site.folder / "calls").read_text().splitlines().count("get_order ORD-42") == 1


async def test_what_a_client_saw_replays_identically_after_sigkill_and_the_turn_finishes(server):
    async with server.tab("/act/") as first:
        await first.start("stream 400")
        await first.until_seq(40)
        server.kill()
        with pytest.raises(ConnectionClosed):
            await first.until_end()
    server.start()

    async with server.tab("/act/", again=first) as tab:
        frames = await tab.until_end()
    assert tab.stored[1 : len(first.stored) + 1] == first.stored
    assert [frame["seq"] for frame in tab.stored] == list(range(1, len(tab.stored) + 1))
    assert (outcome(frames), bot_texts(frames)) == ("finished", ["echo stream 400"])


async def test_100_turns_back_to_back(server):
    async with server.tab("/act/") as tab:
        for number in range(100):
            frames = await tab.say(f"turn {number}")
            assert (outcome(frames), bot_texts(frames)) == ("finished", [f"echo turn {number}"])


async def test_an_error_an_abort_and_a_silent_turn_leave_the_next_message_its_own_answer(server):
    async with server.tab("/act/") as tab:
        frames = await tab.say("fail")
        assert outcome(frames) == "error"
        [warning] = bot_texts(frames)
        assert warning.startswith("⚠️ act: something went wrong (reference ")
        assert f"Error {warning[-13:-1]} in {tab.conversation_id}" in server.log.read_text()
        assert bot_texts(await tab.say("one")) == ["echo one"]

        assert outcome(await asyncio.wait_for(tab.say("quiet"), 30)) == "finished"
        assert bot_texts(tab.frames)[-1] == "echo one"
        assert bot_texts(tab.frames).count("echo one") == 1

        await tab.start("hang")
        assert outcome(await tab.say("too soon")) == "busy"
        await tab.send({"type": "abort"})
        assert outcome(await tab.until_end()) == "aborted"
        assert bot_texts(await tab.say("two")) == ["echo two"]


async def test_eight_tabs_that_join_during_a_stream_get_every_frame_once_in_order(server):
    async with server.tab("/act/") as first, AsyncExitStack() as stack:
        await first.start("stream 1500")
        tabs = []
        for number in range(8):
            await first.until_seq(5 * (number + 1))
            tabs.append(await stack.enter_async_context(server.tab("/act/", again=first)))
        await first.until_end()
        for tab in tabs:
            await tab.until_end()
            assert tab.stored[1:] == first.stored
            assert tab.stored[0]["data"] == {"text": "stream 1500"}
            assert [frame["data"]["status"] for frame in of_type(tab.frames, "run")] == [
                "started",
                "finished",
            ]
    assert streamed(first.frames) == "".join(f"{number} " for number in range(1500))
    assert [frame["seq"] for frame in first.stored] == list(range(2, len(first.stored) + 2))


async def test_six_tabs_approving_at_once_refund_once(site, server):
    add_orders(site, "ORD-600")
    async with server.tab() as first, AsyncExitStack() as stack:
        [interrupt] = of_type(await first.say("refund ORD-600"), "interrupt")
        tabs = [await stack.enter_async_context(server.tab(again=first)) for _ in range(6)]
        results = await asyncio.gather(*(tab.answer({interrupt["id"]: APPROVED}) for tab in tabs))
        frames = await first.until_end()
    assert [outcome(result) for result in results].count("finished") >= 1
    assert len(of_type(frames, "interrupt_resolved")) == 1
    assert [trace["data"]["status"] for trace in of_type(frames, "tool_call")] == ["running", "completed"]
    assert refunds(site, "ORD-600") == 1


async def test_an_old_interrupt_id_does_not_approve_the_next_refund(site, server):
    add_orders(site, "ORD-701", "ORD-702")
    async with server.tab() as tab:
        [old] = of_type(await tab.say("refund ORD-701"), "interrupt")
        await tab.answer({old["id"]: APPROVED})
        [new] = of_type(await tab.say("refund ORD-702"), "interrupt")
        assert (old["id"], new["id"]) == ("refund:decision#0", "refund:decision#0~2")
        assert outcome(await tab.answer({old["id"]: APPROVED})) == "incomplete_resume"
        assert outcome(await tab.answer({new["id"]: {"approved": "false"}})) == "invalid_answer"
        assert outcome(await tab.answer({new["id"]: {"approved": False}})) == "finished"
    assert (refunds(site, "ORD-701"), refunds(site, "ORD-702")) == (1, 0)


@pytest.mark.parametrize("bad", ["{", "[]", '{"type":"nope"}', '{"type":"text"}', b"\x00"])
async def test_a_malformed_frame_draws_one_bad_request(server, bad):
    async with server.tab("/act/") as tab:
        await tab.websocket.send(bad)
        assert outcome([await tab.receive()]) == "bad_request"
        frames = await tab.say("on")
    assert [frame["type"] for frame in frames] == ["run", "text", "run"]


async def test_a_blocked_tool_delays_no_other_conversation(site, server):
    async with server.tab("/act/") as blocked, server.tab("/act/") as other:
        await blocked.start("block gate")
        await blocked.until(lambda frame: frame["type"] == "tool_call")
        assert outcome(await other.say("write other")) == "finished"
        # Longer than the lease, which must be renewed meanwhile.
        await asyncio.sleep(3)
        (site.folder / "gate").touch()
        frames = await blocked.until_end()
    assert [trace["data"]["status"] for trace in of_type(frames, "tool_call")] == ["completed"]
    assert bot_texts(frames) == ["released"]


async def test_a_turn_goes_on_when_its_socket_closes(site, server):
    async with server.tab("/act/") as first:
        await first.start("block left")
        await first.until(lambda frame: frame["type"] == "tool_call")
    (site.folder / "left").touch()
    async with server.tab("/act/", again=first) as tab:
        await tab.until(lambda frame: frame.get("from") == "bot")
    assert bot_texts(tab.frames) == ["released"]


async def test_60_conversations_write_at_once(site, server):
    async def converse(number):
        async with server.tab("/act/") as tab:
            return outcome(await tab.say(f"write m{number}"))

    assert await asyncio.gather(*map(converse, range(60))) == ["finished"] * 60
    assert site.sql("SELECT COUNT(*) FROM shop_order WHERE id LIKE 'W-m%'") == [(180,)]
    assert "locked" not in server.log.read_text()


def log_in(site, name):
    key = site.python(
        "from django.contrib.auth.models import User; from django.test import Client\n"
        f"client = Client(); client.force_login(User.objects.create_user({name!r}))\n"
        "print(client.session.session_key)"
    )
    return key, {"Cookie": f"sessionid={key}"}


async def test_a_session_counts_from_the_sites_own_origin_until_logout(site, server):
    key, cookie = log_in(site, "ada")
    async with server.socket("/members/", {**cookie, "Origin": "https://other.example"}) as foreign:
        await foreign.send('{"type":"hello"}')
        assert json.loads(await foreign.recv())["data"]["code"] == "unauthorized"
        await foreign.wait_closed()
    assert foreign.close_code == 4401

    async with server.tab("/members/", headers={**cookie, "Origin": server.url}, userId="someone") as tab:
        assert [(int(tab.user_id),)] == site.sql("SELECT id FROM auth_user WHERE username = 'ada'")
        assert outcome(await tab.say("hi")) == "finished"
        site.sql("DELETE FROM django_session WHERE session_key = ?", key)
        assert outcome([await tab.receive()]) == "unauthorized"
        await tab.websocket.wait_closed()
    assert tab.websocket.close_code == 4401
