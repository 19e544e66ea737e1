import json

import pytest

from tests.doors.callers import failure, request
from tests.servers import outcome

ASK, BESIDE = "act:interrupt#0", "beside:interrupt#0"
ELICITS = {"elicitation": {"form": {}}}


def summary(result):
    return result["structuredContent"]["status"], result["content"][0]["text"], result.get("isError", False)


async def elicit(caller, text, asked=None, capabilities=ELICITS, **responses):
    again = {"requestState": asked["requestState"], "inputResponses": {ASK: responses}} if asked else {}
    return await caller.stateless(
        "tools/call", capabilities, name="desk", arguments={"message": text}, **again
    )


async def test_a_call_is_a_turn_of_a_conversation_that_a_socket_can_continue(caller, server):
    result = await caller.talk("hi")
    conversation = result["structuredContent"]["conversationId"]
    as_text = json.dumps(result["structuredContent"], separators=(",", ":"))
    assert result == {
        "content": [{"type": "text", "text": "echo hi"}, {"type": "text", "text": as_text}],
        "structuredContent": {
            "conversationId": conversation,
            "status": "finished",
            "reply": "echo hi",
            "pending": [],
            "toolCalls": [],
            "skills": [],
        },
    }
    quiet = await caller.talk("quiet", conversationId=conversation)
    assert (quiet["structuredContent"]["conversationId"], summary(quiet)[1]) == (conversation, "(no reply)")
    async with server.tab(userId="mcp", conversationId=conversation) as tab:
        assert (tab.conversation_id, outcome(await tab.say("more"))) == (conversation, "finished")


async def test_a_failure_is_a_result_that_keeps_its_cause_back(caller):
    status, text, is_error = summary(await caller.talk("boom"))
    assert (status, is_error) == ("error", True)
    assert text.startswith("⚠️ act: something went wrong (reference ")


@pytest.mark.parametrize("answer", [{"approved": True}, "Approve"])
async def test_a_pause_is_answered_with_the_resume_tool_once(caller, answer):
    paused = await caller.talk("ask")
    conversation = paused["structuredContent"]["conversationId"]
    assert summary(paused)[1] == (
        "The agent paused and needs input before it can continue:\n"
        f'- interrupt "{ASK}": {{"title":"Refund 249.9?"}} — options: {{"approved":true}}, "Cancel"\n'
        f'Call desk__resume with conversationId "{conversation}" and an answers object keyed by those ids.'
    )
    assert [(call["name"], call["status"]) for call in paused["structuredContent"]["toolCalls"]] == [
        ("get_order", "completed")
    ]
    blocked = await caller.talk("hi", conversationId=conversation)
    assert summary(blocked) == ("refused", "interrupted: answer the open interrupt(s) first", True)
    assert (
        summary(await caller.resume(paused, {}))[1] == f"incomplete_resume: answer all open interrupts: {ASK}"
    )
    assert summary(await caller.resume(paused, {ASK: answer})) == ("finished", "{'approved': True}", False)
    assert (
        summary(await caller.resume(paused, {ASK: answer}))[1]
        == "not_interrupted: no open interrupt to resume"
    )


async def test_no_call_answers_a_staff_pause_or_sees_its_controls(caller):
    paused = await elicit(caller, "staff")
    assert paused["resultType"] == "complete"
    assert "Staff button" not in json.dumps(paused) and "staff_field" not in json.dumps(paused)
    refused = await caller.resume(paused, {ASK: "yes"})
    assert summary(refused) == ("refused", "forbidden: only staff can answer this interrupt", True)

    asked = await elicit(caller, "both")
    assert list(asked["inputRequests"]) == [ASK]
    accept = {"action": "accept", "content": {"answer": "Approve"}}
    forged = {"requestState": asked["requestState"], "inputResponses": {ASK: accept, BESIDE: accept}}
    left = (await caller.stateless("tools/call", ELICITS, name="desk", **forged))["structuredContent"]
    assert (left["status"], [entry["id"] for entry in left["pending"]]) == ("interrupted", [BESIDE])


async def test_a_caller_that_has_done_its_part_is_told_how_to_learn_what_staff_decide(caller):
    paused = await caller.talk("both")
    for answers in {ASK: "Approve"}, {}:
        left = await caller.resume(paused, answers)
        status, text, is_error = summary(left)
        assert (status, is_error) == ("interrupted", False)
        assert [entry["id"] for entry in left["structuredContent"]["pending"]] == [BESIDE]
        assert "Later, call desk__resume with this conversationId and empty answers" in text


async def test_a_pause_is_an_elicitation_only_for_a_client_that_takes_one(caller):
    for capabilities in {}, {"elicitation": {"url": {}}}:
        assert summary(await elicit(caller, "ask", capabilities=capabilities))[0] == "interrupted"
    asked = await elicit(caller, "ask")
    assert asked["inputRequests"][ASK]["params"] == {
        "mode": "form",
        "message": "Refund 249.9?",
        "requestedSchema": {
            "type": "object",
            "properties": {"answer": {"type": "string", "title": "Answer", "enum": ["Approve", "Cancel"]}},
            "required": ["answer"],
        },
    }
    for action in "decline", "cancel":
        declined = await elicit(caller, "ask", asked, action=action, content={"answer": "Approve"})
        assert summary(declined)[0] == "interrupted"
    for content in {}, {"answer": "Maybe"}, None:
        assert "inputRequests" in await elicit(caller, "ask", asked, action="accept", content=content)
    accepted = {"action": "accept", "content": {"answer": "Approve"}}
    assert summary(await elicit(caller, "ask", asked, **accepted))[1] == "{'approved': True}"
    assert summary(await elicit(caller, "ask", asked, **accepted))[0] == "refused"


async def test_an_old_state_cannot_answer_the_next_question(caller):
    first = await elicit(caller, "twice")
    accept = {"action": "accept", "content": {"answer": "Approve"}}
    (second_id,) = (await elicit(caller, "twice", first, **accept))["inputRequests"]
    stale = {"requestState": first["requestState"], "inputResponses": {second_id: accept}}
    assert summary(await caller.stateless("tools/call", ELICITS, name="desk", **stale))[0] == "refused"


async def test_a_form_is_elicited_and_asked_again_with_its_errors(caller):
    asked = await elicit(caller, "form")
    assert asked["inputRequests"][ASK]["params"]["requestedSchema"]["properties"] == {
        "amount": {"type": "number", "title": "Amount"},
        "why": {
            "type": "string",
            "title": "Why",
            "oneOf": [{"const": "late", "title": "Too late"}, {"const": "broken", "title": "Broken"}],
        },
    }
    again = await elicit(caller, "form", asked, action="accept", content={"amount": 0, "why": "late"})
    assert "amount: Ensure this value" in again["inputRequests"][ASK]["params"]["message"]
    done = await elicit(caller, "form", again, action="accept", content={"amount": 2, "why": "late"})
    assert summary(done)[1] == "{'amount': 2, 'why': 'late'}"


async def test_a_form_in_the_short_spellings_that_the_widget_draws_is_elicited(caller):
    asked = await elicit(caller, "sketch")
    assert asked["inputRequests"][ASK]["params"]["requestedSchema"]["properties"] == {
        "city": {"type": "string"},
        "size": {"type": "string", "oneOf": [{"const": "S", "title": "S"}, {"const": "M", "title": "M"}]},
    }
    done = await elicit(caller, "sketch", asked, action="accept", content={"city": "Oslo", "size": "M"})
    assert summary(done)[1] == "{'city': 'Oslo', 'size': 'M'}"
    assert "do not ask the user for a password" in summary(await elicit(caller, "sketch password"))[1]


async def test_a_state_that_was_changed_or_is_anothers_is_refused(caller_at):
    ada, bob = caller_at("token", "ada-token"), caller_at("token", "bob-token")
    asked = await elicit(ada, "ask")
    assert (await failure(elicit(bob, "ask", asked, action="accept"))).code == -32602
    for state in "x" + asked["requestState"], "\ud800:a:b", 7:
        assert (await failure(elicit(ada, "ask", {"requestState": state}, action="accept"))).code == -32602


async def test_each_version_is_negotiated_in_its_own_way(caller):
    opening = await caller.result("mcp", request("initialize", protocolVersion="2025-11-25"))
    assert opening["protocolVersion"] == "2025-11-25"
    assert (await caller.stateless("server/discover"))["supportedVersions"] == ["2026-07-28"]
    wrapped = await caller.stateless(
        "tools/call", headers={"Mcp-Name": "=?base64?ZGVzaw==?="}, name="desk", arguments={"message": "hi"}
    )
    assert summary(wrapped)[1] == "echo hi"
    empty = await caller.stateless("tools/call", name="desk")
    assert (empty["isError"], empty["content"][0]["text"]) == (True, "`message` (string) is required")
    refusals = [
        (caller.stateless("ping"), (404, -32601)),
        (caller.stateless("tools/list", version="2031-01-01"), (400, -32022)),
        (caller.stateless("tools/list", headers={"Mcp-Method": "tools/call"}), (400, -32020)),
        (caller.stateless("tools/call", headers={"Mcp-Name": "other"}, name="desk"), (400, -32020)),
        (caller.result("mcp", request("tools/list"), {"MCP-Protocol-Version": "2026-07-28"}), (400, -32602)),
    ]
    failures = [await failure(call) for call, _ in refusals]
    assert [(failed.status, failed.code) for failed in failures] == [expected for _, expected in refusals]


async def test_a_foreign_origin_or_host_is_refused(caller, server):
    statuses = [
        (await caller.post("mcp", request("ping"), headers)).status_code
        for headers in (
            {"Origin": server.url},
            {"Origin": "https://other.example"},
            {"Origin": "null"},
            {"Origin": "http://other.example", "Host": "other.example"},
        )
    ]
    assert statuses == [200, 403, 403, 400]
