import asyncio
from decimal import Decimal

import pytest

from mekik_django import mekik
from mekik_django.ilmek import Proceed, StepInDoubt
from tests.mekik.harness import Node, Scope, awaiting, run

TOOLS = [
    {"name": "toast", "mode": "notify", "tags": ["ui"]},
    {"name": "locate"},
    {"name": "pay", "tags": ["b"]},
]


def statuses(node):
    return [call["status"] for call in node.sent("call")]


@pytest.mark.parametrize("options", [{}, {"atomic": True}, {"at_most_once": True}, {"key": "k"}])
async def test_a_tool_runs_once_across_a_pause_and_keeps_its_trace(options):
    keys = []

    def refund():
        keys.append(mekik.idempotency_key())
        return Decimal("2.50")

    async def body(ctx):
        amount = await mekik.tool(ctx, "refund", {"id": 1}, refund, **options)
        await mekik.approve(ctx, "More?")
        return amount

    node = await run(body, Scope())
    call = {"id": f"{node.task_id}:tool:0", "name": "refund"}
    expected = [
        {"$mekik": "tool", "call": {**call, "status": "running", "params": {"id": 1}}},
        {"$mekik": "tool", "call": {**call, "status": "completed", "result": "2.50"}},
    ]
    assert node.emitted == expected
    await node.answer(True)
    assert (node.emitted, node.value, len(keys)) == (expected, Decimal("2.50"), 1)


@pytest.mark.parametrize(
    ("error", "scope", "shown"),
    [
        (OSError("password"), Scope(), "reference 1"),
        (mekik.UserError("No such order"), Scope(), "No such order"),
        (OSError("plain"), None, "plain"),
    ],
)
async def test_a_failure_is_traced_as_the_turn_describes_it_and_raised(error, scope, shown):
    async def fail():
        raise error

    node = await run(awaiting(mekik.tool, "t", None, fail), scope)
    call = {"id": f"{node.task_id}:tool:0", "name": "t"}
    assert node.sent("call") == [{**call, "status": "running"}, {**call, "status": "error", "error": shown}]
    assert node.error is error


async def test_an_at_most_once_tool_is_not_tried_again():
    node = await run(awaiting(mekik.tool, "t", {}, lambda: 1 / 0, at_most_once=True))
    assert isinstance((await node.run(Proceed())).error, StepInDoubt)
    assert statuses(node) == ["running", "error"]


async def test_an_atomic_tool_must_be_a_plain_def():
    node = await run(awaiting(mekik.tool, "t", {}, asyncio.Event().wait, atomic=True))
    assert "plain `def`" in str(node.error)


async def test_a_result_that_is_not_json_does_not_fail_a_call_that_took_effect():
    node = await run(awaiting(mekik.tool, "pdf", {}, lambda: b"%PDF"))
    assert node.value == b"%PDF"
    assert node.sent("call")[-1]["result"] == "JVBERg=="


async def test_a_tool_that_finishes_despite_an_abort_is_traced_as_completed():
    async def refund():
        node.abort.set()
        for _ in range(10):
            await asyncio.sleep(0)

    node = Node(awaiting(mekik.tool, "refund", {}, refund))
    await node.run()
    assert statuses(node) == ["running", "completed"]


async def test_a_cancelled_tool_does_not_stay_running():
    async def body(ctx):
        started, release = asyncio.Event(), asyncio.Event()

        async def slow():
            started.set()
            await release.wait()

        call = asyncio.create_task(mekik.tool(ctx, "slow", {}, slow))
        await started.wait()
        call.cancel()
        await asyncio.wait([call])
        release.set()

    assert statuses(await run(body)) == ["running", "error"]


async def test_a_pause_inside_a_tool_is_no_error():
    async def body(ctx):
        return await mekik.tool(ctx, "t", {}, lambda: mekik.approve(ctx, "Sure?"))

    node = await run(body)
    assert statuses(node) == ["running"]
    await node.answer("yes")
    assert (statuses(node), node.value) == (["running", "completed"], "yes")


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ({}, ["toast", "locate", "pay"]),
        ({"mode": "call"}, ["locate", "pay"]),
        ({"mode": "notify"}, ["toast"]),
        ({"tags": ["ui", "x"]}, ["toast", "locate"]),
        ({"tags": "ui"}, ["toast", "locate"]),
        ({"tags": []}, ["locate"]),
    ],
)
async def test_client_tools_are_filtered_by_mode_and_tags(query, names):
    node = await run(lambda ctx: mekik.client_tools(ctx, **query), client_tools=TOOLS)
    assert [tool["name"] for tool in node.value] == names


@pytest.mark.parametrize(
    ("answer", "result"),
    [({"ok": True, "result": 0}, 0), ({"ok": True}, None), ({"ok": 0}, {"ok": 0}), ("x", "x")],
)
async def test_a_client_tool_pauses_and_returns_the_clients_result(answer, result):
    node = await run(awaiting(mekik.call_client_tool, "locate", {"a": 1}))
    assert node.pause["id"] == "n:tool:locate#0"
    assert node.pause["payload"] == {"$mekik": {"tool": {"name": "locate", "params": {"a": 1}}}}
    assert statuses(node) == ["running"]
    await node.answer(answer)
    assert (node.value, statuses(node)) == (result, ["running", "completed"])
    assert node.sent("call")[-1].get("result") == result


@pytest.mark.parametrize(("error", "text"), [("denied", "denied"), (5, 'client tool "locate" failed')])
async def test_a_client_tools_failure_is_traced_and_raised(error, text):
    node = await run(awaiting(mekik.call_client_tool, "locate"), Scope())
    await node.answer({"ok": False, "error": error})
    assert (type(node.error), str(node.error)) == (mekik.ClientToolError, text)
    assert node.sent("call")[-1]["error"] == text


async def test_a_notification_never_pauses_even_when_its_tab_is_gone_on_resume():
    async def body(ctx):
        await mekik.tool(ctx, "first", {}, lambda: None)
        await mekik.call_client_tool(ctx, "toast", {"text": "Hi"})
        await mekik.approve(ctx, "Refund?")

    node = await run(body, client_tools=TOOLS)
    call = {"id": f"{node.task_id}:tool:1", "name": "toast"}
    payload = {"name": "toast", "params": {"text": "Hi"}}
    assert node.emitted[2:] == [
        {"$mekik": "tool", "call": {**call, "status": "running", "params": {"text": "Hi"}}},
        {
            "$mekik": "genui",
            "chunk": {"type": "event", "name": "client_tool", "payload": payload, "id": call["id"]},
        },
        {"$mekik": "tool", "call": {**call, "status": "completed"}},
    ]
    assert (await node.answer(True)).status == "done"
