"""`mekik.decide` and tenants, through A2A and MCP."""

import pytest

from tests.doors.callers import failure, replies, request, state

DECISION = "act:decision#0"
ELICITS = {"elicitation": {"form": {}}}
ANSWERS = pytest.mark.parametrize(
    ("answer", "reply"),
    [
        ("Approve", "approved {'amount': 60, 'why': 'late'}"),
        ({"approved": True, "data": {"amount": 40}}, "approved {'amount': 40, 'why': 'late'}"),
        ({"approved": False, "reason": "No need"}, "rejected {} No need"),
    ],
)


@ANSWERS
async def test_an_a2a_caller_decides(caller, answer, reply):
    task = await caller.send("decide")
    assert (await failure(caller.send("perhaps", task=task))).message.startswith("invalid_answer")
    assert replies(await caller.send(answer, task=task)) == [reply]


@ANSWERS
async def test_an_mcp_caller_decides(caller, answer, reply):
    paused = await caller.talk("decide")
    assert (await caller.resume(paused, {DECISION: {"amount": 40}}))["isError"]
    assert (await caller.resume(paused, {DECISION: answer}))["structuredContent"]["reply"] == reply


@pytest.mark.parametrize(
    ("content", "reply"),
    [
        ({"_button": "Approve", "amount": 40}, "approved {'amount': 40, 'why': 'late'}"),
        ({"_button": "Reject", "amount": 0}, "rejected {}"),
    ],
)
async def test_an_elicitation_has_the_filled_in_form_and_the_buttons(caller, content, reply):
    call = {"name": "desk", "arguments": {"message": "decide"}}
    asked = await caller.stateless("tools/call", ELICITS, **call)
    schema = asked["inputRequests"][DECISION]["params"]["requestedSchema"]
    assert schema["properties"]["amount"]["default"] == 60
    assert (schema["properties"]["_button"]["enum"], schema["required"]) == (
        ["Approve", "Reject"],
        ["_button"],
    )
    responses = {DECISION: {"action": "accept", "content": content}}
    done = await caller.stateless(
        "tools/call", ELICITS, **call, requestState=asked["requestState"], inputResponses=responses
    )
    assert done["structuredContent"]["reply"] == reply


async def test_no_caller_decides_for_staff(caller):
    task = await caller.send("decide staff")
    assert (await failure(caller.send({"approved": True}, task=task))).message.startswith("forbidden")
    refused = await caller.resume(await caller.talk("decide staff"), {DECISION: True})
    assert refused["content"][0]["text"] == "forbidden: only staff can answer this interrupt"


@pytest.mark.parametrize("site_part", ["token", "memory"])
async def test_the_same_id_in_another_tenant_reaches_no_task_or_conversation(caller_at, site_part):
    owner, namesake = caller_at(site_part, "eve@acme"), caller_at(site_part, "eve@globex")
    task, paused = await owner.send("decide"), await owner.talk("decide")
    for call in (
        namesake.get(task),
        namesake.send("Approve", task=task),
        namesake.a2a("tasks/cancel", id=task["id"]),
    ):
        assert (await failure(call)).code == -32001
    assert (await namesake.resume(paused, {DECISION: True}))["isError"]
    for caller, count in (owner, 1), (namesake, 0):
        listing = await caller.result("a2a", request("ListTasks"), {"A2A-Version": "1.0"})
        assert listing["totalSize"] == count
    assert state(await owner.get(task)) == "input-required"


@pytest.mark.parametrize("door", ["a2a", "mcp"])
async def test_an_authenticator_that_raises_forbidden_is_a_refused_credential(caller_at, door):
    assert (await caller_at("token", "banned").post(door, request("ping"))).status_code == 401
